"""Observables: how they are built, and what they lower to."""

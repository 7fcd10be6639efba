"""Circuits, programs and results as text and as figures, for people to read."""

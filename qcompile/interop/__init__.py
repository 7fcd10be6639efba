"""Conversion from Cirq and OpenFermion, and the code that the other frameworks' packages share."""

"""What a JSON file may ask for, beside the limits of every file and those of the builder."""

MAX_CONTAINERS = 10_000_000
"""Lists and objects. Two characters of text make one, and it takes some 60 bytes of memory."""

MAX_AXES = 64
"""NumPy's limit, for the shape of a parameter."""

MAX_RECHECKS = 1_000_000
"""An index is checked again in each loop that uses it, so a short file could ask for quadratic work."""

MAX_TERM_WIRES = 1_000_000_000
"""The sum over an observable's terms of their highest wire. A word takes two bits for each wire up to it."""

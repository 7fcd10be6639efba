"""What a file may ask for. Each limit is far above real use and is checked before the work that it bounds."""

MAX_FILE_BYTES = 128 * 2**20
"""A file together with everything that it includes."""

MAX_INCLUDES = 1_000

MAX_NESTING = 100
"""For each of: operators and parentheses, gates defined by gates, files included by files."""

MAX_QUBITS = 10_000
MAX_BITS = 1_000_000

MAX_GATES = 5_000_000
"""After expansion, counting the calls of defined gates at every level."""

MAX_STEPS = 50_000_000
"""Operands and arithmetic steps in the expansion of definitions, which a few gates can have plenty of."""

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

MAX_UNFORESEEN_STEPS = 500_000
"""For an OpenQASM 3 statement that cannot be seen to fit before it runs. A tenth takes under a second."""

MAX_QASM3_CHARACTERS = 8 * 2**20
"""With includes. The reference parser takes about a millisecond a line, so more would take many minutes."""

MAX_INTEGER_BITS = 4_096

MAX_CASES = 4_096
"""The combinations of measured bits that one OpenQASM 3 expression tells apart."""

MAX_COMPARED_BITS = 512
"""Measured bits in one comparison. Each takes a level of Python's stack."""

MAX_MATRIX_QUBITS = 6
"""For a gate that is turned into a matrix to take its root, and a matrix that is exported as gates."""

MAX_DIAGONAL_QUBITS = 12
"""For a diagonal that is exported as gates."""

"""What a file may ask for. Each limit is far above real use."""

MAX_FILE_BYTES = 128 * 2**20
"""The size of a file together with everything that it includes."""

MAX_INCLUDES = 1_000

MAX_NESTING = 100
"""The depth of operators and parentheses, of gates defined by gates, and of files included by files."""

MAX_QUBITS = 10_000
MAX_BITS = 1_000_000

MAX_GATES = 5_000_000
"""The gates after expansion, counting the calls of defined gates at every level."""

MAX_STEPS = 50_000_000
"""The steps of work in the expansion of a file. A step is about the work of one operand or operator."""

MAX_MATRIX_QUBITS = 6
"""The width of a gate that becomes a matrix to take its root, and of a matrix that is exported as gates."""

MAX_DIAGONAL_QUBITS = 12
"""The width of a diagonal that is exported as gates."""

MAX_ORBITALS = 64
"""The spatial orbitals of an FCIDUMP file. Their two-electron integrals take 128 MiB."""

MAX_EXPANDED_FACTORS = 10_000_000
"""The factors that come of multiplying out the sums in a printed observable."""

# OpenQASM 3

MAX_QASM3_CHARACTERS = 8 * 2**20
"""The text with its includes. The reference parser takes about a millisecond for a line that it reads."""

STEPS_BEFORE_ESTIMATE = 250_000
"""The steps that a top-level statement runs before its total work is estimated. They take a few seconds.

The estimate is too high for a loop that ends early, so a short statement is never judged by it.
"""

STEPS_BETWEEN_ESTIMATES = 10_000

MAX_WHILE_ITERATIONS = 100_000
"""The iterations of one `while` loop that are written out."""

MAX_ROUNDS = 1_000
"""The iterations of a `while` loop that an outcome ends. A call that needs more is an error."""

MAX_COUNTED_ROUNDS = 200
"""The same for a loop that counts its iterations, and so is written out."""

MAX_CARRIED_VALUES = 128
"""The values that a variable takes in a loop that an outcome ends."""

MAX_INTEGER_BITS = 4_096

MAX_CASES = 4_096
"""The combinations of measured bits that one expression tells apart."""

MAX_COMPARED_BITS = 512
"""The measured bits in one comparison. Each takes a level of Python's stack."""

# JSON

MAX_CONTAINERS = 10_000_000
"""The lists and objects in a file. Two characters of text make one, and it takes some 60 bytes of memory."""

MAX_AXES = 64
"""The axes of a parameter, as in NumPy."""

MAX_RECHECKS = 1_000_000
"""An index is checked again in each loop that uses it, so a short file could ask for quadratic work."""

MAX_TERM_WIRES = 1_000_000_000
"""The sum over an observable's terms of their highest wire. A word takes two bits for each wire up to it."""

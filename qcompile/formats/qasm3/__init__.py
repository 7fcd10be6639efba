"""OpenQASM 3. The reader runs the classical part of a file, and records the gates that it reaches.

| Module           | Job                                                                    |
|------------------|------------------------------------------------------------------------|
| `syntax`         | parses text into syntax trees, with the reference parser               |
| `plain`          | parses the simplest statements without that parser, to save time       |
| `reader`         | runs statements; it extends `loops`                                    |
| `loops`          | runs `for` and `while`; it extends `operations`                        |
| `feedback`       | records a loop that an outcome ends as a loop of the circuit           |
| `operations`     | applies gates, measures and calls subroutines; it extends `evaluator`  |
| `evaluator`      | evaluates expressions, and stores their values in variables            |
| `values`         | defines the classical values and their operators                       |
| `bit_patterns`   | reads, writes and rotates the bits of integers and angles              |
| `durations`      | defines lengths of time                                                |
| `functions`      | lists the built-in functions                                           |
| `codes`          | holds a value that depends on measurements in bits of the circuit      |
| `outcomes`       | represents a value that depends on measurements                        |
| `scope`          | maps names to variables and qubits                                     |
| `callables`      | maps names to gates and subroutines                                    |
| `declarations`   | collects the circuit's wires, parameters and bits                      |
| `annotation`     | reads and writes the annotation that gives a parameter's shape         |
| `modifiers`      | adds controls to a gate, and takes its powers                          |
| `tape`           | collects the circuit's statements, under conditions on measurements    |
| `bit_assignment` | chooses the circuit's bit for each outcome                             |
| `braket_pragmas` | reads the pragmas of Amazon Braket                                     |
| `inversion`      | handles measurements that record the opposite level                    |
| `budget`         | counts and estimates the work, and stops a file that takes too much    |
| `export`         | writes a circuit as text, and needs no parser                          |
"""

"""The OpenQASM 2 reader. `parser` turns `tokens` into a checked `listing`, which `builder` expands."""

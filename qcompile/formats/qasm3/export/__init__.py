"""Write a circuit as OpenQASM 3, in the part of the language that other tools read too."""

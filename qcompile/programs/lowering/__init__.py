"""Lower the outputs of a program to readouts in the IR, and to the results that are made of those."""

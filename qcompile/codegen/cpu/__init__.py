"""The CPU back end: generic LLVM vectors, compiled for the host."""

"""The numba code that computes coefficients, on a CPU or a GPU. It is imported only to be compiled.

It is written in a C-like subset: raw pointers, no arrays, no allocation and nothing that can raise. Its
machine code therefore needs nothing from numba or Python at run time.
"""

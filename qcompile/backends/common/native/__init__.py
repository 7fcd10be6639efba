"""The numba code that walks a plan. Only `runtime.routines` imports it, and only when its cache is cold.

It is written in a C-like subset: raw pointers, no arrays, no allocation and nothing that can raise. Its
machine code therefore needs nothing from numba or Python at run time.
"""

"""The numba CUDA kernels around the sweeps.

Each is a function `(place, record, request, index)` for one thread, and no thread waits for another.
"""

"""The numba CUDA kernels around the sweeps.

Each is a function `(thread, record, action, index)` for one thread, and no thread waits for another.
"""

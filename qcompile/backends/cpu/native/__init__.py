"""The numba code that runs a plan on the CPU. It follows the rules of `backends.common.native`."""

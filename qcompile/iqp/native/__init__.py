"""The numba kernels, in the C-like subset of `runtime.native`. They are imported only on a cold cache.

A kernel works on the items `first` to `last - 1`, and each number that it writes belongs to one item. So a
result does not depend on how the items are shared among threads.

Bits come as *planes*: one for each wire, with a bit for each sample or operator, 64 to a word. A *row* has a
double for each sample, and is padded to whole words.
"""

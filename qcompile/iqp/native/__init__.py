"""Routines that numba compiles, written in the same C-like subset of Python as the CPU back end's.

They are imported only if their machine code is not yet cached. A routine works on the items `first` to
`last - 1`, and each number that it writes belongs to one item. So a result does not depend on how the items
are divided among threads.

`samples` and `masks` are bit planes (see `planes.py`), with a plane for each wire. A plane of samples has
`words` 64-bit words. A plane of masks has `groups` of them, so a *group* is 64 operators. A *row* has a
double for each sample, and is padded to a multiple of 64. `starts` and `wires` are those of `Gates`.
"""

"""The CUDA back end: sweeps as kernels that hold a tile in a block's shared memory."""

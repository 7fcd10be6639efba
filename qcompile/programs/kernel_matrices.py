"""Fidelities between a circuit's states at two batches of values, in blocks of bounded memory."""

import math
from dataclasses import replace

import numpy as np

from qcompile._support.arrays import Array
from qcompile._support.memory import require
from qcompile.methods.arguments import Arguments
from qcompile.programs.engine import Engine
from qcompile.programs.results.exact import state_result
from qcompile.programs.shift import CHUNK_NUMBERS

_BLOCK_BYTES = 256 << 20
"""The states of one side of a kernel matrix that are held at once."""


def state_engine(engine: Engine) -> Engine:
    """The same circuit, with its state for the output."""
    results = [state_result(engine.amplitudes, engine.options.dtype)]
    options = replace(engine.options, method=None, trajectories=None)
    return engine.derived("amplitudes", lambda: type(engine)(engine.lowered, results, options, engine.start))


def _block_rows(engine: Engine) -> int:
    return max(_BLOCK_BYTES // (2 * engine.options.real_bytes * engine.amplitudes), 1)


def fidelities(engine: Engine, left: Arguments, right: Arguments) -> Array:
    """|⟨ψ(left[i])|ψ(right[i])⟩|²."""
    engine, block = state_engine(engine), _block_rows(engine)
    overlaps = [
        np.vecdot(*(engine.forward(side.sliced(slice(top, top + block)))[0] for side in (left, right)))
        for top in range(0, left.rows, block)
    ]
    return np.asarray(np.abs(np.concatenate(overlaps)) ** 2)


def kernel_matrix(engine: Engine, left: Arguments, right: Arguments | None) -> Array:
    """|⟨ψ(left[i])|ψ(right[j])⟩|², block by block. Without `right`, half of the blocks mirror the others."""
    engine, other = state_engine(engine), right or left
    block = min(_block_rows(engine), math.isqrt(CHUNK_NUMBERS))
    overlaps = min(block, left.rows) * min(block, other.rows)
    require(8 * left.rows * other.rows + 24 * overlaps, "this kernel matrix", "use fewer rows at a time")
    matrix = np.empty((left.rows, other.rows))
    for top in range(0, left.rows, block):
        rows = slice(top, top + block)
        (bras,) = engine.forward(left.sliced(rows))
        for side in range(0 if right else top, other.rows, block):
            columns = slice(side, side + block)
            kets = bras if right is None and side == top else engine.forward(other.sliced(columns))[0]
            matrix[rows, columns] = np.abs(bras.conj() @ kets.T) ** 2
    if right is None:
        for row in range(left.rows):
            matrix[row, :row] = matrix[:row, row]
    return matrix

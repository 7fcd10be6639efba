"""Fidelities between the states at two batches of values, and their gradient, in blocks of bounded memory."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from qcompile._support.arrays import Array
from qcompile._support.memory import require
from qcompile.methods.arguments import Arguments
from qcompile.methods.method import Gradient
from qcompile.programs.engine import Engine, check_gradient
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


def kernel_gradients(
    engine: Engine, left: Arguments, right: Arguments | None, cotangent: Array, names: Sequence[str]
) -> list[Gradient]:
    """The gradient of Σ cotangent·kernel_matrix by `left`, and then by `right` if there is one."""
    engine = state_engine(engine)
    if right is None:
        require(cotangent.nbytes, "the gradient of this kernel matrix", "use fewer rows at a time")
        return [_gradient_by_side(engine, left, left, cotangent + cotangent.T, names)]
    return [
        _gradient_by_side(engine, left, right, cotangent, names),
        _gradient_by_side(engine, right, left, cotangent.T, names),
    ]


def _gradient_by_side(
    engine: Engine, side: Arguments, other: Arguments, weights: Array, names: Sequence[str]
) -> Gradient:
    """With the other side held fixed, ψᵢ has the cotangent Σⱼ 2·weights[i, j]·⟨φⱼ|ψᵢ⟩·φⱼ.

    So each block of rows takes one backward pass, however many columns there are.
    """
    block = min(_block_rows(engine), math.isqrt(CHUNK_NUMBERS))
    height, width = min(block, side.rows), min(block, other.rows)
    state_bytes = 2 * engine.options.real_bytes * engine.amplitudes
    size = (3 * height + 2 * width) * state_bytes + 32 * height * width
    require(size, "the gradient of this kernel matrix", "use fewer wires, or dtype='complex64'")
    gradient = {name: np.zeros_like(side.arrays[name]) for name in names}
    for top in range(0, side.rows, block):
        rows = slice(top, top + block)
        (states,) = engine.forward(side.sliced(rows))
        cotangents = np.zeros_like(states)
        for first in range(0, other.rows, block):
            columns = slice(first, first + block)
            partners = states if other is side and first == top else engine.forward(other.sliced(columns))[0]
            factors = states @ partners.conj().T
            factors *= 2 * weights[rows, columns]
            cotangents += factors @ partners
        for name, part in engine.backward(side.sliced(rows), [cotangents], names)[1].items():
            if name in side.batched:
                gradient[name][rows] = part
            else:
                gradient[name] += part
    return {name: check_gradient(name, part) for name, part in gradient.items()}

"""Jacobians and the metric tensor, as batches of forward and backward runs.

An argument called `row` has no batch axis.
"""

import math
from collections.abc import Sequence

import numpy as np

from qcompile._support.arrays import Array, split
from qcompile._support.memory import require
from qcompile._support.validation import INITIAL_STATE
from qcompile.ir.expression import is_trained
from qcompile.ir.module import Node
from qcompile.ir.operations import Channel, Linear, Operation
from qcompile.ir.transform import executed, operations, weights
from qcompile.methods.arguments import Arguments
from qcompile.methods.method import Random
from qcompile.programs.engine import Engine, check_gradient
from qcompile.programs.kernel_matrices import state_engine
from qcompile.programs.results.exact import Result
from qcompile.programs.shift import CHUNK_NUMBERS, shifter

_BYTES_AN_ENTRY = 200
"""For the Python objects that name a parameter's entry."""


def _entries(row: Arguments, names: Sequence[str]) -> list[tuple[str, int]]:
    return [(name, offset) for name in names for offset in range(row.arrays[name].size)]


def _real_numbers(result: Result) -> int:
    return math.prod(result.shape) * (2 if result.is_complex else 1)


def require_jacobians(results: Sequence[Result], arguments: Arguments, names: Sequence[str]) -> None:
    """Check that there is room for each row's Jacobian, for their stack, and for one batch of runs."""
    entries = sum(arguments.size_in_a_row(name) for name in names)
    row = 8 * entries * sum(map(_real_numbers, results))
    advice = "ask for a smaller output or fewer rows, name fewer parameters in wrt, or use vjp"
    size = 2 * arguments.rows * row + min(row, 16 * CHUNK_NUMBERS) + _BYTES_AN_ENTRY * entries
    require(size, "this Jacobian", advice)


def shifted_jacobian(
    engine: Engine, number: int, row: Arguments, names: Sequence[str], random: Random = None
) -> dict[str, Array]:
    """The Jacobian of one of the outputs, with a few forward runs for each trained angle."""
    group = {key: position for position, key in enumerate(_entries(row, names))}
    (rows,) = shifter(engine, number).derivatives(row, [group], random)
    parts = split(np.moveaxis(rows, 0, -1), {name: row.arrays[name].shape for name in names})
    return {name: check_gradient(name, part.copy()) for name, part in parts.items()}


def _trained_angles(body: tuple[Node, ...]) -> int:
    counts = (
        repeats * sum(map(is_trained, weights(node)))
        for node, repeats in executed(body)
        if isinstance(node, Operation)
    )
    return sum(counts)


def _prefers_shifts(engine: Engine, number: int, names: Sequence[str]) -> bool:
    result = engine.results[number]
    if result.name == "state" and result.shape[0] < engine.amplitudes:
        return True  # it is one rank's slice, and a backward pass would mix the ranks' cotangents
    noise = (each for each in operations(engine.module.body) if isinstance(each, Channel | Linear))
    if any(each.trained for each in noise) or not engine.is_exact_method or INITIAL_STATE in names:
        return False
    angles = _trained_angles(engine.module.body + engine.readouts_of(number)[0].body)
    return _real_numbers(result) > max(angles, 16)


def jacobian(engine: Engine, number: int, row: Arguments, names: Sequence[str]) -> dict[str, Array]:
    """By a backward pass for each output entry, or by shifts where there are far more entries than angles."""
    if _prefers_shifts(engine, number, names):
        return shifted_jacobian(engine, number, row, names)
    result = engine.results[number]
    size = math.prod(result.shape)
    chunk = max(CHUNK_NUMBERS // max(size, sum(row.arrays[name].size for name in names)), 1)
    cotangents: list[Array] = [other.zero_cotangent() for other in engine.results]
    blocks: list[dict[str, Array]] = []
    for first in range(0, size, chunk):
        count = min(chunk, size - first)
        unit, rows = np.eye(count, size, first).reshape(count, *result.shape), row.repeated(names, count)
        cotangents[number] = unit
        blocks.append(engine.backward(rows, cotangents, names)[1])
        if result.is_complex:
            cotangents[number] = 1j * unit
            imaginary = engine.backward(rows, cotangents, names)[1]
            blocks[-1] = {name: blocks[-1][name] + 1j * imaginary[name] for name in names}
    return {
        name: np.concatenate([block[name] for block in blocks]).reshape(result.shape + row.arrays[name].shape)
        for name in names
    }


def metric_tensors(engine: Engine, arguments: Arguments, names: Sequence[str]) -> Array:
    entries = sum(arguments.size_in_a_row(name) for name in names)
    tangents = min(entries, max(CHUNK_NUMBERS // engine.amplitudes, 1)) * engine.amplitudes
    size = 8 * (arguments.rows + 2) * entries**2 + 3 * 16 * tangents
    require(size, "this metric tensor", "use fewer rows, or name fewer parameters in wrt")
    metrics = np.empty((arguments.rows, entries, entries))
    for number in range(arguments.rows):
        metrics[number] = _metric_tensor(state_engine(engine), arguments.row(number), names)
    return metrics


def _metric_tensor(engine: Engine, row: Arguments, names: Sequence[str]) -> Array:
    """Re⟨∂ᵢψ|(1 - |ψ⟩⟨ψ|)|∂ⱼψ⟩. To hold few states, column j is the pullback of the projected ∂ⱼψ."""
    entries = _entries(row, names)
    state = engine.forward(row)[0][0]
    chunk = max(CHUNK_NUMBERS // max(len(state), len(entries)), 1)
    starts = range(0, len(entries), chunk)
    groups = [
        {key: position for position, key in enumerate(entries[start : start + chunk])} for start in starts
    ]
    metric = np.empty((len(entries), len(entries)))
    for start, tangents in zip(starts, shifter(engine, 0).derivatives(row, groups), strict=True):
        tangents -= np.outer(np.einsum("ij,j->i", tangents, state.conj()), state)
        _, gradient = engine.backward(row.repeated(names, len(tangents)), [tangents], names)
        metric[start : start + chunk] = np.hstack(
            [gradient[name].reshape(len(tangents), -1) for name in names]
        )
    symmetric: Array = (metric + metric.T) / 2
    return symmetric

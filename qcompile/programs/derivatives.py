"""Jacobians, Hessians and the metric tensor, as batches of forward and backward runs.

An argument called `row` has no batch axis.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from qcompile._support.arrays import Array, split
from qcompile._support.errors import NotFiniteError
from qcompile._support.memory import require
from qcompile._support.validation import INITIAL_STATE
from qcompile.ir.expression import is_trained
from qcompile.ir.operations import Channel, LinearMap, Operation
from qcompile.ir.transform import executed, operations, weights, with_counts
from qcompile.methods.arguments import Arguments
from qcompile.methods.method import Random
from qcompile.programs.engine import INFINITE_SLOPES, Engine, check_gradient
from qcompile.programs.kernel_matrices import state_engine
from qcompile.programs.results.exact import Result
from qcompile.programs.shift import CHUNK_NUMBERS, counts_in, shifter

_BYTES_AN_ENTRY = 200
"""For the Python objects that name a parameter's entry."""
_RUNS_FOR_A_TANGENT, _RUNS_FOR_A_GRADIENT = 3, 4
"""Their times, in forward runs."""
_FEW_OUTPUTS = 16
"""So few backward passes take less time than compiling the forward way would."""
_METRIC_NUMBERS = 1 << 24
"""The amplitudes of the derivatives that a metric tensor holds at once."""


def _size(row: Arguments, names: Sequence[str]) -> int:
    return sum(row.arrays[name].size for name in names)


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


def _by_name(columns: Array, row: Arguments, names: Sequence[str]) -> dict[str, Array]:
    """A Jacobian, from an array with a first axis for the parameters' entries."""
    parts = split(np.moveaxis(columns, 0, -1), {name: row.arrays[name].shape for name in names})
    return {name: check_gradient(name, part.copy()) for name, part in parts.items()}


def _shifted(
    engine: Engine, number: int, row: Arguments, names: Sequence[str], chunk: int, random: Random = None
) -> Iterator[Array]:
    """An output's derivative by each entry, so many at a time, from a few runs for each trained angle."""
    entries = _entries(row, names)
    groups = [
        {key: position for position, key in enumerate(entries[start : start + chunk])}
        for start in range(0, max(len(entries), 1), chunk)
    ]
    return shifter(engine, number, row).derivatives(row, groups, random)


def shifted_jacobian(
    engine: Engine, number: int, row: Arguments, names: Sequence[str], random: Random = None
) -> dict[str, Array]:
    (columns,) = _shifted(engine, number, row, names, max(_size(row, names), 1), random)
    return _by_name(columns, row, names)


def _unit_tangents(row: Arguments, names: Sequence[str], chunk: int) -> Iterator[Arguments]:
    """Batches whose rows are the directions of the entries, in order."""
    size, shapes = _size(row, names), {name: row.arrays[name].shape for name in names}
    for first in range(0, size, chunk):
        count = min(chunk, size - first)
        yield Arguments(split(np.eye(count, size, first), shapes), frozenset(names), count)


def _along_entries(
    engine: Engine, number: int, row: Arguments, names: Sequence[str], chunk: int
) -> Iterator[Array]:
    """An output's derivative by each entry, so many at a time, by whichever forward way is quicker."""
    if _shifted_runs(engine, number, row) <= _RUNS_FOR_A_TANGENT * _size(row, names):
        yield from _shifted(engine, number, row, names, chunk)
        return
    for units in _unit_tangents(row, names, chunk):
        with finite_derivatives(engine, row):
            yield engine.forward(replace(row, rows=units.rows, tangents=(units,)))[number]


def _shifted_runs(engine: Engine, number: int, row: Arguments) -> float:
    """About how many runs the shift rules take. It is infinite if they do not serve."""
    module, result = with_counts(engine.module, counts_in(engine, row)), engine.results[number]
    maps = (each for each in operations(module.body) if isinstance(each, Channel | LinearMap))
    if module.doubled or not result.is_linear or any(each.trained for each in maps):
        return math.inf
    angles = sum(
        repeats * sum(map(is_trained, weights(node)))
        for node, repeats in executed(module.body + engine.readouts_of(number)[0].body)
        if isinstance(node, Operation)
    )
    return angles if result.name == "state" else 2 * angles


def _prefers_forward(engine: Engine, number: int, row: Arguments, names: Sequence[str]) -> bool:
    result, size = engine.results[number], _size(row, names)
    if result.name == "state" and result.shape[0] < engine.amplitudes:
        return True  # it is one rank's slice, and a backward pass would mix the ranks' cotangents
    if not size or not engine.takes_tangents or INITIAL_STATE in names:  # only the backward pass serves
        return False
    if result.name == "variance":  # forward mode would have to square the observables
        return False
    forward = min(_shifted_runs(engine, number, row), _RUNS_FOR_A_TANGENT * size)
    return forward < _RUNS_FOR_A_GRADIENT * _real_numbers(result) and _real_numbers(result) > _FEW_OUTPUTS


def jacobian(engine: Engine, number: int, row: Arguments, names: Sequence[str]) -> dict[str, Array]:
    """By a forward pass for each entry of the parameters, or a backward one for each of the output."""
    if not _prefers_forward(engine, number, row, names):
        return _backward_jacobian(engine, number, row, names)
    result = engine.results[number]
    chunk = max(CHUNK_NUMBERS // max(math.prod(result.shape), _size(row, names)), 1)
    columns = np.concatenate(list(_along_entries(engine, number, row, names, chunk)))
    return _by_name(columns.astype(np.result_type(columns, np.float64), copy=False), row, names)


def _backward_jacobian(engine: Engine, number: int, row: Arguments, names: Sequence[str]) -> dict[str, Array]:
    result = engine.results[number]
    size = math.prod(result.shape)
    chunk = max(CHUNK_NUMBERS // max(size, _size(row, names)), 1)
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


@contextmanager
def finite_derivatives(engine: Engine, arguments: Arguments) -> Iterator[None]:
    """For a run with tangents. If the value itself can be had, an expression that fails is a slope."""
    try:
        yield
    except NotFiniteError as error:
        # On the way out, this runs the plain call. If that fails too, its error is the one to report.
        with engine.naming_rows(replace(arguments, tangents=())):
            raise NotFiniteError(
                f"a derivative is not finite at these values: {INFINITE_SLOPES}; or else it overflows"
            ) from error


def hessians(engine: Engine, arguments: Arguments, names: Sequence[str]) -> Array:
    size = sum(arguments.size_in_a_row(name) for name in names)
    require(8 * (arguments.rows + 2) * size**2, "this Hessian", "name fewer parameters in wrt, or use hvp")
    matrices = np.empty((arguments.rows, size, size))
    for number in range(arguments.rows if size else 0):
        row, blocks = arguments.row(number), []
        for units in _unit_tangents(row, names, max(CHUNK_NUMBERS // size, 1)):
            rows = replace(row.repeated(names, units.rows), tangents=(units,))
            with finite_derivatives(engine, row):
                blocks.append(_flattened(engine.backward(rows, [np.ones(1)], names)[1], units.rows))
        matrices[number] = _symmetric(np.concatenate(blocks))
    return matrices


def _flattened(gradient: dict[str, Array], rows: int) -> Array:
    return np.hstack([array.reshape(rows, -1) for array in gradient.values()])


def _symmetric(matrix: Array) -> Array:
    """The two halves differ by rounding."""
    mean: Array = (matrix + matrix.T) / 2
    return mean


def metric_tensors(engine: Engine, arguments: Arguments, names: Sequence[str]) -> Array:
    entries = sum(arguments.size_in_a_row(name) for name in names)
    chunk = max(_METRIC_NUMBERS // max(engine.amplitudes, entries), 1)
    size = 8 * (arguments.rows + 2) * entries**2 + 3 * 16 * min(entries, chunk) * engine.amplitudes
    require(size, "this metric tensor", "use fewer rows, or name fewer parameters in wrt")
    metrics = np.empty((arguments.rows, entries, entries))
    for number in range(arguments.rows if entries else 0):
        metrics[number] = _metric_tensor(state_engine(engine), arguments.row(number), names, chunk)
    return metrics


def _metric_tensor(engine: Engine, row: Arguments, names: Sequence[str], chunk: int) -> Array:
    """Re⟨∂ᵢψ|(1 - |ψ⟩⟨ψ|)|∂ⱼψ⟩. If the ∂ᵢψ do not all fit, column j is the pullback of the projected ∂ⱼψ."""
    state = engine.forward(row)[0][0]
    blocks = []
    for tangents in _along_entries(engine, 0, row, names, chunk):
        tangents = tangents.astype(np.complex128, copy=False)
        for tangent in tangents:
            tangent -= np.vdot(state, tangent) * state
        if len(tangents) == _size(row, names):  # one chunk holds them all
            parts = tangents.view(np.float64)
            return check_gradient(", ".join(names), parts @ parts.T)
        _, gradient = engine.backward(row.repeated(names, len(tangents)), [tangents], names)
        blocks.append(_flattened(gradient, len(tangents)))
    return _symmetric(np.concatenate(blocks))

"""Hold a density matrix, as one vector on doubled wires."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from qcompile._support import jets
from qcompile._support.arrays import Array
from qcompile._support.memory import require
from qcompile._support.validation import INITIAL_STATE
from qcompile.backends.common.checkpoints import FEWEST_COPIES
from qcompile.backends.common.readings import Readings
from qcompile.ir.channels import MOST_RECORDED_LEVELS
from qcompile.ir.module import Module
from qcompile.ir.transform import count_operations
from qcompile.methods.arguments import Arguments
from qcompile.methods.context import Context
from qcompile.methods.costs import qubits_of, refuse_amplitudes, reused, vector_cost, with_wires_reused
from qcompile.methods.method import (
    BuildInner,
    Cost,
    Executable,
    Gradient,
    Method,
    Pullback,
    Random,
    Refusal,
    Seeds,
)
from qcompile.passes.doubling import double_wires


class Density(Method):
    name = "density"
    holds_mixture = True
    takes_tangents = takes_snapshots = True

    def assess(self, module: Module, context: Context) -> Cost | Refusal:
        if refusal := refuse_amplitudes(module):
            return refusal
        module = with_wires_reused(module, context)
        bits = [wire for wire in module.stored_wires if module.is_bit(wire)]
        levels = max((module.dims[bit] for bit in bits), default=0)
        if levels > MOST_RECORDED_LEVELS:
            return Refusal(
                f"a density matrix can record the outcomes of at most {MOST_RECORDED_LEVELS} levels, not "
                f"{levels}; use method='statevector' or 'trajectories'"
            )
        qubits = 2 * qubits_of(module, module.stored_wires) - qubits_of(module, bits)  # a bit has no column
        cost = vector_cost(2 * count_operations(module), qubits, context)
        if context.request.has_gradient:
            state_bytes = cost.bytes // 2  # that cost has a state and a cotangent
            return cost._replace(bytes=FEWEST_COPIES * state_bytes + state_bytes)
        return cost

    def build(self, module: Module, context: Context, build_inner: BuildInner) -> Executable:
        # Loops are unrolled before the wires are doubled. A matrix fits a tile of n amplitudes where the
        # vector has at most √n.
        module = reused(module, context)
        limits = context.limits(module)
        limits = replace(limits, lanes=0, shared_tile=math.isqrt(limits.shared_tile << limits.lanes))
        inner = build_inner(
            context.pipeline.run_required(double_wires, context.pipeline.unroll(module, limits))
        )
        return _FromVector(inner, context) if context.request.start == "state" else inner


class _FromVector(Executable):
    """Starts a density matrix from the caller's state vector ψ, as ρ = ψψ†."""

    def __init__(self, inner: Executable, context: Context) -> None:
        super().__init__(inner.module, context)
        self._inner = inner

    @property
    def parts(self) -> Sequence[Any]:
        return self._inner.parts

    def describe(self) -> str:
        return self._inner.describe()

    def run(self, arguments: Arguments, random: Random) -> Readings:
        return self._inner.run(_with_density(arguments), random)

    def vjp(self, arguments: Arguments, seeds: Seeds) -> tuple[Readings, Gradient]:
        return _by_vector(arguments, *self._inner.vjp(_with_density(arguments), seeds))

    def linearize(self, arguments: Arguments, random: Random) -> tuple[Readings, Pullback]:
        readings, pullback = self._inner.linearize(_with_density(arguments), random)
        return readings, lambda seeds: _by_vector(arguments, *pullback(seeds))

    def with_counts(self, counts: Mapping[str, int]) -> Executable | None:
        inner = self._inner.with_counts(counts)
        return inner and _FromVector(inner, self.context)


def _derivatives_of_start(arguments: Arguments) -> Array:
    """The start with a last axis for the levels of the tangent wires."""
    start = np.asarray(arguments.arrays[INITIAL_STATE])  # it may be on a GPU
    levels = 1 << len(arguments.tangents)
    return start.reshape(*start.shape[:-1], start.shape[-1] // levels, levels)


def _with_density(arguments: Arguments) -> Arguments:
    vectors = _derivatives_of_start(arguments)
    *rows, length, levels = vectors.shape
    require(
        vectors.nbytes * length * min(levels, 2), "the start's density matrix", "use fewer rows at a time"
    )
    parts = list(np.moveaxis(vectors, -1, 0))
    matrices = jets.product(lambda left, right: left[..., :, None] * right[..., None, :].conj(), parts, parts)
    start = np.stack(matrices, axis=-1) if levels > 1 else matrices[0]
    return arguments.with_array(INITIAL_STATE, start.reshape(*rows, length**2 * levels))


def _by_vector(arguments: Arguments, readings: Readings, gradient: Gradient) -> tuple[Readings, Gradient]:
    """Carry a gradient G by ρ back to ψ, where it is (G + G†)ψ. Each derivative of ρ adds such a term."""
    if INITIAL_STATE in gradient:
        vectors = _derivatives_of_start(arguments)
        matrices = gradient[INITIAL_STATE].reshape(*vectors.shape[:-1], *vectors.shape[-2:])
        by_vectors = np.zeros_like(vectors)  # that by the start's own derivatives is never asked for
        hermitian = matrices + matrices.conj().swapaxes(-2, -3)
        by_vectors[..., 0] = np.einsum("...ijt,...jt->...i", hermitian, vectors)
        gradient[INITIAL_STATE] = by_vectors.reshape(arguments.arrays[INITIAL_STATE].shape)
    return readings, gradient

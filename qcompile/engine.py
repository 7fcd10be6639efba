"""A module with its results and its compiled variants: what a program runs, on checked arguments."""

import math
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import replace
from itertools import accumulate, islice
from typing import Any, TypeVar

import numpy as np

from qcompile.compilation import Purpose, Variant
from qcompile.errors import InvalidValueError
from qcompile.ir.geometry import Geometry
from qcompile.ir.module import Module
from qcompile.options import Options
from qcompile.results import Random, Result
from qcompile.runtime.execution import Inputs
from qcompile.values import INITIAL_STATE, Arguments, Array, split

_Derived = TypeVar("_Derived")

_KEPT_BATCH_BYTES = 256 << 20
"""`linearize` keeps a batch's final states up to this size. Past it, memory counts for more than time."""
_NOTHING = np.empty(0)
_FORWARD = Purpose(given_start=False), Purpose(given_start=True)

Pullback = Callable[[Sequence[Array]], dict[str, Array]]


class Engine:
    """Results and cotangents here are lists with an item for each output, and have an axis of rows."""

    def __init__(self, module: Module, results: tuple[Result, ...], options: Options) -> None:
        self.module = replace(
            module, readouts=tuple(readout for result in results for readout in result.readouts)
        )
        self.results, self.options = results, options
        ends = accumulate(len(result.readouts) for result in results)
        self._parts = [
            (result, slice(end - len(result.readouts), end))
            for result, end in zip(results, ends, strict=True)
        ]
        self.amplitudes = math.prod(module.dims)
        self.draws = not all(result.exact for result in results)
        self.variants: dict[Purpose, Variant] = {}
        self.latest = Purpose()
        self._derived: dict[Hashable, Any] = {}
        self._positions: dict[Hashable, Array] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _revive, (
            self.module,
            tuple((replace(r, readouts=()), len(r.readouts)) for r in self.results),
            self.options,
        )

    def derived(self, key: Hashable, build: Callable[[], _Derived]) -> _Derived:
        """Something made from this engine once, such as the same circuit with another output."""
        if key not in self._derived:
            self._derived.setdefault(key, build())
        return self._derived[key]  # type: ignore[no-any-return]

    def variant(self, purpose: Purpose) -> Variant:
        self.latest = purpose
        if purpose not in self.variants:
            module = replace(self.module, start="given" if purpose.given_start else "zero")
            targets = (result.target for result in self.results for _ in result.readouts)
            constants = {number: target for number, target in enumerate(targets) if target is not None}
            self.variants.setdefault(purpose, Variant(module, self.options, purpose, constants))
        return self.variants[purpose]

    def inputs(self, arguments: Arguments) -> Inputs:
        arrays, start = [], None
        for name, array in arguments.arrays.items():
            if name == INITIAL_STATE:
                start = array if array.ndim == 2 else array[None]
            else:
                arrays.append(array.ravel())
        key = arguments.batched, arguments.rows
        positions = self._positions.get(key)
        if positions is None:
            table, position = [], 0
            for (name, _), array in zip(self.module.parameters, arrays, strict=True):
                table.append(
                    (position, array.size // max(arguments.rows, 1) if name in arguments.batched else 0)
                )
                position += array.size
            positions = np.array(table, np.int64)
            self._positions = {key: positions}
        # A copy, so that no other thread can change a value between its check and its use.
        values = arrays[0].copy() if len(arrays) == 1 else np.concatenate([_NOTHING, *arrays])
        return Inputs(values, positions, arguments.rows, start)

    def finish(self, raws: Sequence[Array], geometry: Geometry, random: Random) -> list[Any]:
        return [result.finish(raws[part], geometry, random) for result, part in self._parts]

    def raw(self, arguments: Arguments, random: Random) -> tuple[list[Array], Geometry]:
        executor = self.variant(_FORWARD[INITIAL_STATE in arguments.arrays]).executor
        return executor.forward(self.inputs(arguments), random), executor.plan.geometry

    def forward(self, arguments: Arguments, random: Random = None) -> list[Any]:
        return self.finish(*self.raw(arguments, random), random)

    def _gradient_variant(self, arguments: Arguments, names: Collection[str]) -> Variant:
        return self.variant(Purpose(INITIAL_STATE in arguments.arrays, True, INITIAL_STATE in names))

    def backward(
        self,
        arguments: Arguments,
        cotangents: Sequence[Array],
        names: Collection[str],
        states: Array | None = None,
    ) -> tuple[list[Array], dict[str, Array]]:
        """The raw rows of the scalar outputs, and the gradient by each of the names."""
        executor, inputs = self._gradient_variant(arguments, names).executor, self.inputs(arguments)
        seeds = [
            seed
            for result, cotangent in zip(self.results, cotangents, strict=True)
            for seed in result.seeds(cotangent)
        ]
        raws, gradients = executor.backward(inputs, seeds, states, to_start=INITIAL_STATE in names)
        shapes = {name: array.shape for name, array in arguments.arrays.items() if name != INITIAL_STATE}
        named = split(gradients.values, shapes)
        if gradients.initial_state is not None:
            named[INITIAL_STATE] = gradients.initial_state.reshape(arguments.arrays[INITIAL_STATE].shape)
        return raws, {name: check_gradient(name, named[name]) for name in names}

    def value_and_grad(self, arguments: Arguments, names: Collection[str]) -> tuple[Array, dict[str, Array]]:
        """For a single scalar output, whose value the backward pass finds on its way."""
        raws, gradient = self.backward(arguments, [np.ones(1)], names)
        return raws[0][:, -1], gradient

    def linearize(
        self, arguments: Arguments, names: Collection[str], random: Random
    ) -> tuple[list[Any], Pullback]:
        arguments = replace(
            arguments, arrays={name: array.copy() for name, array in arguments.arrays.items()}
        )
        executor = self._gradient_variant(arguments, names).executor
        fits = arguments.rows <= 1 or arguments.rows * executor.plan.state_bytes <= _KEPT_BATCH_BYTES
        kept = {"states": executor.new_states(arguments.rows)} if fits else {}
        raws = executor.forward(self.inputs(arguments), random, kept.get("states"))

        def pullback(cotangents: Sequence[Array]) -> dict[str, Array]:
            return self.backward(arguments, cotangents, names, kept.pop("states", None))[1]  # it uses them up

        return self.finish(raws, executor.plan.geometry, random), pullback


def _revive(module: Module, results: tuple[tuple[Result, int], ...], options: Options) -> Engine:
    """The readouts are pickled once, in the module, which knows how to share their expressions."""
    readouts = iter(module.readouts)
    return Engine(
        module,
        tuple(replace(result, readouts=tuple(islice(readouts, count))) for result, count in results),
        options,
    )


def check_gradient(name: str, gradient: Array) -> Array:
    if np.count_nonzero(np.isfinite(gradient)) < gradient.size:
        raise InvalidValueError(
            f"the gradient by {name!r} is not finite at these values: an expression such as sqrt(0) or "
            "arcsin(1) has an infinite slope there, or a coefficient overflows this dtype"
        )
    return gradient

"""A module with its results and its compiled variants: what a program runs, on checked arguments."""

from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import numpy.ma  # NumPy would load it in some call, and a fork during an import leaves its lock held

from qcompile._support.arrays import Array, all_finite, split
from qcompile._support.errors import InvalidValueError, MemoryLimitError
from qcompile._support.memory import require
from qcompile._support.validation import INITIAL_STATE
from qcompile.backends.common.execution import Inputs, result_bytes
from qcompile.ir.module import Module, Readout
from qcompile.methods.arguments import Arguments
from qcompile.methods.averages import stacked
from qcompile.methods.choice import Form
from qcompile.methods.compilation import Purpose, Variant
from qcompile.methods.histories import Explorer
from qcompile.methods.options import Options
from qcompile.programs.offsets import Offsets
from qcompile.programs.results.exact import Random, Result
from qcompile.programs.results.shared_shots import SharesShots

_Derived = TypeVar("_Derived")

_KEPT_BATCH_BYTES = 256 << 20
"""`linearize` keeps a batch's final states up to this size. Past it, memory counts for more than time."""
_NOTHING, _ONE = np.empty(0), np.ones(1)
_FORWARD = Purpose(given_start=False), Purpose(given_start=True)
RESET_OF_A_START = "a reset of a given start"

Pullback = Callable[[Sequence[Array]], dict[str, Array]]


class Engine:
    """Results and cotangents here are lists with an item for each output, and have an axis of rows."""

    def __init__(
        self, module: Module, results: tuple[Result, ...], options: Options, takes_density: bool = False
    ) -> None:
        """With `takes_density`, an initial state is a flattened density matrix."""
        self.takes_density = takes_density
        readouts, numbers = _gather_readouts(results)
        self.module = replace(module, readouts=readouts)
        self.results, self.options = results, options
        self._parts = list(zip(results, numbers, strict=True))
        """Each result, with the numbers of its readouts."""
        self._experiment = next((each.experiment for each in results if isinstance(each, SharesShots)), None)
        self._offsets = Offsets(self.module, Engine) if options.real_bytes == 4 else None
        self.digit_bytes = max((result.digit_bytes for result in results), default=0)
        self.amplitudes = module.amplitudes
        self.draws = options.method == "trajectories" or not all(result.exact for result in results)
        self._is_linear = all(result.is_linear for result in results)
        self.variants: dict[Purpose, Variant] = {}
        self.latest = Purpose()
        self._derived: dict[Hashable, Any] = {}
        self._positions: dict[Hashable, Array] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        parts = [(replace(result, readouts=()), numbers) for result, numbers in self._parts]
        return _revive, (self.module, parts, self.options)

    def derived(self, key: Hashable, build: Callable[[], _Derived]) -> _Derived:
        """Something made from this engine once, such as the same circuit with another output."""
        if key not in self._derived:
            self._derived.setdefault(key, build())
        return self._derived[key]  # type: ignore[no-any-return]

    def with_resets(self, module: Module) -> "Engine":
        """The same program on a module that also has the resets which matter only for a given start."""

        def build() -> Engine:
            results = tuple(result.of_mixture(module.dims, RESET_OF_A_START) for result in self.results)
            return Engine(module, results, self.options)

        return self.derived("resets", build)

    def on_densities(self) -> "Engine":
        """The same program, for a mixed start."""
        if self.options.method not in (None, "density"):
            raise InvalidValueError(
                f"initial_density needs method='density', and this program has method={self.options.method!r}"
            )

        def build() -> Engine:
            results = tuple(result.of_mixture(self.module.dims, "initial_density") for result in self.results)
            return Engine(self.module, results, replace(self.options, method="density"), True)

        return self.derived("density", build)

    def on_device(self, device: str) -> "Engine":
        if device == self.options.device:
            return self
        return self.derived(
            device, lambda: Engine(self.module, self.results, replace(self.options, device=device))
        )

    def variant(self, purpose: Purpose) -> Variant:
        self.latest = purpose
        if (known := self.variants.get(purpose)) is not None:
            return known
        module = replace(self.module, start="given" if purpose.given_start else "zero")
        if self._offsets:
            module = replace(module, readouts=self._offsets.other_readouts)
        constants = {numbers[0]: each.target for each, numbers in self._parts if each.target is not None}
        return self.variants.setdefault(purpose, Variant(module, self.options, purpose, constants))

    def inputs(self, arguments: Arguments, form: Form = "vector") -> Inputs:
        arrays, start = [], None
        for name, array in arguments.arrays.items():
            if name == INITIAL_STATE:
                start = array if array.ndim == 2 else array[None]
                if form == "density" and not self.takes_density:
                    require(
                        start.nbytes * self.amplitudes,
                        "the start's density matrix",
                        "use fewer rows at a time",
                    )
                    start = np.asarray(start)
                    start = (start[:, :, None] * start[:, None].conj()).reshape(
                        len(start), self.amplitudes**2
                    )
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

    def finish(self, raws: Sequence[Any], arguments: Arguments, random: Random) -> list[Any]:
        own = [(result, [raws[number] for number in numbers]) for result, numbers in self._parts]
        if self._experiment is None:
            return [result.finish(rows, random) for result, rows in own]
        return self._experiment.finish(own, partial(self._rotated_shots, arguments, random), random)

    def _rotated_shots(self, arguments: Arguments, random: Random, angles: Array) -> Array:
        """The digits of the shots from another run, which ends with a change of basis by these angles."""

        def build() -> Engine:
            assert self._experiment is not None
            module, samples = self._experiment.with_change_of_basis(self.module), self._experiment.samples
            return type(self)(module, (samples,), self.options, self.takes_density)

        engine = self.derived("rotated", build)
        name, _ = engine.module.parameters[-1]
        digits: Array = engine.forward(replace(arguments, arrays=arguments.arrays | {name: angles}), random)[
            0
        ]
        return digits

    def raw(self, arguments: Arguments, random: Random) -> list[Any]:
        variant = self.variant(_FORWARD[INITIAL_STATE in arguments.arrays])
        if variant.form == "histories":
            return self._explore(variant, arguments, random, ())[0]
        raws = variant.parts[0].executor.forward(self.inputs(arguments, variant.form), random)
        return self._with_offsets(raws, arguments)

    def _with_offsets(self, raws: list[Any], arguments: Arguments) -> list[Any]:
        if self._offsets:
            self._offsets.add_to_values(raws, arguments)
        return raws

    @contextmanager
    def naming_rows(self, *batches: Arguments | None) -> Iterator[None]:
        """For work done in batches of its own, whose row numbers would mean nothing to the caller.

        If it fails, a plain run of the caller's rows gets the chance to report the fault.
        """
        try:
            yield
        except InvalidValueError:
            for arguments in filter(None, batches):
                with suppress(MemoryLimitError):
                    self.raw(arguments, np.random.default_rng(0))
            raise

    def _explore(
        self,
        variant: Variant,
        arguments: Arguments,
        random: Random,
        observers: Sequence[Callable[..., Array]],
    ) -> tuple[list[Any], list[list[Array]]]:
        """The raw readouts, and for each row the observers' standard errors."""
        variant.require_state()
        require(2 * arguments.rows * result_bytes(variant.unrolled, 8), "the result")
        rows, random = map(arguments.row, range(arguments.rows)), np.random.default_rng(random)
        tallies = [
            Explorer(variant, self.inputs(row), row.arrays, random).run(
                [partial(each, row) for each in observers]
            )
            for row in rows
        ]
        raws = self._with_offsets(stacked(tallies, variant.unrolled), arguments)
        return raws, [tally.spreads() for tally in tallies]

    def forward(self, arguments: Arguments, random: Random = None) -> list[Any]:
        if self.digit_bytes:
            require(arguments.rows * self.digit_bytes, "the result", "ask for fewer rows, wires or shots")
        if self.options.method != "trajectories":
            return self.finish(self.raw(arguments, random), arguments, random)
        # Shared shots have a trajectory each, so their own spread includes that of the trajectories.
        estimated = [
            number
            for number, result in enumerate(self.results)
            if result.with_error and not isinstance(result, SharesShots)
        ]
        observers = [partial(self._exact_values, number) for number in estimated]
        variant = self.variant(_FORWARD[INITIAL_STATE in arguments.arrays])
        raws, spreads = self._explore(variant, arguments, random, observers)
        finished = self.finish(raws, arguments, random)
        for position, number in enumerate(estimated):
            mean, error = finished[number]
            finished[number] = (
                mean,
                np.hypot(error, np.reshape([row[position] for row in spreads], error.shape)),
            )
        return finished

    def _exact_values(self, number: int, arguments: Arguments, raws: list[Any]) -> Array:
        """One result for each of some histories, which all have these arguments."""
        result, numbers = self._parts[number]
        whole = self._with_offsets([copy(raw) for raw in raws], arguments)
        return result.exact_values([whole[each] for each in numbers])

    def gradient_variant(self, given_start: bool = False, to_start: bool = False) -> Variant:
        if self.options.method == "trajectories":
            raise InvalidValueError(
                "trajectories are drawn at random and have no backward pass; compile with method='density', "
                "or use parameter_shift"
            )
        return self.variant(Purpose(given_start, True, to_start))

    def backward(
        self,
        arguments: Arguments,
        cotangents: Sequence[Array],
        names: Collection[str],
        states: Array | None = None,
        raws: list[Any] | None = None,
    ) -> tuple[list[Array], dict[str, Array]]:
        """The raw rows of the scalar outputs, and the gradient by each of the names.

        `states` and `raws` are those of a forward run, if there has been one.
        """
        variant = self.gradient_variant(INITIAL_STATE in arguments.arrays, INITIAL_STATE in names)
        executor, inputs = variant.parts[0].executor, self.inputs(arguments, variant.form)
        if raws is None and not self._is_linear:
            raws = self._with_offsets(executor.forward(inputs, np.random.default_rng(0)), arguments)
        seeds: list[Array | None] = [None] * len(self.module.readouts)
        for (result, numbers), cotangent in zip(self._parts, cotangents, strict=True):
            own = [raws[number] for number in numbers] if raws else []
            for number, seed in zip(numbers, result.seeds(cotangent, own), strict=True):
                seeds[number] = seed
        scalars, gradients = executor.backward(inputs, seeds, states, to_start=INITIAL_STATE in names)
        shapes = {name: array.shape for name, array in arguments.arrays.items() if name != INITIAL_STATE}
        named = split(gradients.values, shapes)
        if self._offsets:
            self._offsets.add_to_gradient(named, arguments, seeds, names)
        if (by_start := gradients.initial_state) is not None:
            start = arguments.arrays[INITIAL_STATE]
            if variant.form == "density":  # through ρ = ψψ†
                matrices = by_start.reshape(*start.shape, self.amplitudes)
                by_start = np.einsum("...ij,...j->...i", matrices + matrices.conj().swapaxes(-1, -2), start)
            named[INITIAL_STATE] = by_start.reshape(start.shape)
        return raws or scalars, {name: check_gradient(name, named[name]) for name in names}

    def value_and_grad(self, arguments: Arguments, names: Collection[str]) -> tuple[Array, dict[str, Array]]:
        """For a single scalar output, whose value the backward pass finds on its way."""
        raws, gradient = self.backward(arguments, [_ONE], names)
        if self._is_linear:
            return self._with_offsets(raws, arguments)[0][:, -1], gradient
        return self.finish(raws, arguments, None)[0], gradient

    def linearize(
        self, arguments: Arguments, names: Collection[str], random: Random
    ) -> tuple[list[Any], Pullback]:
        arguments = arguments.copied()
        variant = self.gradient_variant(INITIAL_STATE in arguments.arrays, INITIAL_STATE in names)
        executor = variant.parts[0].executor
        fits = arguments.rows <= 1 or arguments.rows * executor.plan.state_bytes <= _KEPT_BATCH_BYTES
        kept = {"states": executor.new_states(arguments.rows)} if fits and executor.plan.copies == 1 else {}
        raws = executor.forward(self.inputs(arguments, variant.form), random, kept.get("states"))
        raws = self._with_offsets(raws, arguments)
        needed = None if self._is_linear else raws

        def pullback(cotangents: Sequence[Array]) -> dict[str, Array]:
            states = kept.pop("states", None)  # the backward pass uses them up
            return self.backward(arguments, cotangents, names, states, needed)[1]

        return self.finish(raws, arguments, random), pullback


def _gather_readouts(results: Sequence[Result]) -> tuple[tuple[Readout, ...], list[list[int]]]:
    """The readouts, and the numbers of each result's among them. Shared shots have one readout for all."""
    readouts: list[Readout] = []
    numbers: list[list[int]] = []
    for result in results:
        numbers.append([])
        for readout in result.readouts:
            is_shared = readout.kind == "samples" and readout in readouts
            numbers[-1].append(readouts.index(readout) if is_shared else len(readouts))
            if not is_shared:
                readouts.append(readout)
    return tuple(readouts), numbers


def _revive(module: Module, parts: list[tuple[Result, list[int]]], options: Options) -> Engine:
    """The readouts are pickled once, in the module, which knows how to share their expressions."""
    results = (
        replace(result, readouts=tuple(module.readouts[number] for number in numbers))
        for result, numbers in parts
    )
    return Engine(module, tuple(results), options)


def check_gradient(name: str, gradient: Array) -> Array:
    if not all_finite(gradient):
        raise InvalidValueError(
            f"the gradient by {name!r} is not finite at these values: the slope is infinite at "
            "sqrt(0), at arcsin(1) and at a damping strength of exactly 1, so keep clear of those or leave "
            "the name out of wrt; or else a coefficient overflows this dtype"
        )
    return gradient

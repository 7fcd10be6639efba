"""An *engine* runs a module on checked arguments, and turns its readings into results."""

from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from copy import copy
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self, TypeAlias, TypeVar

import numpy as np
import numpy.ma  # NumPy would load it in some call, and a fork during an import leaves its lock held

from qcompile._support.arrays import Array, all_finite
from qcompile._support.errors import InvalidValueError, MemoryLimitError
from qcompile._support.memory import require
from qcompile._support.validation import INITIAL_STATE
from qcompile.backends.common.readings import Readings
from qcompile.ir.module import Module, Readout
from qcompile.ir.operations import Channel
from qcompile.ir.request import Derivative, Request, Start
from qcompile.ir.transform import cause_of_mixture, operations
from qcompile.methods.arguments import Arguments
from qcompile.methods.choice import Variant, method_named
from qcompile.methods.context import Clock, Context
from qcompile.methods.method import Gradient, Random, Seeds
from qcompile.methods.options import Options
from qcompile.passes.pipeline import PassRun, Pipeline
from qcompile.programs.noise_checks import ChannelCheck
from qcompile.programs.offsets import Offsets
from qcompile.programs.results.exact import Result
from qcompile.programs.results.shared_shots import SharesShots
from qcompile.programs.user_ir import apply_passes

_Derived = TypeVar("_Derived")
_ONE = np.ones(1)

Pullback: TypeAlias = Callable[[Sequence[Array]], Gradient]


@dataclass
class Activity:
    """What a program has compiled. The engines for its different starts share one of these."""

    clock: Clock = field(default_factory=Clock)
    latest: Variant | None = None
    log: list[PassRun] | None = None
    """If there is a list here, each pass that runs adds itself to it."""


class Engine:
    """It serves one kind of start. Results and cotangents here are lists with an item for each output, and
    have an axis for the rows."""

    def __init__(
        self,
        lowered: Module,
        results: Sequence[Result],
        options: Options,
        start: Start = "zero",
        activity: Activity | None = None,
    ) -> None:
        self.options, self.start, self.activity = options, start, activity or Activity()
        self.amplitudes = lowered.amplitudes
        method = method_named(options.method)
        lowered = replace(lowered, start="zero" if start == "zero" else "given")
        self.mixed_by = cause_of_mixture(lowered)
        """What in the circuit makes the state mixed, if anything does."""
        cause = self.mixed_by
        if cause is None and start == "density":
            cause = "initial_density"
        elif cause is None and method and method.holds_mixture:
            cause = f"method={method.name!r}"
        self._lower(lowered, results, cause)
        self.channel_check: ChannelCheck | None = None
        if options.passes:
            self.mixed_by = cause_of_mixture(self.module)
            if self.mixed_by and not cause:  # a pass has added noise, and a mixture needs other readouts
                self._lower(lowered, results, self.mixed_by)
            trusted = {each.branches for each in operations(lowered.body) if isinstance(each, Channel)}
            self.channel_check = ChannelCheck(self.module, trusted)

        results = self.results
        self.digit_bytes = max(result.digit_bytes for result in results)
        self.is_exact_method = method is None or method.is_exact
        self.draws = not (self.is_exact_method and all(result.exact for result in results))
        self.offsets = Offsets(self.module, self.activity.clock) if options.real_bytes == 4 else None
        self._is_linear = all(result.is_linear for result in results)
        self._experiment = next((each.experiment for each in results if isinstance(each, SharesShots)), None)
        # Shared shots have a trajectory each, so their own spread includes that of the trajectories.
        self._with_errors = [
            number
            for number, result in enumerate(results)
            if result.with_error and not self.is_exact_method and not isinstance(result, SharesShots)
        ]
        self._variants: dict[Derivative, Variant] = {}
        self._derived: dict[Hashable, Any] = {}

    def _lower(self, module: Module, results: Sequence[Result], cause_of_mixture: str | None) -> None:
        if cause_of_mixture:
            results = [result.of_mixture(module.dims, cause_of_mixture) for result in results]
        readouts, numbers = _gather_readouts(results)
        self.results = tuple(results)
        self._parts = list(zip(results, numbers, strict=True))
        """Each result, with the numbers of its readouts."""
        self.lowered = replace(module, readouts=readouts)
        if self.activity.log:
            self.activity.log.clear()
        self.module = apply_passes(self.lowered, self.options.passes, self.activity.log)
        """The lowered module after the user's passes."""

    def __reduce__(self) -> tuple[Any, ...]:
        parts = [(replace(result, readouts=()), numbers) for result, numbers in self._parts]
        return _unpickle, (self.lowered, parts, self.options, self.start)

    # Related engines

    def derived(self, key: Hashable, build: Callable[[], _Derived]) -> _Derived:
        """Something that is made from this engine once, such as the same circuit with another output."""
        if key not in self._derived:
            self._derived.setdefault(key, build())
        return self._derived[key]  # type: ignore[no-any-return]

    def starting_from(self, start: Start, lowered: Module | None) -> Self:
        """The same program for another start. `lowered` replaces the module, if that start needs another."""
        if start not in self._derived:
            if start == "density" and self.options.method not in (None, "density"):
                raise InvalidValueError(
                    "initial_density needs method='density', and this program has "
                    f"method={self.options.method!r}"
                )
            engine = type(self)(lowered or self.lowered, self.results, self.options, start, self.activity)
            self._derived.setdefault(start, engine)
        return self._derived[start]  # type: ignore[no-any-return]

    def on_device(self, device: str) -> "Engine":
        if device == self.options.device:
            return self
        options = replace(self.options, device=device)
        return self.derived(device, lambda: Engine(self.lowered, self.results, options, self.start))

    def readouts_of(self, number: int) -> tuple[Readout, ...]:
        """The readouts of one result, as the user's passes have left them."""
        _, numbers = self._parts[number]
        return tuple(self.module.readouts[each] for each in numbers)

    def variant(self, derivative: Derivative = "none") -> Variant:
        variant = self._variants.get(derivative)
        if variant is None:
            pipeline = Pipeline(self.options.disabled, self.activity.log)
            context = Context(Request(self.start, derivative), self.options, pipeline, self.activity.clock)
            module = self.offsets.rest if self.offsets else self.module
            variant = self._variants.setdefault(derivative, Variant(module, context))
        self.activity.latest = variant
        return variant

    # Values

    def read(self, arguments: Arguments, random: Random) -> Readings:
        return self._with_offsets(self.variant().executable.run(arguments, random), arguments)

    def forward(self, arguments: Arguments, random: Random = None) -> list[Any]:
        if self.digit_bytes:
            require(arguments.rows * self.digit_bytes, "the result", "ask for fewer rows, wires or shots")
        if not self._with_errors:
            return self.finish(self.read(arguments, random), arguments, random)
        statistics = [partial(self._exact_values, number) for number in self._with_errors]
        readings, errors = self.variant().executable.run_with_errors(arguments, random, statistics)
        finished = self.finish(self._with_offsets(readings, arguments), arguments, random)
        for number, of_method in zip(self._with_errors, errors, strict=True):
            mean, of_shots = finished[number]
            finished[number] = mean, np.hypot(of_shots, np.resize(of_method, of_shots.shape))
        return finished

    def finish(self, readings: Readings, arguments: Arguments, random: Random) -> list[Any]:
        if len(self.results) == 1 and self._experiment is None:  # this shows in a call on a few qubits
            return [self.results[0].finish(readings, random)]
        own = [(result, [readings[number] for number in numbers]) for result, numbers in self._parts]
        if self._experiment is None:
            return [result.finish(each, random) for result, each in own]
        return self._experiment.finish(own, partial(self._rotated_shots, arguments, random), random)

    @contextmanager
    def naming_rows(self, *batches: Arguments | None) -> Iterator[None]:
        """For work done in batches of its own, whose row numbers would mean nothing to the caller.

        If the work fails, a plain run of the caller's rows gets the chance to report the fault.
        """
        try:
            yield
        except InvalidValueError:
            for arguments in filter(None, batches):
                with suppress(MemoryLimitError):
                    self.read(arguments, np.random.default_rng(0))
            raise

    def _with_offsets(self, readings: Readings, arguments: Arguments) -> Readings:
        if self.offsets:
            self.offsets.add_to_readings(readings, arguments)
        return readings

    def _exact_values(self, number: int, arguments: Arguments, readings: Readings) -> Array:
        """One result for each of some trajectories, which all have these arguments."""
        result, numbers = self._parts[number]
        whole = self._with_offsets([copy(reading) for reading in readings], arguments)
        return result.exact_values([whole[each] for each in numbers])

    def _rotated_shots(self, arguments: Arguments, random: Random, angles: Array) -> Array:
        """The digits of the shots from another run, which ends with a change of basis by these angles."""
        engine = self.derived("rotated", self._rotated_engine)
        name, _ = engine.module.parameters[-1]
        digits: Array = engine.forward(arguments.with_array(name, angles), random)[0]
        return digits

    def _rotated_engine(self) -> Self:
        assert self._experiment is not None
        samples = self._experiment.samples
        # The user's passes must keep the whole reduced state, and must not see the change of basis.
        (sampled,) = samples.readouts
        qubits = tuple(wire for wire in sampled.wires if not self.lowered.is_bit(wire))
        readouts = (sampled, Readout("density", qubits))
        module = apply_passes(replace(self.lowered, readouts=readouts), self.options.passes)
        rotated = self._experiment.with_change_of_basis(module)
        return type(self)(rotated, (samples,), replace(self.options, passes=()), self.start)

    # Gradients

    def backward(
        self, arguments: Arguments, cotangents: Sequence[Array], names: Collection[str]
    ) -> tuple[Readings, Gradient]:
        """At least the scalar readings, and the gradient by each of the names."""
        executable = self.variant(derivative_by(names)).executable
        readings = None
        if not self._is_linear:  # the seeds then depend on the readings
            readings = self._with_offsets(executable.run(arguments, np.random.default_rng(0)), arguments)
        seeds = self._seeds(cotangents, readings)
        scalars, gradient = executable.vjp(arguments, seeds)
        return readings or self._with_offsets(scalars, arguments), self._chosen(
            gradient, names, arguments, seeds
        )

    def value_and_grad(self, arguments: Arguments, names: Collection[str]) -> tuple[Array, Gradient]:
        """For a single scalar output, whose value the backward pass finds on its way."""
        readings, gradient = self.backward(arguments, [_ONE], names)
        return self.results[0].exact_values(readings), gradient

    def linearize(
        self, arguments: Arguments, names: Collection[str], random: Random
    ) -> tuple[list[Any], Pullback]:
        arguments = arguments.copied()
        readings, pull = self.variant(derivative_by(names)).executable.linearize(arguments, random)
        readings = self._with_offsets(readings, arguments)
        needed = None if self._is_linear else readings

        def pullback(cotangents: Sequence[Array]) -> Gradient:
            seeds = self._seeds(cotangents, needed)
            return self._chosen(pull(seeds)[1], names, arguments, seeds)

        return self.finish(readings, arguments, random), pullback

    def _seeds(self, cotangents: Sequence[Array], readings: Readings | None) -> Seeds:
        seeds: list[Array | None] = [None] * len(self.module.readouts)
        for (result, numbers), cotangent in zip(self._parts, cotangents, strict=True):
            own = [readings[number] for number in numbers] if readings else []
            for number, seed in zip(numbers, result.seeds(cotangent, own), strict=True):
                seeds[number] = seed
        return seeds

    def _chosen(
        self, gradient: Gradient, names: Collection[str], arguments: Arguments, seeds: Seeds
    ) -> Gradient:
        if self.offsets:
            self.offsets.add_to_gradient(gradient, arguments, seeds)
        return {name: check_gradient(name, gradient[name]) for name in names}


def derivative_by(names: Collection[str]) -> Derivative:
    return "by start" if INITIAL_STATE in names else "by parameters"


def check_gradient(name: str, gradient: Array) -> Array:
    if not all_finite(gradient):
        raise InvalidValueError(
            f"the gradient by {name!r} is not finite at these values: the slope is infinite at "
            "sqrt(0), at arcsin(1) and at a damping strength of exactly 1, so keep clear of those or leave "
            "the name out of wrt; or else a coefficient overflows this dtype"
        )
    return gradient


def _gather_readouts(results: Sequence[Result]) -> tuple[tuple[Readout, ...], list[list[int]]]:
    """The readouts, and the numbers of each result's. Results that hold the same object share it."""
    readouts = {id(readout): readout for result in results for readout in result.readouts}
    numbers = {key: number for number, key in enumerate(readouts)}
    return tuple(readouts.values()), [[numbers[id(each)] for each in result.readouts] for result in results]


def _unpickle(
    module: Module, parts: list[tuple[Result, list[int]]], options: Options, start: Start
) -> Engine:
    """The readouts are pickled once, in the module, which knows how to share their expressions."""
    results = [
        replace(result, readouts=tuple(module.readouts[number] for number in numbers))
        for result, numbers in parts
    ]
    return Engine(module, results, options, start)

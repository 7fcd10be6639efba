"""An *engine* runs a module on checked arguments, and turns its readings into results."""

import math
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from copy import copy
from dataclasses import dataclass, field, replace
from functools import partial
from operator import is_
from typing import Any, Self, TypeAlias, TypeVar

import numpy as np
import numpy.ma  # NumPy would load it in some call, and a fork during an import leaves its lock held

from qcompile._support.arrays import Array, all_finite
from qcompile._support.errors import InvalidValueError, MemoryLimitError, NotFiniteError
from qcompile._support.memory import require
from qcompile._support.validation import INITIAL_STATE
from qcompile.backends.common.readings import Readings
from qcompile.ir.module import Module, Readout
from qcompile.ir.operations import Channel
from qcompile.ir.request import Derivative, Request, Start, Tangents
from qcompile.ir.transform import cause_of_mixture, has_postselection, operations
from qcompile.methods import method
from qcompile.methods.arguments import Arguments
from qcompile.methods.choice import Variant, method_named
from qcompile.methods.context import Clock, Context
from qcompile.methods.method import Gradient, Random, Seeds
from qcompile.methods.options import Options
from qcompile.methods.tiers import Tiers
from qcompile.passes.pipeline import PassRun, Pipeline
from qcompile.programs.conditioning import conditioning_of
from qcompile.programs.noise_checks import ChannelCheck
from qcompile.programs.offsets import offsets_of
from qcompile.programs.results.entropy import check_null_weight
from qcompile.programs.results.exact import Result
from qcompile.programs.results.shared_shots import SharesShots
from qcompile.programs.user_ir import apply_passes

_Derived = TypeVar("_Derived")
_ONE = np.ones(1)
INFINITE_SLOPES = (
    "the slope is infinite at sqrt(0), at arcsin(1), at a damping strength of exactly 1 and where an "
    "entropy's eigenvalue leaves 0, so keep clear of those or leave the name out of wrt"
)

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
        named = method_named(options.method)
        lowered = replace(lowered, start="zero" if start == "zero" else "given")
        setting = None  # a reason outside the circuit to hold even a pure state as a mixture
        if start == "density":
            setting = "initial_density"
        elif named and named.holds_mixture:
            setting = f"method={named.name!r}"
        reason = cause_of_mixture(lowered) or setting
        self._lower(lowered, results, reason)
        self.mixed_by = cause_of_mixture(self.module)
        """What in the circuit makes the state mixed, if anything does."""
        if self.mixed_by and not reason:  # a user's pass has added noise, and a mixture needs other readouts
            self._lower(lowered, results, self.mixed_by)
        self.channel_check: ChannelCheck | None = None
        if options.passes:
            trusted = {each.branches for each in operations(lowered.body) if isinstance(each, Channel)}
            self.channel_check = ChannelCheck(self.module, trusted)

        results = self.results
        self.digit_bytes = max(result.digit_bytes for result in results)
        self.is_random_method = named is not None and named.is_random
        self.takes_tangents = named is None or named.takes_tangents
        self.draws = self.is_random_method or not all(result.exact for result in results)
        self.offsets = offsets_of(self.module, options.real_bytes, self.activity.clock)
        self.conditioning = conditioning_of(self.module, options.real_bytes)
        self._is_linear = all(result.is_linear for result in results)
        self.finishes_on_device = self._is_linear and not (self.draws or self.conditioning)
        """Whether the results take so little work beside their readings that they can stay on a GPU."""
        self._experiment = next((each.experiment for each in results if isinstance(each, SharesShots)), None)
        # Shared shots have a trajectory each, so their own spread includes that of the trajectories.
        self._with_errors = [
            number
            for number, result in enumerate(results)
            if result.with_error and self.is_random_method and not isinstance(result, SharesShots)
        ]
        if self._with_errors and has_postselection(self.module):
            raise InvalidValueError("expval: trajectories give no error estimate for a postselected value")
        self._tiers: dict[tuple[Derivative, Tangents], Tiers] = {}
        self._derived: dict[Hashable, Any] = {}

    def _lower(self, module: Module, results: Sequence[Result], mixed_by: str | None) -> None:
        if mixed_by:
            results = [result.of_mixture(module.dims, mixed_by) for result in results]
        elif has_postselection(module):  # a variance has to be made of readings that scale with the chance
            results = [result.for_tangents(module.dims) for result in results]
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

    def for_tangents(self) -> "Engine":
        """The same program with readouts that forward mode can take."""

        def build() -> Engine:
            results = [result.for_tangents(self.lowered.dims) for result in self.results]
            if all(map(is_, results, self.results)):
                return self
            return type(self)(self.lowered, results, self.options, self.start, self.activity)

        return self.derived("for tangents", build)

    def tiers(self, derivative: Derivative = "none", tangents: Tangents = ()) -> Tiers:
        tiers = self._tiers.get((derivative, tangents))
        if tiers is None:
            pipeline, request = (
                Pipeline(self.options.disabled, self.activity.log),
                Request(self.start, derivative, tangents),
            )
            context = Context(request, self.options, pipeline, self.activity.clock)
            module = self.offsets.rest if self.offsets else self.module
            if self.conditioning:
                module = replace(module, readouts=module.readouts + self.conditioning.readouts)
            tiers = self._tiers.setdefault((derivative, tangents), Tiers(module, context))
        self.activity.latest = tiers.fused
        return tiers

    def variant(self, derivative: Derivative = "none", tangents: Tangents = ()) -> Variant:
        """The fused tier, which is the one that a program shows."""
        return self.tiers(derivative, tangents).fused

    def _executable(self, derivative: Derivative, arguments: Arguments) -> method.Executable:
        tangents = arguments.tangent_names if arguments.tangents else ()
        return self.tiers(derivative, tangents).for_call(arguments).executable

    # Values

    def read(self, arguments: Arguments, random: Random) -> Readings:
        """The readings or, if the arguments have tangents, their derivatives along those."""
        if self.conditioning:
            return self.conditioning.readings(self._raw_jet(arguments, random))
        return self._read_raw(arguments, random)

    def _raw_jet(self, arguments: Arguments, random: Random) -> list[Readings]:
        return [self._read_raw(arguments.along(each), random) for each in range(1 << len(arguments.tangents))]

    def _read_raw(self, arguments: Arguments, random: Random) -> Readings:
        """As the executable gives them, before any postselection is accounted for."""
        if not arguments.tangents:
            return self._with_offsets(self._executable("none", arguments).run(arguments, random), arguments)
        executable = self._executable("none", arguments)
        readings = executable.run(arguments.with_start_derivatives(), random)
        levels = 1 << len(arguments.tangents)
        # The tangent wires are a state's lowest digits, and the highest derivative has them all at 1.
        for number in self._numbers_of_states():
            readings[number] = readings[number][:, levels - 1 :: levels].copy()
        return self._with_offsets(readings, arguments)

    def forward(self, arguments: Arguments, random: Random = None) -> list[Any]:
        if arguments.tangents:
            return self.for_tangents()._derivatives(arguments)
        if self.digit_bytes:
            require(arguments.rows * self.digit_bytes, "the result", "ask for fewer rows, wires or shots")
        if not self._with_errors:
            return self.finish(self.read(arguments, random), arguments, random)
        statistics = [partial(self._exact_values, number) for number in self._with_errors]
        readings, errors = self._executable("none", arguments).run_with_errors(arguments, random, statistics)
        readings = self._with_offsets(readings, arguments)
        finished = self.finish(
            self.conditioning.readings([readings]) if self.conditioning else readings, arguments, random
        )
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
        # The user's passes run before the change of basis is added. A `density` readout tells them that more
        # than the probabilities must be kept. The new engine takes its readouts from `samples` alone.
        (sampled,) = samples.readouts
        qubits = tuple(wire for wire in sampled.wires if not self.lowered.is_bit(wire))
        readouts = (sampled, Readout("density", qubits))
        module = apply_passes(replace(self.lowered, readouts=readouts), self.options.passes)
        rotated = self._experiment.with_change_of_basis(module)
        return type(self)(rotated, (samples,), replace(self.options, passes=()), self.start)

    # Derivatives

    def _numbers_of_states(self) -> list[int]:
        return [number for number, readout in enumerate(self.module.readouts) if readout.kind == "state"]

    def _jet(self, arguments: Arguments) -> list[Readings]:
        """The readings along each subset of the tangents, as `_support.jets` orders them."""
        return [
            self.read(arguments.along(each), _for_unused_shots(self))
            for each in range(1 << len(arguments.tangents))
        ]

    def _derivatives(self, arguments: Arguments) -> list[Array]:
        jet = [self.read(arguments, None)] if self._is_linear else self._jet(arguments)
        with np.errstate(all="ignore"):
            derivatives = [result.derivative(_of_readouts(jet, numbers)) for result, numbers in self._parts]
        if not all(map(all_finite, derivatives)):
            raise InvalidValueError("a derivative overflows this dtype; scale the tangent down")
        weights = self._null_weights(jet[0], len(arguments.tangents))
        for weight, (_, numbers), derivative in zip(weights, self._parts, derivatives, strict=True):
            if weight:
                change, size = weight.derivative(_of_readouts(jet, numbers)), _size_of_tangents(arguments)
                check_null_weight(change, derivative, size, self.options.real_bytes, "this derivative")
        return derivatives

    def backward(
        self, arguments: Arguments, cotangents: Sequence[Array], names: Collection[str]
    ) -> tuple[Readings, Gradient]:
        """At least the scalar readings, and the gradient by each of the names.

        With tangents, it is the gradient of the results' derivative along them, and there are no readings.
        """
        if arguments.tangents:
            return [], self.for_tangents()._gradient_of_derivative(arguments, cotangents, names)
        if self.conditioning:
            readings = self.read(arguments, np.random.default_rng(0))
            return readings, self._gradient_of_derivative(arguments, cotangents, names)
        executable = self._executable(derivative_by(names), arguments)
        if self._is_linear:
            seeds = self._seeds(cotangents, None)
            scalars, gradient = executable.vjp(arguments, seeds)
            return self._with_offsets(scalars, arguments), self._chosen(gradient, names, arguments, seeds)
        readings, pull = executable.linearize(arguments, np.random.default_rng(0))
        readings = self._with_offsets(readings, arguments)
        return readings, self._pull_back(pull, arguments, cotangents, readings, names)

    def value_and_grad(self, arguments: Arguments, names: Collection[str]) -> tuple[Array, Gradient]:
        """For a single scalar output, whose value the backward pass finds on its way."""
        readings, gradient = self.backward(arguments, [_ONE], names)
        return self.results[0].exact_values(readings), gradient

    def linearize(
        self, arguments: Arguments, names: Collection[str], random: Random
    ) -> tuple[list[Any], Pullback]:
        arguments = arguments.copied()
        if self.conditioning:
            return self.forward(arguments, random), partial(
                self._gradient_of_derivative, arguments, names=names
            )
        readings, pull = self._executable(derivative_by(names), arguments).linearize(arguments, random)
        readings = self._with_offsets(readings, arguments)
        needed = None if self._is_linear else readings
        pullback = partial(self._pull_back, pull, arguments, readings=needed, names=names)
        return self.finish(readings, arguments, random), pullback

    def _pull_back(
        self,
        pull: method.Pullback,
        arguments: Arguments,
        cotangents: Sequence[Array],
        readings: Readings | None,
        names: Collection[str],
    ) -> Gradient:
        seeds = self._seeds(cotangents, readings)
        gradient = self._chosen(pull(seeds)[1], names, arguments, seeds)
        if readings:
            self._check_entropies(gradient, arguments, cotangents, [readings])
        return gradient

    def _seeds(self, cotangents: Sequence[Array], readings: Readings | None) -> Seeds:
        if len(self.results) == 1:  # this shows in a call on a few qubits
            return self.results[0].seeds(cotangents[0], readings or [])
        seeds: list[Array | None] = [None] * len(self.module.readouts)
        for (result, numbers), cotangent in zip(self._parts, cotangents, strict=True):
            own = [readings[number] for number in numbers] if readings else []
            for number, seed in zip(numbers, result.seeds(cotangent, own), strict=True):
                seeds[number] = seed
        return seeds

    def _gradient_of_derivative(
        self, arguments: Arguments, cotangents: Sequence[Array], names: Collection[str]
    ) -> Gradient:
        if self._is_linear:
            return self._vjp(arguments, self._seeds(cotangents, None), names)
        jet = self._jet(arguments)
        gradient = self._vjp_of_jet(arguments, self._seed_jet(self.results, cotangents, jet), names)
        self._check_entropies(gradient, arguments, cotangents, jet)
        return gradient

    def _seed_jet(
        self, results: Sequence[Result], cotangents: Sequence[Array], jet: list[Readings]
    ) -> list[Seeds]:
        seeds: list[list[Array | None]] = [[None] * len(self.module.readouts) for _ in jet]
        for result, (_, numbers), cotangent in zip(results, self._parts, cotangents, strict=True):
            for item, own in zip(seeds, result.seed_jet(cotangent, _of_readouts(jet, numbers)), strict=True):
                for number, seed in zip(numbers, own, strict=True):
                    item[number] = seed
        return list(seeds)

    def _vjp_of_jet(self, arguments: Arguments, seed_jet: list[Seeds], names: Collection[str]) -> Gradient:
        """By the product rule, each tangent falls either on the seeds or on the readings."""
        every = len(seed_jet) - 1
        parts = [
            self._vjp(arguments.along(every ^ on_seeds), seeds, names)
            for on_seeds, seeds in enumerate(seed_jet)
        ]
        return {name: np.sum([part[name] for part in parts], axis=0) for name in names}

    def _vjp(self, arguments: Arguments, seeds: Seeds, names: Collection[str]) -> Gradient:
        """The gradient of the readings' derivative along the tangents."""
        if not self.conditioning:
            return self._vjp_raw(arguments, seeds, names)
        seed_jet = self.conditioning.seeds(self._raw_jet(arguments, _for_unused_shots(self)), seeds)
        parts = [self._vjp_raw(arguments.along(subset), own, names) for subset, own in enumerate(seed_jet)]
        return {name: np.sum([part[name] for part in parts], axis=0) for name in names}

    def _vjp_raw(self, arguments: Arguments, seeds: Seeds, names: Collection[str]) -> Gradient:
        seeds, levels = list(seeds), 1 << len(arguments.tangents)
        for number in self._numbers_of_states():
            seed = seeds[number]
            assert seed is not None
            padded = np.zeros((len(seed), seed.shape[1] * levels), self.options.dtype)
            padded[:, levels - 1 :: levels] = seed
            seeds[number] = padded
        executable = self._executable(derivative_by(names), arguments)
        _, gradient = executable.vjp(arguments.with_start_derivatives(), seeds)
        if INITIAL_STATE in gradient:
            by_start = gradient[INITIAL_STATE][..., ::levels]  # the start itself has the tangent wires at 0
            is_shared = by_start.ndim > arguments.arrays[INITIAL_STATE].ndim  # only its tangents are a batch
            gradient[INITIAL_STATE] = by_start.sum(axis=0) if is_shared else by_start.copy()
        return self._chosen(gradient, names, arguments, seeds)

    def _null_weights(self, readings: Readings, order: int) -> list[Result | None]:
        """For each result, the one that shows where its derivatives of this order are infinite, if needed."""
        if order == 1 and not (self.mixed_by or self.start == "density"):  # a pure state's slopes are finite
            return [None] * len(self._parts)
        return [result.null_weight([readings[each] for each in numbers]) for result, numbers in self._parts]

    def _check_entropies(
        self, gradient: Gradient, arguments: Arguments, cotangents: Sequence[Array], jet: list[Readings]
    ) -> None:
        """Take the same gradient of the null weights alone. The other results get a cotangent of zero."""
        weights = self._null_weights(jet[0], len(arguments.tangents) + 1)
        if not any(weights):
            return
        results = [weight or result for weight, result in zip(weights, self.results, strict=True)]
        cotangents = [each if weight else 0 * each for weight, each in zip(weights, cotangents, strict=True)]
        changes = self._vjp_of_jet(arguments, self._seed_jet(results, cotangents, jet), list(gradient))
        size = _largest(cotangents) * _size_of_tangents(arguments)
        for name, change in changes.items():
            check_null_weight(
                change, gradient[name], size, self.options.real_bytes, f"the derivative by {name!r}"
            )

    def _chosen(
        self, gradient: Gradient, names: Collection[str], arguments: Arguments, seeds: Seeds
    ) -> Gradient:
        if self.offsets:
            self.offsets.add_to_gradient(gradient, arguments, seeds)
        return {name: check_gradient(name, gradient[name]) for name in names}


def _for_unused_shots(engine: Engine) -> Random:
    return np.random.default_rng(0) if engine.draws else None


def _of_readouts(jet: Sequence[Readings], numbers: Sequence[int]) -> list[Readings]:
    return [[readings[number] for number in numbers] for readings in jet]


def _largest(arrays: Iterable[Array]) -> float:
    return max((float(np.abs(array).max(initial=0)) for array in arrays), default=0.0)


def _size_of_tangents(arguments: Arguments) -> float:
    return math.prod(_largest(tangent.arrays.values()) for tangent in arguments.tangents)


def derivative_by(names: Collection[str]) -> Derivative:
    return "by start" if INITIAL_STATE in names else "by parameters"


def check_gradient(name: str, gradient: Array) -> Array:
    if not all_finite(gradient):
        raise NotFiniteError(
            f"the gradient by {name!r} is not finite at these values: {INFINITE_SLOPES}; or else a "
            "coefficient overflows this dtype"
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

"""An engine on many ranks. It spreads a state over them or, for a batch of small ones, deals out the rows."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from qcompile._support.arrays import Array
from qcompile._support.memory import ADVICE, require
from qcompile._support.validation import INITIAL_STATE
from qcompile.backends.common.readings import Readings, Shots
from qcompile.backends.mpi.cluster import digest
from qcompile.ir.module import Module
from qcompile.ir.printer import to_text
from qcompile.ir.request import Derivative, Start
from qcompile.methods.arguments import Arguments
from qcompile.methods.method import Gradient, Random
from qcompile.methods.options import Options
from qcompile.programs.collective.checks import check_contents
from qcompile.programs.collective.sizing import memory_per_rank
from qcompile.programs.engine import Activity, Engine, Pullback, check_gradient, derivative_by
from qcompile.programs.results.exact import Result

_SMALL_STATE_BYTES = 16 << 20


class ClusterEngine(Engine):
    """A state, as a start, a result or a cotangent, is whole or this rank's slice: its length tells which."""

    def __init__(
        self,
        lowered: Module,
        results: Sequence[Result],
        options: Options,
        start: Start = "zero",
        activity: Activity | None = None,
    ) -> None:
        super().__init__(lowered, results, options, start, activity)
        check_contents("compile", self)
        assert options.cluster is not None
        self.cluster = options.cluster
        alone = replace(options, threads=options.threads or self.cluster.threads, ranks=1, cluster=None)
        self._alone = Engine(lowered, results, alone, start)
        described = [replace(result, readouts=()) for result in results]
        self.fingerprint = digest(
            to_text(self.module), described, options.real_bytes, sorted(options.disabled)
        )

    def read(self, arguments: Arguments, random: Random) -> Readings:
        with self.cluster.together():
            if self._spreads(arguments, "none"):
                readings = super().read(
                    self._with_start(arguments, self.amplitudes // self.cluster.size), random
                )
            else:
                readings = self._read_by_rows(self._with_start(arguments, self.amplitudes), random)
            for result, numbers in self._parts:
                if result.name == "state":
                    readings[numbers[0]] = self._resized(readings[numbers[0]], result.shape[0])
            return readings

    def backward(
        self, arguments: Arguments, cotangents: Sequence[Array], names: Collection[str]
    ) -> tuple[Readings, Gradient]:
        with self.cluster.together():
            start = arguments.arrays.get(INITIAL_STATE)
            spreads = self._spreads(arguments, derivative_by(names))
            self.cluster.agree("the cotangent", *map(self._shared_part, cotangents, self._are_states()))
            length = self.amplitudes // (self.cluster.size if spreads else 1)
            cotangents = [
                self._resized(each, length) if is_state else each
                for each, is_state in zip(cotangents, self._are_states(), strict=True)
            ]
            run = super().backward if spreads else self._backward_by_rows
            scalars, gradient = run(self._with_start(arguments, length), cotangents, names)
            if start is not None and INITIAL_STATE in names:
                gradient[INITIAL_STATE] = self._resized(gradient[INITIAL_STATE], start.shape[-1])
            return scalars, gradient

    def linearize(
        self, arguments: Arguments, names: Collection[str], random: Random
    ) -> tuple[list[Any], Pullback]:
        """The pullback runs forward again, since memory is what these states are short of."""
        kept = arguments.copied()
        return self.forward(kept, random), lambda cotangents: self.backward(kept, cotangents, names)[1]

    def _spreads(self, arguments: Arguments, derivative: Derivative) -> bool:
        """Choose between spreading the state and dealing out the rows, and check that all ranks agree."""
        (part,), cluster = self.variant(derivative, arguments.tangent_names).executable.parts, self.cluster
        is_small = part.whole_state_bytes <= _SMALL_STATE_BYTES
        spreads = part.ranks > 1 and not (is_small and arguments.rows >= cluster.size)
        if spreads:  # every rank checks the free memory before any takes some
            part.executor  # noqa: B018
            size = memory_per_rank(part, self.results, arguments.rows if derivative == "none" else 1)
            require(size, "on each rank, this call", ADVICE, cluster.neighbours)
        cluster.agree("the program that is called", self.fingerprint, derivative, arguments.tangent_names)
        named = [item for each in (arguments, *arguments.tangents) for item in each.arrays.items()]
        shared = (self._shared_part(array, name == INITIAL_STATE) for name, array in named)
        cluster.agree("the values", *shared)
        return spreads

    def _are_states(self) -> list[bool]:
        return [result.name == "state" for result in self.results]

    def _shared_part(self, array: Array, is_state: bool) -> object:
        """What the ranks must agree on. Their slices of a state differ, and share only a shape."""
        return array.shape if is_state and array.shape[-1] < self.amplitudes else array

    # Slices of states

    def _resized(self, states: Array, length: int) -> Array:
        """This rank's slices of whole states, or whole states from the ranks' slices."""
        given, rank = states.shape[-1], self.cluster.rank
        if given > length:
            return states[..., rank * length : (rank + 1) * length].copy()
        if given < length:
            return self._gathered(states, -1, slice(rank * given, (rank + 1) * given), length)
        return states

    def _with_start(self, arguments: Arguments, length: int) -> Arguments:
        if INITIAL_STATE not in arguments.arrays:
            return arguments
        tangents = tuple(self._with_start(each, length) for each in arguments.tangents)
        start = self._resized(arguments.arrays[INITIAL_STATE], length)
        return replace(arguments.with_array(INITIAL_STATE, start), tangents=tangents)

    def _gathered(self, part: Array, axis: int, place: slice, length: int) -> Array:
        shape = list(part.shape)
        shape[axis] = length
        size = int(np.prod(shape, dtype=object)) * part.itemsize
        require(size, "gathering this on every rank", ADVICE, self.cluster.neighbours)
        whole = np.zeros(shape, part.dtype)
        whole.swapaxes(0, axis)[place] = part.swapaxes(0, axis)
        return self.cluster.total(whole)

    # Rows

    def _own_rows(self, arguments: Arguments) -> slice:
        rows, rank, size = arguments.rows, self.cluster.rank, self.cluster.size
        return slice(rows * rank // size, rows * (rank + 1) // size)

    def _all_rows(self, own: Any, arguments: Arguments) -> Any:
        if isinstance(own, Shots):
            return own._replace(keys=self._all_rows(own.keys, arguments))
        return self._gathered(own, 0, self._own_rows(arguments), arguments.rows)

    def _read_by_rows(self, arguments: Arguments, random: Random) -> list[Any]:
        if random is not None:  # the ranks' rows get draws of their own, and the shared stream stays in step
            random = np.random.default_rng([int(random.integers(1 << 62)), self.cluster.rank])
        with self._alone.naming_rows(arguments):
            readings = self._alone.read(arguments.sliced(self._own_rows(arguments)), random)
        return [self._all_rows(reading, arguments) for reading in readings]

    def _backward_by_rows(
        self, arguments: Arguments, cotangents: Sequence[Array], names: Collection[str]
    ) -> tuple[Readings, Gradient]:
        rows = self._own_rows(arguments)
        own = [each[rows] if len(each) > 1 else each for each in cotangents]
        with self._alone.naming_rows(arguments):
            scalars, parts = self._alone.backward(arguments.sliced(rows), own, names)
        gradient = {}
        for name, part in parts.items():
            if name in arguments.batched:
                gradient[name] = self._all_rows(part, arguments)
            else:
                gradient[name] = check_gradient(name, self.cluster.total(part.copy()))
        return [None if each is None else self._all_rows(each, arguments) for each in scalars], gradient

"""Results that are read from the same shots, as the results of one experiment are."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from qcompile._support.arrays import Array
from qcompile._support.memory import require
from qcompile.backends.common.readings import Readings
from qcompile.ir.expression import entry
from qcompile.ir.masks import union, wires_of
from qcompile.ir.module import Module
from qcompile.ir.operations import Rotation, Term
from qcompile.methods.method import Random
from qcompile.programs.results.exact import Result
from qcompile.programs.results.shots import Samples, counts_by_key


class Basis(NamedTuple):
    """The masks of the qubits that are measured along X and along Y. The others are measured as they are."""

    x: int = 0
    y: int = 0


@dataclass(frozen=True, eq=False)
class Experiment:
    """The shared shots of a call. Each basis takes a run of the circuit, with shots of its own."""

    samples: Samples
    """Every wire that some output reads, for as many shots as any output asks."""
    bases: tuple[Basis, ...]
    """The first is the computational basis, whose shots come from the call's own run."""

    @property
    def _rotated_wires(self) -> tuple[int, ...]:
        return wires_of(union(basis.x | basis.y for basis in self.bases))

    def with_change_of_basis(self, module: Module) -> Module:
        """The module followed by RX and RY on each wire that needs them, by angles in a last parameter."""
        name, wires = module.unused_name("basis"), self._rotated_wires
        rotations = []
        for number, wire in enumerate(wires):
            rotations.append(Rotation(1 << wire, (Term(entry(name, 2 * number), 0),)))
            rotations.append(Rotation(1 << wire, (Term(entry(name, 2 * number + 1), 1 << wire),)))
        parameters = (*module.parameters, (name, (len(wires), 2)))
        return replace(module, parameters=parameters, body=(*module.body, *rotations))

    def finish(
        self,
        results: Sequence[tuple[Result, Readings]],
        draw_rotated: Callable[[Array], Array],
        random: Random,
    ) -> list[Any]:
        """Finish all of a call's results. `draw_rotated` gives the shots after a change of basis."""
        sharing = {number: each for number, (each, _) in enumerate(results) if isinstance(each, SharesShots)}
        findings: dict[int, list[Any]] = {number: [] for number in sharing}
        for index, basis in enumerate(self.bases):
            if index == 0:
                _, readings = results[min(sharing)]  # any of them has the shots as its first readout
                digits = self.samples.finish(readings[:1], random)
            else:  # RX(π/2) turns Y into Z, and RY(-π/2) turns X into Z
                turns = [(basis.y >> wire & 1, -(basis.x >> wire & 1)) for wire in self._rotated_wires]
                digits = draw_rotated(np.pi / 2 * np.array(turns))
            for number, result in sharing.items():
                findings[number].append(result.read(index, digits, results[number][1]))
        return [
            sharing[number].combine(findings[number])
            if number in sharing
            else result.finish(readings, random)
            for number, (result, readings) in enumerate(results)
        ]


@dataclass(frozen=True, eq=False, kw_only=True)
class SharesShots(Result):
    """It takes the first `shots` of an experiment. Its first readout is that of the experiment's samples."""

    experiment: Experiment
    shots: int

    exact = False

    @property
    def digit_bytes(self) -> int:
        return self.experiment.samples.digit_bytes

    def read(self, basis: int, digits: Array, readings: Readings) -> Any:
        """What it learns from the shots in one basis, which have the shape (rows, shots, columns)."""
        raise NotImplementedError

    def combine(self, findings: list[Any]) -> Any:
        """The result, from what it has found in each basis."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False, kw_only=True)
class SharedSamples(SharesShots, Samples):
    """Samples or counts."""

    columns: tuple[int, ...]
    """Where its wires stand among those of the experiment."""
    inverted: tuple[bool, ...]
    """For each, whether it reports the opposite of the qubit's level."""

    def read(self, basis: int, digits: Array, readings: Readings) -> Array | None:
        if basis != 0:
            return None
        require(8 * len(digits) * self.shots * len(self.columns))
        own: Array = np.take(digits[:, : self.shots], self.columns, axis=2)
        own ^= np.array(self.inverted)
        return own

    def combine(self, findings: list[Any]) -> Any:
        if self.name == "samples":
            return findings[0]
        return counts_by_key([np.unique(row, axis=0, return_counts=True) for row in findings[0]], self.levels)


class Word(NamedTuple):
    """A Pauli word, whose value in a shot is the parity of some columns."""

    columns: tuple[int, ...]
    term: int
    """Where its weight stands in the readout of the weights."""


@dataclass(frozen=True, eq=False, kw_only=True)
class GroupedEstimates(SharesShots):
    """Expectation values from shots that their terms share. The second readout gives each term's weight."""

    words: tuple[dict[int, list[Word]], ...]
    """For each basis, the words that are measured in it, by the number of their observable."""

    def seeds(self, cotangent: Array, readings: Readings) -> list[Array | None]:
        """Shots have no gradient, so this adds nothing to that of the exact outputs beside it."""
        return [None, np.zeros((1, self.readouts[1].size))]

    def read(self, basis: int, digits: Array, readings: Readings) -> Array:
        """This basis's share of each observable's mean, and of the variance of one shot."""
        weights, digits = readings[1], digits[:, : self.shots]
        moments = np.zeros((2, len(digits), math.prod(self.shape)))
        for observable, words in self.words[basis].items():
            values = np.zeros(digits.shape[:2])
            for columns, term in words:
                if columns:
                    values += weights[:, term, None] * (1 - 2 * (digits[..., columns].sum(axis=2) & 1))
                else:  # a constant is exact, and a large one would cost the variance its digits
                    moments[0, :, observable] += weights[:, term]
            moments[0, :, observable] += values.mean(axis=1)
            moments[1, :, observable] = values.var(axis=1)
        return moments

    def combine(self, findings: list[Any]) -> Any:
        total = np.sum(findings, axis=0)
        means, variances = total.reshape(*total.shape[:2], *self.shape)
        return (means, np.sqrt(variances / (self.shots - 1))) if self.with_error else means

"""Noise for a whole circuit: channels after chosen gates, and a readout error."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from qcompile._support.arrays import finite_array
from qcompile._support.errors import InvalidTypeError, InvalidValueError
from qcompile._support.validation import MATRIX_TOLERANCE, check_sequence, show
from qcompile.frontend.gates.channels import check_strength
from qcompile.frontend.gates.statements import Statement, mapped
from qcompile.frontend.gates.table import CHANNELS, GATES, QUDIT_GATES, Instruction
from qcompile.frontend.symbolic.arrays import scalar_of
from qcompile.ir.operations import Constant

_GATE_NAMES = frozenset({*GATES, *QUDIT_GATES, "unitary", "diagonal", "pauli_rotation"})
_Key = str | int
_Noise = tuple[str, Any]
_Build = Callable[[str, Any, tuple[int, ...]], list[Instruction]]
"""From a channel's name, argument and wires to its instructions, checked as the circuit's method does."""


class NoiseModel:
    """What `Circuit.with_noise` adds.

    `after` maps gates to noise: `{"cx": ("depolarize", 0.01), 1: [("bit_flip", p), ("phase_damp", 0.02)]}`.
    A key is a gate's name, a number of wires (controls included) for the gates that are not named, or a tuple
    of those. `depolarize` acts jointly on a gate's wires, as does `kraus` if its size fits; otherwise a
    channel acts on each wire.

    `readout` is a qubit's chance of being misread, the pair of those chances for 0 and for 1, or a matrix
    with the chance of reading level j as k at [j, k].
    """

    def __init__(
        self, *, after: Mapping[Any, _Noise | Sequence[_Noise]] | None = None, readout: Any = None
    ) -> None:
        if not isinstance(after, Mapping | None):
            raise InvalidTypeError(
                f"NoiseModel: after must be a dict such as {{'cx': ('depolarize', 0.01)}}, got {show(after)}"
            )
        self._after: dict[_Key, list[_Noise]] = {}
        self._rules: list[tuple[_Key, ...]] = []
        """The keys of each entry of `after`."""
        for keys, noises in (after or {}).items():
            self._rules.append(tuple(map(_check_key, keys if isinstance(keys, tuple) else (keys,))))
            for key in self._rules[-1]:
                self._after.setdefault(key, []).extend(_check_noises(noises))
        self._confusion = None if readout is None else _check_readout(readout)

    def __repr__(self) -> str:
        readout = None if self._confusion is None else self._confusion.array.real.tolist()
        return f"NoiseModel(after={show(self._after)}, readout={show(readout)})"

    def _confusion_for(self, dims: tuple[int, ...], earlier: Constant | None) -> Constant | None:
        if self._confusion is None:
            return earlier
        if earlier is not None:
            raise InvalidValueError("with_noise: the circuit has a readout error already; give it only one")
        if len(self._confusion.array) not in dims:
            raise InvalidValueError(
                f"with_noise: the readout error is for wires of dimension {len(self._confusion.array)}, and "
                f"the circuit has none; give a matrix of size {dims[0]}"
            )
        return self._confusion

    def _applied(self, steps: Sequence[Statement], dims: tuple[int, ...], build: _Build) -> list[Statement]:
        known: dict[tuple[str, tuple[int, ...]], list[Instruction]] = {}

        def follow(gate: Instruction) -> Iterator[Instruction]:
            yield gate
            key = self._name_of(gate), (*dict(gate.controls), *gate.wires)
            if gate.name in _GATE_NAMES and key[1]:
                if key not in known:
                    known[key] = list(self._channels(*key, dims, build))
                yield from (channel._replace(condition=gate.condition) for channel in known[key])

        noisy = mapped(steps, follow)
        self._report_unmatched({(name, len(wires)) for name, wires in known})
        return noisy

    def _name_of(self, gate: Instruction) -> str:
        """An `x` with one control is a `cx`, if there is a rule for that."""
        controlled = "c" * len(gate.controls) + gate.name
        return controlled if controlled in self._after else gate.name

    def _report_unmatched(self, gates: set[tuple[str, int]]) -> None:
        """`gates` has the name and the number of wires of each kind of gate in the circuit.

        An entangling gate without noise may stand for those that a rule names, as a Pauli rotation does for a
        ladder of CX gates, so that is an error. A device's rule for a gate that is simply not used is not.
        """
        present = {key for gate in gates for key in gate}
        spared = [
            f"{name} on {width} wires"
            for name, width in sorted(gates)
            if width > 1 and name not in self._after and width not in self._after
        ]
        for keys in self._rules:
            keys = tuple(key for key in keys if self._after[key])
            entangling = [key for key in keys if _is_entangling(key)]
            if spared and entangling and present.isdisjoint(entangling):
                raise InvalidValueError(
                    f"with_noise: the rule for {show(entangling)} matches no gate, and these would get no "
                    f"noise: {', '.join(spared)}. Gates are not decomposed, so give a rule for their name or "
                    "their number of wires; with [] as its noise, they get none"
                )
            if keys and present.isdisjoint(keys):
                warnings.warn(f"with_noise: the rule for {show(list(keys))} matches no gate", stacklevel=4)

    def _channels(
        self, gate: str, wires: tuple[int, ...], dims: tuple[int, ...], build: _Build
    ) -> Iterator[Instruction]:
        for name, argument in self._after.get(gate, self._after.get(len(wires), ())):
            levels = math.prod(dims[wire] for wire in wires)
            jointly = name == "depolarize" or (name == "kraus" and np.shape(argument[0]) == (levels, levels))
            for group in [wires] if jointly else [(wire,) for wire in wires]:
                try:
                    yield from build(name, argument, group)
                except InvalidValueError as error:
                    raise InvalidValueError(f"with_noise: after {gate} on {list(wires)}: {error}") from None


def _is_entangling(key: _Key) -> bool:
    if isinstance(key, int):
        return key > 1
    return GATES[key].wires > 1 if key in GATES else key == "csum"


def _check_key(key: object) -> _Key:
    if isinstance(key, str) and key in _GATE_NAMES:
        return key
    if isinstance(key, int | np.integer) and not isinstance(key, bool) and key > 0:
        return int(key)
    hint = "; for measurements, give readout" if key == "measure" else ""
    raise InvalidValueError(f"NoiseModel: {show(key)} is neither a gate's name nor a number of wires{hint}")


def _check_noises(noises: Any) -> Iterator[_Noise]:
    is_one = not isinstance(noises, list | tuple) or (len(noises) > 0 and isinstance(noises[0], str))
    for noise in [noises] if is_one else noises:
        if not (
            isinstance(noise, list | tuple)
            and len(noise) == 2
            and isinstance(noise[0], str)
            and noise[0] in CHANNELS
        ):
            raise InvalidValueError(
                f"NoiseModel: noise is a pair such as ('depolarize', 0.01), whose name is one of "
                f"{', '.join(CHANNELS)}; got {show(noise)}"
            )
        name, argument = noise
        user = f"NoiseModel: {name}"
        if name == "kraus":
            listed = check_sequence(user, "the operators", argument) or [[]]
            argument = [finite_array(user, operator, allow_complex=True).copy() for operator in listed]
        elif isinstance(strength := scalar_of(user, "the strength", argument)[0], float):
            check_strength(user, strength)
        yield name, argument


def _check_readout(readout: Any) -> Constant:
    matrix = finite_array("NoiseModel: readout", readout)
    if matrix.shape in ((), (2,)):
        zero, one = np.broadcast_to(matrix, 2)
        matrix = np.array([[1 - zero, zero], [one, 1 - one]])
    is_square = matrix.ndim == 2 and matrix.shape[0] == matrix.shape[1] > 1
    if not is_square or matrix.min() < 0 or np.abs(matrix.sum(axis=1) - 1).max() > MATRIX_TOLERANCE:
        raise InvalidValueError(
            "NoiseModel: readout must be a probability, a pair of them, or a square matrix of probabilities "
            f"whose rows sum to 1; got {show(readout)}"
        )
    return Constant(matrix / matrix.sum(axis=1, keepdims=True))

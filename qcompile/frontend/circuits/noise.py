"""Noise for a whole circuit: channels after chosen gates, and a readout error."""

import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from qcompile._support.arrays import finite_array
from qcompile._support.errors import InvalidTypeError, InvalidValueError
from qcompile._support.validation import MATRIX_TOLERANCE, check_sequence, show
from qcompile.frontend.circuits.base import CircuitBase
from qcompile.frontend.circuits.nonunitary import NonunitaryOperations
from qcompile.frontend.gates.channels import check_strength
from qcompile.frontend.gates.statements import Statement, instructions, mapped
from qcompile.frontend.gates.table import CHANNELS, GATES, QUDIT_GATES, Instruction, Wires
from qcompile.frontend.symbolic.arrays import as_symbolic, is_symbolic, scalar_of
from qcompile.ir.operations import Constant

_GATE_NAMES = frozenset({*GATES, *QUDIT_GATES, "unitary", "diagonal", "prepare", "pauli_rotation"})
_Key: TypeAlias = str | int
"""The name of a gate, or a number of wires."""
_Noise: TypeAlias = tuple[str, Any]
"""The name of a channel, and its strength or its Kraus operators."""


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
        self._rules: list[list[_Key]] = []
        """The keys of each entry of `after`."""
        for given, noises in (after or {}).items():
            keys = [_check_key(key) for key in (given if isinstance(given, tuple) else [given])]
            self._rules.append(keys)
            for key in keys:
                self._after.setdefault(key, []).extend(_check_noises(noises))
        self._confusion = None if readout is None else _check_readout(readout)

    def __repr__(self) -> str:
        readout = None if self._confusion is None else self._confusion.array.real.tolist()
        return f"NoiseModel(after={show(self._after)}, readout={show(readout)})"

    def _confusion_for(self, dims: tuple[int, ...], existing: Constant | None) -> Constant | None:
        """Return the readout error that a circuit of these dimensions has once this model is applied."""
        if self._confusion is None:
            return existing
        if existing is not None:
            raise InvalidValueError("with_noise: the circuit has a readout error already; give it only one")
        levels = len(self._confusion.array)
        if levels not in dims:
            raise InvalidValueError(
                f"with_noise: the readout error is for wires of dimension {levels}, and the circuit has "
                f"none; give a matrix of size {dims[0]}"
            )
        return self._confusion

    def _noisy_statements(self, circuit: CircuitBase) -> list[Statement]:
        """Return a circuit's statements, with channels after each gate and under that gate's condition."""
        channels: dict[tuple[str, Wires], list[Instruction]] = {}
        # The channels are added to this circuit first, so that its methods check them.
        scratch = NonunitaryOperations(dims=circuit.dims)
        scratch._recording.parameters = circuit._recording.parameters

        def with_channels(gate: Instruction) -> list[Instruction]:
            name, wires = self._name_of(gate), (*dict(gate.controls), *gate.wires)
            if gate.name not in _GATE_NAMES or not wires:
                return [gate]
            if (name, wires) not in channels:
                channels[name, wires] = self._channels_after(name, wires, scratch)
            return [gate, *(channel._replace(condition=gate.condition) for channel in channels[name, wires])]

        noisy = mapped(circuit._recording.statements, with_channels)
        self._report_unmatched_rules({(name, len(wires)) for name, wires in channels})
        return noisy

    def _name_of(self, gate: Instruction) -> str:
        """An `x` with one control counts as a `cx`, if there is a rule for `cx`."""
        controlled_name = "c" * len(gate.controls) + gate.name
        return controlled_name if controlled_name in self._after else gate.name

    def _channels_after(self, gate: str, wires: Wires, scratch: NonunitaryOperations) -> list[Instruction]:
        scratch._recording.statements = []
        levels = math.prod(scratch.dims[wire] for wire in wires)
        for name, argument in self._after.get(gate, self._after.get(len(wires), ())):
            is_joint = name == "depolarize" or (name == "kraus" and np.shape(argument[0]) == (levels, levels))
            groups = [wires] if is_joint else [(wire,) for wire in wires]
            try:
                for group in groups:
                    getattr(scratch, name)(argument, *group)
            except InvalidValueError as error:
                raise InvalidValueError(f"with_noise: after {gate} on {list(wires)}: {error}") from None
        return [channel for channel, _ in instructions(scratch._recording.statements)]

    def _report_unmatched_rules(self, gates: set[tuple[str, int]]) -> None:
        """`gates` has the name and the number of wires of each kind of gate in the circuit.

        A rule that matches no gate gets a warning, since a device's model may name gates that a circuit does
        not use. It is an error if the rule is for entangling gates while other entangling gates get no
        noise: the user probably expects a Pauli rotation, say, to get the noise of its ladder of CX gates.
        """
        present = {key for gate in gates for key in gate}
        noiseless = [
            f"{name} on {width} wires"
            for name, width in sorted(gates)
            if width > 1 and name not in self._after and width not in self._after
        ]
        for rule in self._rules:
            keys = [key for key in rule if self._after[key]]
            entangling = [key for key in keys if _is_entangling(key)]
            if noiseless and entangling and present.isdisjoint(entangling):
                raise InvalidValueError(
                    f"with_noise: the rule for {show(entangling)} matches no gate, and these would get no "
                    f"noise: {', '.join(noiseless)}. Gates are not decomposed, so give a rule for their name "
                    "or their number of wires; with [] as its noise, they get none"
                )
            if keys and present.isdisjoint(keys):
                warnings.warn(f"with_noise: the rule for {show(keys)} matches no gate", stacklevel=4)


def _is_entangling(key: _Key) -> bool:
    if isinstance(key, int):
        return key > 1
    return GATES[key].wires > 1 if key in GATES else key == "csum"


def _check_key(key: object) -> _Key:
    if isinstance(key, str) and key in _GATE_NAMES:
        return key
    if isinstance(key, int | np.integer) and not isinstance(key, bool) and key > 0:
        return int(key)
    hint = (
        "; for measurements, give readout"
        if key == "measure"
        else "; a gate has the name of its method, such as 'cx'"
    )
    raise InvalidValueError(f"NoiseModel: {show(key)} is neither a gate's name nor a number of wires{hint}")


def _check_noises(noises: Any) -> Iterator[_Noise]:
    """Check one (channel, argument) pair, or a list of pairs."""
    is_single = not isinstance(noises, list | tuple) or (len(noises) > 0 and isinstance(noises[0], str))
    for noise in [noises] if is_single else noises:
        match noise:
            case ["kraus", given]:
                user = "NoiseModel: kraus"
                operators = check_sequence(user, "the operators", given) or [[]]
                if is_symbolic(operators):
                    yield "kraus", [as_symbolic(each, user) for each in operators]
                else:
                    yield "kraus", [finite_array(user, each, allow_complex=True).copy() for each in operators]
            case [str(name), given] if name in CHANNELS:
                strength, _ = scalar_of(f"NoiseModel: {name}", "the strength", given)
                if isinstance(strength, float):
                    check_strength(f"NoiseModel: {name}", strength)
                yield name, given
            case _:
                raise InvalidValueError(
                    f"NoiseModel: noise is a pair such as ('depolarize', 0.01), whose name is one of "
                    f"{', '.join(CHANNELS)}; got {show(noise)}"
                )


def _check_readout(readout: Any) -> Constant:
    matrix = finite_array("NoiseModel: readout", readout)
    if matrix.shape in ((), (2,)):
        misread_zero, misread_one = np.broadcast_to(matrix, 2)
        matrix = np.array([[1 - misread_zero, misread_zero], [misread_one, 1 - misread_one]])
    is_square = matrix.ndim == 2 and matrix.shape[0] == matrix.shape[1] > 1
    if not is_square or matrix.min() < 0 or np.abs(matrix.sum(axis=1) - 1).max() > MATRIX_TOLERANCE:
        raise InvalidValueError(
            "NoiseModel: readout must be a probability, a pair of them, or a square matrix of probabilities "
            f"whose rows sum to 1; got {show(readout)}"
        )
    return Constant(matrix / matrix.sum(axis=1, keepdims=True))

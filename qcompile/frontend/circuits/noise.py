"""Noise for a whole circuit: channels around chosen gates, and a readout error."""

import math
import warnings
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from qcompile._support.arrays import finite_array
from qcompile._support.errors import InvalidTypeError, InvalidValueError
from qcompile._support.validation import MAX_WIRES, check_sequence, check_wires, show
from qcompile.frontend.circuits.base import CircuitBase
from qcompile.frontend.circuits.device_channels import DeviceChannels
from qcompile.frontend.circuits.readout import OTHERS, Confusion, check_readout, confusion_for
from qcompile.frontend.gates.channels import check_strength
from qcompile.frontend.gates.statements import Statement, instructions, mapped, moved
from qcompile.frontend.gates.table import CHANNELS, GATE_NAMES, GATES, Instruction, Wires
from qcompile.frontend.symbolic.arrays import as_symbolic, is_symbolic, scalar_of

RULE_NAMES = GATE_NAMES | {"measure", "reset"}
"""What a rule may name. A number of wires stands only for gates."""
_Gates: TypeAlias = str | int
"""The name of a gate, or a number of wires."""
_Noise: TypeAlias = tuple[Any, ...] | CircuitBase
"""The name of a channel and its arguments, or a circuit."""


class _Key(NamedTuple):
    gates: _Gates
    wires: Wires | None = None

    def __repr__(self) -> str:
        return repr(self.gates if self.wires is None else (self.gates, self.wires))


class NoiseModel:
    """What `Circuit.with_noise` adds.

    `after` maps gates to noise: `{"cx": ("depolarize", 0.01), 1: [("bit_flip", p), ("phase_damp", 0.02)]}`.
    A key is a gate's name, a number of wires (controls included) for the gates that are not named, or a tuple
    of those. The tuple may end with the wires, as in `("cx", (0, 1))`, which overrides the rule for `"cx"`.
    `depolarize` acts jointly on a gate's wires, as do `kraus` and `pauli_channel` if their size fits;
    otherwise a channel acts on each wire. A circuit serves as noise too. `before` is like `after`, and may
    name `"measure"`.

    `readout` is a qubit's chance of being misread, the pair of those chances for 0 and for 1, or a matrix
    with the chance of reading level j as k at [j, k]. Or it is a dict of those by wire, with `"others"` for
    the rest.
    """

    def __init__(
        self,
        *,
        after: Mapping[Any, Any] | None = None,
        readout: Any = None,
        before: Mapping[Any, Any] | None = None,
    ) -> None:
        self._before, self._after = _Rules("before", before), _Rules("after", after)
        self._readout = check_readout(readout)
        self._names_in_source: frozenset[str] | None = None
        """For a converted model, what the other library's rules name. They need not all match a gate."""

    def __repr__(self) -> str:
        matrices = {wire: matrix.array.real.tolist() for wire, matrix in self._readout.items()}
        readout = matrices if matrices.keys() - {OTHERS} else matrices.get(OTHERS)
        before = f", before={show(self._before.noises)}" if self._before.noises else ""
        return f"NoiseModel(after={show(self._after.noises)}, readout={show(readout)}{before})"

    def _confusion_for(self, dims: tuple[int, ...], existing: Confusion) -> Confusion:
        """Return the readout error that a circuit of these dimensions has once this model is applied."""
        if not self._readout:
            return existing
        if existing is not None:
            raise InvalidValueError("with_noise: the circuit has a readout error already; give it only one")
        return confusion_for(self._readout, dims)

    def _source_after(self, source: Any) -> Any:
        """What a converted circuit remembers of the other library's circuit, once this model is applied."""
        return source

    def _noisy_statements(self, circuit: CircuitBase) -> list[Statement]:
        """Return a circuit's statements, with channels around each gate and under that gate's condition."""
        if lost := sorted(circuit._names_changed.intersection(self._names_in_source or ())):
            raise InvalidValueError(
                f"with_noise: the model has rules for {show(lost)}, but the circuit was converted from "
                "Qiskit, and some instructions have lost or gained those names; convert the two together, by "
                "qx.from_qiskit(circuit, noise_model=aer_model)"
            )
        channels: dict[tuple[tuple[str, ...], Wires], list[list[Instruction]]] = {}
        # The channels are added to this circuit first, so that its methods check them.
        scratch = DeviceChannels(dims=circuit.dims)
        scratch._recording.parameters = circuit._recording.parameters

        def with_channels(gate: Instruction) -> list[Instruction]:
            wires = gate.all_wires
            name = "measure" if gate.name == "postselect" else gate.name
            if name not in RULE_NAMES or not wires:
                return [gate]
            # An `x` with one control counts as a `cx`, if there is a rule for `cx`.
            names = "c" * len(gate.controls) + name, name
            if (names, wires) not in channels:
                sides = self._before, self._after
                channels[names, wires] = [rules.channels(names, wires, scratch) for rules in sides]
            before, after = (
                [channel._replace(condition=gate.condition) for channel in side]
                for side in channels[names, wires]
            )
            return [*before, gate, *after]

        noisy = mapped(circuit._recording.statements, with_channels)
        for rules in (self._before, self._after):
            rules.report_unmatched(list(channels), warn=self._names_in_source is None)
            if self._names_in_source is None:
                rules.report_reordered(list(channels))
        return noisy


class _Rules:
    """The noise on one side of the gates. `side` is "before" or "after"."""

    def __init__(self, side: str, given: Mapping[Any, Any] | None) -> None:
        if not isinstance(given, Mapping | None):
            raise InvalidTypeError(
                f"NoiseModel: {side} must be a dict such as {{'cx': ('depolarize', 0.01)}}, got {show(given)}"
            )
        self._side = side
        self.noises: dict[_Key, list[_Noise]] = {}
        self._entries: list[list[_Key]] = []
        """The keys of each entry of the dict."""
        for written, noises in (given or {}).items():
            self._entries.append(_check_keys(written, side))
            for key in self._entries[-1]:
                self.noises.setdefault(key, []).extend(_check_noises(noises))

    def _key_for(self, names: tuple[str, ...], wires: Wires) -> _Key | None:
        """The most specific rule: a name goes before a number of wires, and then given wires before any."""
        kinds: tuple[_Gates, ...] = (*names, len(wires)) if names[-1] in GATE_NAMES else names
        candidates = (_Key(gates, place) for gates in kinds for place in (wires, None))
        return next((key for key in candidates if key in self.noises), None)

    def channels(self, names: tuple[str, ...], wires: Wires, scratch: DeviceChannels) -> list[Instruction]:
        key = self._key_for(names, wires)
        if key is None:
            return []
        scratch._recording.statements = []
        try:
            for noise in self.noises[key]:
                _add_noise(scratch, noise, wires)
        except InvalidValueError as error:
            gate = key.gates if isinstance(key.gates, str) else names[-1]
            raise InvalidValueError(f"with_noise: {self._side} {gate} on {list(wires)}: {error}") from None
        return [channel for channel, _ in instructions(scratch._recording.statements)]

    def report_unmatched(self, gates: list[tuple[tuple[str, ...], Wires]], *, warn: bool) -> None:
        """`gates` has the names and the wires of the circuit's gates.

        A rule that matches no gate gets a warning, since a device's model may name gates that a circuit does
        not use. It is an error if the rule is for entangling gates while other entangling gates get no
        noise: the user probably expects a Pauli rotation, say, to get the noise of its ladder of CX gates.
        """
        present = {kind for names, wires in gates for kind in (*names, len(wires))}
        noiseless = {
            f"{names[-1]} on {len(wires)} wires"
            for names, wires in gates
            if len(wires) > 1 and self._key_for(names, wires) is None
        }
        unmatched: dict[str, None] = {}
        # A converted model lists all of a device's gates, so its rules are judged together.
        for entry in self._entries if warn else [list(self.noises)]:
            kinds = list(dict.fromkeys(key.gates for key in entry if self.noises[key]))
            entangling = [kind for kind in kinds if _is_entangling(kind)]
            if noiseless and entangling and present.isdisjoint(entangling):
                raise InvalidValueError(
                    f"with_noise: the rule for {show(entangling)} matches no gate, and these would get no "
                    f"noise: {', '.join(sorted(noiseless))}. Give a rule for their name or their number of "
                    "wires, with [] as its noise if they are to get none, or call circuit.decompose(basis)"
                )
            if warn and kinds and present.isdisjoint(kinds):
                unmatched[show(kinds)] = None
        for text in unmatched:
            warnings.warn(f"with_noise: the rule for {text} matches no gate", stacklevel=4)

    def report_reordered(self, gates: list[tuple[tuple[str, ...], Wires]]) -> None:
        """Warn of a gate that gets no noise only because a rule has its wires in another order."""
        in_any_order = {(key.gates, frozenset(key.wires)): key for key in self.noises if key.wires}
        for names, wires in gates:
            kinds: tuple[_Gates, ...] = (*names, len(wires))
            keys = (in_any_order.get((kind, frozenset(wires))) for kind in kinds)
            if (key := next(filter(None, keys), None)) and self._key_for(names, wires) is None:
                warnings.warn(
                    f"with_noise: {names[0]} on {list(wires)} gets no noise, since the rule {key!r} has the "
                    "wires in another order; give each order a rule, with [] if it is to get none",
                    stacklevel=4,
                )
                return


def _add_noise(scratch: DeviceChannels, noise: _Noise, wires: Wires) -> None:
    dims = tuple(scratch.dims[wire] for wire in wires)
    if isinstance(noise, CircuitBase):
        if noise.dims != dims[: noise.num_wires]:
            raise InvalidValueError(
                f"the noise is a circuit of the dimensions {noise.dims}, which does not fit wires of {dims}"
            )
        scratch._recording.extend("with_noise", moved(noise._recording.statements, wires, {}, 0, 0))
        return
    name, first, *others = noise
    if name == "kraus":
        is_joint = np.shape(first[0]) == (math.prod(dims),) * 2
    elif name == "pauli_channel":
        is_joint = isinstance(first, Mapping) and any(len(word) > 1 for word in map(str, first))
    else:
        is_joint = name == "depolarize"
    options = {"excited": others.pop()} if len(others) == 3 else {}  # thermal_relax takes it by name
    for group in [wires] if is_joint else [(wire,) for wire in wires]:
        getattr(scratch, name)(first, *others, *group, **options)


def _is_entangling(gates: _Gates) -> bool:
    if isinstance(gates, int):
        return gates > 1
    return GATES[gates].wires > 1 if gates in GATES else gates == "csum"


def _width(gates: _Gates) -> int:
    """The fewest wires that the gates act on."""
    if isinstance(gates, int):
        return gates
    return GATES[gates].wires if gates in GATES else 1


def _check_keys(written: object, side: str) -> list[_Key]:
    parts: list[Any] = list(written) if isinstance(written, tuple) else [written]
    wires = None
    if len(parts) > 1 and isinstance(parts[-1], tuple):
        wires = check_wires("NoiseModel", parts.pop(), MAX_WIRES)
    keys = [_Key(_check_gates(part, side), wires) for part in parts]
    if wires is None and len(parts) > 1 and isinstance(parts[0], str):
        numbers = tuple(gates for gates, _ in keys[1:] if isinstance(gates, int))
        if len(numbers) == len(parts) - 1 == _width(parts[0]):
            warnings.warn(
                f"NoiseModel: the rule {show(written)} is for {parts[0]} and for every gate with such a "
                f"number of wires; for {parts[0]} on those wires, write {show((parts[0], numbers))}",
                stacklevel=4,
            )
    for gates, _ in keys:
        width = _width(gates)
        # A named gate may have further controls.
        if wires is not None and (len(wires) != width if isinstance(gates, int) else len(wires) < width):
            raise InvalidValueError(f"NoiseModel: the rule {show(written)} needs {width} wires")
    return keys


def _check_gates(key: object, side: str) -> _Gates:
    is_after_measuring = side == "after" and isinstance(key, str) and key == "measure"
    if isinstance(key, str) and key in RULE_NAMES and not is_after_measuring:
        return key
    if isinstance(key, int | np.integer) and not isinstance(key, bool) and key > 0:
        return int(key)
    hint = "a gate has the name of its method, such as 'cx', and its wires are a tuple: ('cx', (0, 1))"
    if is_after_measuring:
        hint = "for measurements, give readout, or a rule in before"
    raise InvalidValueError(f"NoiseModel: {show(key)} is neither a gate's name nor a number of wires; {hint}")


def _check_noises(noises: Any) -> Iterator[_Noise]:
    """Check one noise, or a list of them."""
    is_single = not isinstance(noises, list | tuple) or (len(noises) > 0 and isinstance(noises[0], str))
    for noise in [noises] if is_single else noises:
        match noise:
            case CircuitBase():
                yield _check_circuit(noise)
            case ["kraus", given]:
                user = "NoiseModel: kraus"
                operators = check_sequence(user, "the operators", given) or [[]]
                if is_symbolic(operators):
                    yield "kraus", [as_symbolic(each, user) for each in operators]
                else:
                    yield "kraus", [finite_array(user, each, allow_complex=True).copy() for each in operators]
            case ["pauli_channel", Mapping() as given]:
                yield "pauli_channel", dict(given)
            case ["pauli_channel", given]:
                yield "pauli_channel", list(check_sequence("NoiseModel: pauli_channel", "the chances", given))
            case ["thermal_relax", *arguments] if len(arguments) in (3, 4):
                yield "thermal_relax", *arguments
            case [str(name), given] if name in CHANNELS and name != "thermal_relax":
                strength, _ = scalar_of(f"NoiseModel: {name}", "the strength", given)
                if isinstance(strength, float):
                    check_strength(f"NoiseModel: {name}", strength)
                yield name, given
            case _:
                raise InvalidValueError(
                    f"NoiseModel: noise is a pair such as ('depolarize', 0.01), whose name is one of "
                    f"{', '.join(CHANNELS)}, or ('thermal_relax', t1, t2, time); got {show(noise)}"
                )


def _check_circuit(noise: CircuitBase) -> CircuitBase:
    """Return a copy of a circuit that serves as noise."""
    copy = CircuitBase(dims=noise.dims)
    copy._recording = recording = noise._recording.copy("NoiseModel")
    allowed = GATE_NAMES.union(CHANNELS, ["reset"]) - {"prepare"}
    is_plain = all(isinstance(each, Instruction) and each.name in allowed for each in recording.statements)
    if not is_plain or recording.parameters or noise._confusion is not None:
        raise InvalidValueError(
            "NoiseModel: a circuit that serves as noise may hold only gates, channels and resets, with no "
            "loops, parameters or readout error"
        )
    return copy

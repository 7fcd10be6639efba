"""The `Circuit` class: its parameters and loops, and what can be done with a circuit as a whole.

The methods that add one gate, channel or measurement come from its base classes.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self, TypeAlias, overload

import numpy as np
from numpy.typing import ArrayLike

from qcompile._support.errors import InvalidTypeError, InvalidValueError
from qcompile._support.validation import check_integer, check_name, check_sequence, show, unwrapped
from qcompile.frontend.circuits.base import ControlWires
from qcompile.frontend.circuits.blocks import LoopBlock, check_iterations, check_scanned
from qcompile.frontend.circuits.composition import check_renaming, joined_parameters, places_of
from qcompile.frontend.circuits.depth import depth_of
from qcompile.frontend.circuits.device_channels import DeviceChannels
from qcompile.frontend.circuits.fermionic_gates import FermionicGates
from qcompile.frontend.circuits.general_gates import GeneralGates
from qcompile.frontend.circuits.labels import appended_labels
from qcompile.frontend.circuits.named_gates import NamedGates
from qcompile.frontend.circuits.noise import NoiseModel
from qcompile.frontend.circuits.outputs import Output
from qcompile.frontend.circuits.placement import check_prepared_wires, check_snapshot_place
from qcompile.frontend.circuits.snapshots import SnapshotMover, checked_output
from qcompile.frontend.circuits.views import View, Viewer
from qcompile.frontend.drawing.figures import plot_sketch
from qcompile.frontend.drawing.sketch import sketch_circuit
from qcompile.frontend.drawing.text import as_html, as_text
from qcompile.frontend.gates.statements import controlled, instructions, inverted, mapped, moved
from qcompile.frontend.gates.table import CHANNELS, Instruction, NamedOutput
from qcompile.frontend.symbolic.arrays import Angle, Symbolic, parameter
from qcompile.frontend.symbolic.scopes import Declaration
from qcompile.ir.expression import pack, unpack

_Rows: TypeAlias = Symbolic | ArrayLike | Sequence[Angle]

_NOT_UNITARY = {
    "measure": "is measured",
    "reset": "is reset",
    "prepare": "is prepared",
    "postselect": "is measured",
} | dict.fromkeys(CHANNELS, "has noise")
"""The instructions that are not gates, each with what an error says about its wire."""
_DTYPES: dict[str, type] = {"f": float, "c": complex, "i": int, "u": int}
"""The type of a parameter's entries, by NumPy's letter for a kind of number."""


class Circuit(NamedGates, GeneralGates, FermionicGates, DeviceChannels):
    """Gates on `num_wires` qubits, or on wires of the dimensions `dims`. Wire 0 is the most significant.

    A gate takes its angles, then its wires, and returns the circuit. `controls` is a list of qubits that
    must be 1, or `{wire: level}`. A gate that is refused leaves the circuit unchanged.
    """

    # Parameters and loops

    @property
    def parameters(self) -> dict[str, tuple[int, ...]]:
        """The shape of each parameter, in order of declaration."""
        return {name: declared.shape for name, declared in self._recording.parameters.items()}

    def parameter(self, name: str, shape: int | Iterable[int] = (), dtype: type = float) -> Symbolic:
        """Declare an array of values that is given when the compiled program is called.

        `dtype` is float, complex or int. Integers are from 0 up, and have no derivative.
        """
        name = check_name("parameter", name)
        user = f"parameter {name!r}"
        if name in self._recording.parameters:
            raise InvalidValueError(f"{user} is already declared; reuse the array that was returned then")
        axes = check_sequence(user, "the shape", shape) if isinstance(unwrapped(shape), Iterable) else [shape]
        lengths = tuple(check_integer(user, "the length of an axis", length) for length in axes)
        if any(length < 0 for length in lengths):
            raise InvalidValueError(f"{user}: lengths must not be negative, got the shape {show(lengths)}")
        self._recording.check_entered(user)
        declared = Declaration(lengths, _check_dtype(user, dtype))
        array = parameter(name, *declared)
        self._recording.parameters[name] = declared
        return array

    @overload
    def scan(self, array: _Rows, /) -> LoopBlock[Symbolic]: ...
    @overload
    def scan(self, first: _Rows, second: _Rows, /, *others: _Rows) -> LoopBlock[tuple[Symbolic, ...]]: ...
    def scan(self, *arrays: _Rows) -> LoopBlock[Any]:
        """A loop over the first axis of symbolic or constant arrays: `with circuit.scan(theta) as row:`.

        The body is recorded and compiled once. Several arrays give a tuple of rows.
        """
        scanned = check_scanned(arrays)
        return LoopBlock(self._recording, "scan", len(scanned[0]), scanned)

    def repeat(self, count: int | Symbolic) -> LoopBlock[None]:
        """A loop that runs its body `count` times: `with circuit.repeat(count):`.

        The count may be an integer parameter, so that each call gives it and nothing is compiled again.
        """
        if not isinstance(count, Symbolic):
            count = check_iterations("repeat", "the count", count, least=0)
        return LoopBlock(self._recording, "repeat", count)

    def snapshot(self, name: str, output: Output) -> Self:
        """Take an exact output at this point. The output `qx.snapshot(name)` returns it."""
        if not isinstance(name, str) or not name:
            raise InvalidTypeError(f"snapshot: the name must be a string that is not empty, got {show(name)}")
        check_snapshot_place("snapshot", self._recording, name)
        self._record("snapshot", (), (), None, NamedOutput(str(name), checked_output(self, output)))
        self._recording.snapshots.append(str(name))
        return self

    # Circuits from circuits

    def append(
        self,
        other: Circuit,
        wires: Iterable[int] | None = None,
        *,
        rename: Mapping[str, str] | None = None,
        share: bool = False,
        controls: ControlWires = None,
    ) -> Self:
        """Add another circuit, with its wire k on `wires[k]` and its parameters renamed by `rename`.

        A parameter name that both circuits have is an error, unless `share` makes them one parameter.
        `controls` are wires of this circuit. They control every gate of the other, and its global phase.
        """
        if not isinstance(other, Circuit):
            raise InvalidTypeError(f"append: expected a Circuit, got {show(other)}")
        own, theirs = self._recording, other._recording
        theirs.check_complete("append")
        if other._confusion not in (None, self._confusion):
            raise InvalidValueError(
                "append: the other circuit has a readout error, which belongs to a whole circuit; "
                "append first, and call with_noise on the result"
            )
        places = places_of(other._dims, self._dims, wires)
        control_levels = self._controls("append", controls, places)
        if control_levels:
            other._check_only_gates("append: the other circuit's", "controlled")
        wire_of = self._wire_of
        if wires is None:
            wire_of = appended_labels(other._wire_of, wire_of)
        elif other._renumbered:  # its operators have other wire numbers, so they must find it by label
            wire_of = {label: places[wire] for label, wire in other._wire_of.items()} | dict(wire_of)
        names = check_renaming(theirs.parameters, rename)
        parameters = joined_parameters(theirs.parameters, own.parameters, names, share)
        added = moved(theirs.statements, places, names, len(own.open_loops), len(own.bits))
        if prepared := other._prepared_wires():
            check_prepared_wires("append", own, [places[wire] for wire in prepared])
        if theirs.snapshots:
            for name in theirs.snapshots:
                check_snapshot_place("append", own, name)
            added = mapped(added, SnapshotMover(places, names, self.num_wires).move)
        own.extend("append", controlled(added, control_levels) if control_levels else added)

        # Nothing below can fail, so a refused call leaves this circuit unchanged.
        own.require_unitary(moved(theirs.unitaries, places, names, len(own.open_loops), 0))
        own.parameters |= parameters
        own.snapshots += theirs.snapshots
        self._wire_of = wire_of
        self._names_changed |= other._names_changed
        if wires is None:
            self._renumbered |= other._renumbered
        for bit in theirs.bits.copy():  # a circuit may be appended to itself
            own.new_bit(places[bit._wire], bit._levels, bit._is_hidden)
        return self

    def inverse(self) -> Circuit:
        """A new circuit that undoes this one, with the same parameters."""
        self._check_only_gates("inverse:", "undone")
        result = self._copy("inverse")
        result._recording.statements = inverted(self._recording.statements)
        return result

    def decompose(self, basis: Iterable[str]) -> Circuit:
        """The same circuit in the named gates, such as `["cx", "rz", "sx"]`, and `gphase` for its phase.

        Parameters, loops, conditions, channels and measurements stay as they are.
        """
        from qcompile.frontend.decomposition.rewriting import decomposed  # it imports SciPy

        result = self._copy("decompose")
        result._recording.statements = []
        result._recording.size = 0
        result._recording.extend("decompose", decomposed(self._recording.statements, self._dims, basis))
        return result

    def with_noise(self, model: NoiseModel) -> Circuit:
        """A new circuit with the model's channels around each gate, and with its readout error."""
        if not isinstance(model, NoiseModel):
            raise InvalidTypeError(f"with_noise: expected a NoiseModel, got {show(model)}")
        result = self._copy("with_noise")
        result._confusion = model._confusion_for(self._dims, self._confusion)
        result._recording.statements = []
        result._recording.size = 0
        result._recording.extend("with_noise", model._noisy_statements(self))
        result._source = model._source_after(self._source)
        return result

    def copy(self) -> Circuit:
        """An independent circuit. This one's parameters and bits are valid in it."""
        return self._copy("copy")

    __copy__ = copy

    def _copy(self, user: str) -> Circuit:
        result = Circuit(1)
        result._dims = self._dims
        result._recording = self._recording.copy(user)
        result._confusion = self._confusion
        result._names_changed = self._names_changed
        result._source = self._source
        result._wire_of = self._wire_of
        result._renumbered = self._renumbered
        return result

    def _prepared_wires(self) -> list[int]:
        outside_loops = [each for each in self._recording.statements if isinstance(each, Instruction)]
        return [wire for each in outside_loops if each.name == "prepare" for wire in each.wires]

    def _check_only_gates(self, prefix: str, action: str) -> None:
        for instruction, _ in instructions(self._recording.statements):
            if isinstance(instruction.data, NamedOutput):
                raise InvalidValueError(f"{prefix} snapshot {instruction.data.name!r} cannot be {action}")
            if instruction.name in _NOT_UNITARY:
                raise InvalidValueError(
                    f"{prefix} wire {instruction.wires[0]} {_NOT_UNITARY[instruction.name]}, "
                    f"which cannot be {action}"
                )
        if self._recording.bits:
            raise InvalidValueError(f"{prefix} control flow cannot be {action}")

    def __getstate__(self) -> dict[str, Any]:
        recording = self._recording.copy("pickle or deepcopy")
        # The bits stay outside the packed part, so that a bit which is pickled beside the circuit is
        # restored as the same object that the circuit holds.
        bits, recording.bits = recording.bits, []
        return vars(self) | {"_recording": (pack(recording), bits)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        packed, bits = state["_recording"]
        vars(self).update(state, _recording=unpack(packed))
        self._recording.bits = bits

    # Reading a circuit back

    @property
    def instructions(self) -> tuple[View, ...]:
        """A read-only copy of the gates as written. Loops and conditions hold their bodies."""
        self._recording.check_complete("instructions")
        return Viewer(self._recording.parameters, self._dims).views(self._recording.statements)

    def count_ops(self) -> dict[str, int]:
        """How often each kind of instruction occurs, in every iteration of its loops; most frequent first."""
        self._recording.check_complete("count_ops")
        counts: Counter[str] = Counter()
        for instruction, loop_counts in instructions(self._recording.statements):
            counts[instruction.name] += math.prod(loop_counts)
        return dict(counts.most_common())

    def depth(self) -> int:
        """The length of the longest chain of instructions that share a wire or a bit, with loops unrolled."""
        self._recording.check_complete("depth")
        return depth_of(self._recording.statements)

    def __len__(self) -> int:
        """The number of gates, channels and measurements, in every iteration of their loops."""
        return self._recording.size

    def draw(self) -> str:
        """The text drawing that `print` shows."""
        return as_text(sketch_circuit(self._dims, self._recording.statements, self._recording.parameters))

    __str__ = draw

    def plot(self, ax: Any = None) -> Any:
        """Draw the circuit on matplotlib axes, new ones by default, and return the axes."""
        return plot_sketch(
            sketch_circuit(self._dims, self._recording.statements, self._recording.parameters), ax
        )

    def _repr_html_(self) -> str:
        return as_html(repr(self), self)

    def __repr__(self) -> str:
        size, parameters = self._recording.size, len(self._recording.parameters)
        return f"<Circuit: {self.num_wires} wires, {size} operations, {parameters} parameters>"


def _check_dtype(user: str, dtype: Any) -> type:
    try:
        return _DTYPES[np.dtype(dtype).kind]
    except (KeyError, TypeError, ValueError):
        raise InvalidTypeError(f"{user}: dtype must be float, complex or int, got {show(dtype)}") from None

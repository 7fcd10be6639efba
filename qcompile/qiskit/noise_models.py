"""Read Aer's noise models: to look up an instruction's error by Aer's rules, or to make a `NoiseModel`."""

import sys
from collections.abc import Sequence
from typing import Any

from qiskit.circuit import Delay, library

from qcompile._support.errors import InvalidValueError
from qcompile.frontend.circuits.circuit import Circuit
from qcompile.frontend.circuits.noise import RULE_NAMES, NoiseModel
from qcompile.frontend.circuits.readout import OTHERS
from qcompile.qiskit.quantum_errors import error_circuit

_RUN_WHOLE = frozenset(
    """
    id x y z h s sdg t tdg sx sxdg p r rx ry rz u u1 u2 u3 swap ecr rxx ryy rzz rzx cx cy cz csx cp crx cry
    crz cu cu1 cu2 cu3 ccx ccz cswap mcx mcx_gray mcy mcz mcsx mcp mcphase mcr mcrx mcry mcrz mcu mcu1 mcu2
    mcu3 mcswap pauli delay unitary diagonal multiplexer measure reset initialize kraus quantum_channel
    """.split()  # noqa: SIM905
)
"""The instructions that Aer runs without decomposing them."""
_SAME_NAMES = RULE_NAMES & {*library.get_standard_gate_name_mapping(), "unitary", "diagonal"}


def is_aer_model(x: object) -> bool:
    aer = sys.modules.get("qiskit_aer.noise")  # nobody has a model without having imported it
    return aer is not None and isinstance(x, aer.NoiseModel)


def is_run_whole(operation: Any) -> bool:
    return operation.name.partition("_o")[0] in _RUN_WHOLE  # open controls add a suffix such as _o1


def rule_name(operation: Any) -> str:
    """The name under which Aer looks for an operation's error. A gate's label replaces its name."""
    name: str = operation.name
    if name == "pauli":  # Aer takes its letters for its label
        return str(operation.params[0])
    if name in ("kraus", "quantum_channel"):  # noise gets no noise
        return ""
    is_labelled = name not in ("measure", "reset", "initialize", "diagonal")
    return str((is_labelled and getattr(operation, "label", None)) or name)


class AerNoise:
    """An Aer noise model. Its errors are converted when they are first used, since a device has many."""

    def __init__(self, model: Any) -> None:
        self._on_any_qubits = model._default_quantum_errors
        self._on_given_qubits = model._local_quantum_errors
        self._delay_passes = model._custom_noise_passes
        self._delays: dict[tuple[Any, str, int], list[Circuit]] = {}
        for each in self._delay_passes:
            if type(each).__name__ != "RelaxationNoisePass" or tuple(each._ops) != (Delay,):
                raise InvalidValueError(
                    f"the noise model has a custom pass, {type(each).__name__}, and the only one that is "
                    "supported is relaxation during delays; run the pass on the circuit yourself"
                )
        self.names = frozenset({*self._on_any_qubits, *self._on_given_qubits})
        """The names and labels that have a quantum error."""
        self.readout: dict[int | str, Any] = {}
        if model._default_readout_error is not None:
            self.readout[OTHERS] = model._default_readout_error.probabilities
        for qubits, error in model._local_readout_errors.items():
            if len(qubits) > 1:
                raise InvalidValueError(
                    f"the noise model has a joint readout error on the qubits {list(qubits)}, which is not "
                    "supported, since each qubit is measured on its own; give each qubit its own error"
                )
            self.readout[qubits[0]] = error.probabilities

    def error_of(self, name: str, wires: Sequence[int]) -> Circuit | None:
        """An error on given qubits overrides one on all qubits. A narrower error takes the first wires."""
        error = self._on_given_qubits.get(name, {}).get(tuple(wires), self._on_any_qubits.get(name))
        if error is not None and error.num_qubits > len(wires):
            raise InvalidValueError(
                f"the noise model's error for {name!r} is on {error.num_qubits} qubits, and the instruction "
                f"has {len(wires)}"
            )
        return None if error is None else error_circuit(error)

    def relaxation_in(self, delay: Delay, wire: int) -> list[Circuit]:
        if not self._delay_passes:
            return []
        if not isinstance(delay.duration, int | float):
            raise InvalidValueError("for its relaxation, the duration of a delay must be a number")
        key = delay.duration, delay.unit, wire
        if key not in self._delays:
            if any(wire >= len(each._t1s) for each in self._delay_passes):
                raise InvalidValueError(f"the noise model has no relaxation times for qubit {wire}")
            errors = [each._func(delay, [wire]) for each in self._delay_passes]
            self._delays[key] = [error_circuit(error) for error in errors if error is not None]
        return self._delays[key]

    def as_noise_model(self) -> NoiseModel:
        """Rules that name no gate of qcompile's are left out, and `with_noise` refuses to do without them."""
        before: dict[Any, Circuit] = {}
        after: dict[Any, Circuit] = {}
        for name in sorted(self.names & _SAME_NAMES):
            rules = before if name == "measure" else after
            if name in self._on_any_qubits:
                rules[name] = error_circuit(self._on_any_qubits[name])
            for qubits, error in self._on_given_qubits.get(name, {}).items():
                rules[name, qubits] = error_circuit(error)
        model = NoiseModel(before=before, after=after, readout=self.readout)
        model._names_in_source = self.names | {"delay"} if self._delay_passes else self.names
        return model

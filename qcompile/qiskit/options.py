"""Aer's options for the primitives. Each of them is either honoured or refused."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, TypeVar

from qiskit.circuit import ControlFlowOp, Gate, QuantumCircuit
from qiskit.providers import BackendV2

from qcompile._support.errors import InvalidTypeError, InvalidValueError
from qcompile._support.extras import import_extra
from qcompile._support.validation import check_choice, check_integer, check_seed, show
from qcompile.frontend.circuits.circuit import Circuit
from qcompile.frontend.circuits.noise import NoiseModel
from qcompile.frontend.gates.statements import instructions
from qcompile.frontend.gates.table import CHANNELS
from qcompile.interop.measurements import terminal_measurements
from qcompile.programs.options import check_options
from qcompile.qiskit.noise_models import AerNoise, is_aer_model

_METHODS = ("automatic", "statevector", "density_matrix", "matrix_product_state")
_DEFAULT_TRAJECTORIES = 1024
"""Aer's default number of shots, over which its Estimator averages noise on a state vector."""

_FOR_COMPILE = {
    "precision": "dtype",
    "device": "device",
    "max_parallel_threads": "threads",
    "fusion_enable": "fusion",
    "matrix_product_state_max_bond_dimension": "max_bond",
    "matrix_product_state_truncation_threshold": "cutoff",
}
"""Aer's options that are arguments of `compile`."""
_SPELLINGS = {
    "precision": {"double": "complex128", "single": "complex64"},
    "device": {"CPU": "cpu", "GPU": "cuda"},
}
_DEFAULTS = {"dtype": "complex128", "device": "cpu"}
_HONOURED = ("noise_model", "method", "shots", "seed_simulator", "basis_gates", "coupling_map", *_FOR_COMPILE)


@dataclass(slots=True)
class SamplerOptions:
    """As in Aer, they may be changed between runs, and `run_options` override `backend_options`."""

    backend_options: dict[str, Any] = field(default_factory=dict)
    run_options: dict[str, Any] = field(default_factory=dict)


@dataclass(slots=True)
class EstimatorOptions(SamplerOptions):
    default_precision: float = 0.0


_Options = TypeVar("_Options", bound=SamplerOptions)


def options_of(user: str, kind: type[_Options], given: Mapping[str, Any] | None) -> _Options:
    given = _as_dict(user, "options", given)
    for name in given:
        check_choice(user, "a key of options", name, [each.name for each in fields(kind)])
    for name in ("backend_options", "run_options"):
        given[name] = _as_dict(user, name, given.get(name))
    return kind(**given)


def options_for_backend(user: str, backend: Any, given: Mapping[str, Any] | None) -> dict[str, Any]:
    """The given options, with those of an AerSimulator or with the noise of a device."""
    if not isinstance(backend, BackendV2):
        raise InvalidTypeError(f"{user}: expected a backend, got {show(backend)}")
    aer = import_extra("qiskit_aer", "aer")
    given = _as_dict(user, "options", given)
    own = _as_dict(user, "backend_options", given.get("backend_options"))
    if isinstance(backend, aer.AerSimulator):
        defaults = dict(backend._default_options().items())
        implied = {name: value for name, value in backend.options.items() if value != defaults.get(name)}
        if backend._target is not None:
            implied["basis_gates"] = list(backend._target.operation_names)
    else:
        implied = {"basis_gates": list(backend.operation_names)}
        if "noise_model" not in own:
            implied["noise_model"] = aer.noise.NoiseModel.from_backend(backend)
    return given | {"backend_options": implied | own}


class Settings:
    """What the options mean for one run. `arguments` are those for `compile` that the constructor took."""

    def __init__(self, user: str, options: SamplerOptions, arguments: Mapping[str, Any]) -> None:
        merged = _as_dict(user, "backend_options", options.backend_options)
        merged |= _as_dict(user, "run_options", options.run_options)
        given = {name: value for name, value in merged.items() if value is not None}
        if unknown := [name for name in given if name not in _HONOURED]:
            raise InvalidValueError(
                f"{user}: the option {show(unknown[0])} is not supported, so leave it out; the supported "
                f"ones are {', '.join(_HONOURED)}"
            )
        self._user = user
        self._method = check_choice(user, "method", given.get("method", "automatic"), _METHODS)
        self.noise = _check_noise(user, given.get("noise_model"))
        self.seed = given.get("seed_simulator")
        check_seed(user, self.seed)
        self.shots = check_integer(user, "shots", given["shots"]) if "shots" in given else None
        if self.shots is not None and self.shots < 1:
            raise InvalidValueError(f"{user}: shots must be at least 1, got {self.shots}")
        self._basis = set(given["basis_gates"]) if "basis_gates" in given else None
        self._couplings = set(map(tuple, given["coupling_map"])) if "coupling_map" in given else None
        self._arguments = dict(arguments, dtype=check_options(**arguments).dtype.name)
        for name in _FOR_COMPILE:
            if name in given:
                self._set_argument(name, given[name])
        if self._method == "matrix_product_state":
            self._arguments["method"] = "mps"
        self._arguments["dtype"] = check_options(**self._arguments).dtype

    def _set_argument(self, name: str, value: Any) -> None:
        argument = _FOR_COMPILE[name]
        if name.startswith("matrix_product_state") and self._method != "matrix_product_state":
            raise InvalidValueError(f"{self._user}: {name} needs the method 'matrix_product_state'")
        if name in _SPELLINGS:
            value = _SPELLINGS[name][check_choice(self._user, name, value, _SPELLINGS[name])]
        if name == "max_parallel_threads" and value == 0:  # it stands for all cores
            return
        if self._arguments.get(argument) not in (_DEFAULTS.get(argument), value):
            raise InvalidValueError(f"{self._user}: give either {argument} or the option {name}")
        self._arguments[argument] = value

    def compile_arguments(self, circuit: Circuit, *, averages: bool) -> dict[str, Any]:
        """`averages` says that the output is an expectation value, and not shots."""
        if self._method == "density_matrix":
            # With bits, there would be a matrix for each record. The default choice is as exact.
            is_static = len(terminal_measurements(circuit)) == len(circuit._recording.bits)
            return self._arguments | {"method": "density"} if is_static else self._arguments
        if averages and (self._method == "statevector" or (self._method == "automatic" and self.shots)):
            steps = instructions(circuit._recording.statements)
            if any(step.name in CHANNELS for step, _ in steps):
                return self._arguments | {"trajectories": self.shots or _DEFAULT_TRAJECTORIES}
        return self._arguments

    def check_fits_device(self, circuit: QuantumCircuit, qubits: list[int] | None = None) -> None:
        """A gate that the device lacks would get no noise. `qubits` are where a block's qubits lie."""
        if self._basis is None and self._couplings is None:
            return
        for item in circuit.data:
            wires = [circuit.find_bit(qubit).index for qubit in item.qubits]
            wires = wires if qubits is None else [qubits[wire] for wire in wires]
            operation = item.operation
            if isinstance(operation, ControlFlowOp):
                for block in operation.blocks:
                    self.check_fits_device(block, wires)
            elif isinstance(operation, Gate) or getattr(operation, "definition", None) is not None:
                is_known = self._basis is None or item.name in self._basis
                is_coupled = self._couplings is None or len(wires) < 2 or tuple(wires) in self._couplings
                if not (is_known and is_coupled) and item.name != "quantum_channel":
                    raise InvalidValueError(
                        f"{self._user}: the device has no {item.name!r} on the qubits {wires}; transpile the "
                        "circuit for it"
                    )


def _check_noise(user: str, model: Any) -> AerNoise | NoiseModel | None:
    if model is None or isinstance(model, NoiseModel):
        return model
    if not is_aer_model(model):
        raise InvalidTypeError(f"{user}: noise_model must be Aer's NoiseModel or ours, got {show(model)}")
    return AerNoise(model)


def _as_dict(user: str, role: str, given: object) -> dict[str, Any]:
    if given is not None and not isinstance(given, Mapping):
        raise InvalidTypeError(f"{user}: {role} must be a dict, got {show(given)}")
    return dict(given or {})

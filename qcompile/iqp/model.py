"""An IQP circuit whose expectation values are estimated without its state."""

from collections.abc import Mapping
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from qcompile._support.arrays import Array, finite_array
from qcompile._support.errors import InvalidTypeError, InvalidValueError
from qcompile._support.memory import require
from qcompile._support.validation import check_count, check_seed, show
from qcompile.frontend.circuits.circuit import Circuit
from qcompile.iqp import circuits
from qcompile.iqp.arguments import check_between, check_bits, check_vector, check_width
from qcompile.iqp.differences import PreparedGates
from qcompile.iqp.estimator import Estimate, LossWeights, estimate
from qcompile.iqp.gates import GateSet, check_gates
from qcompile.iqp.paulis import PauliWords, check_pauli_words
from qcompile.iqp.phase import Phase, PhaseDifferences
from qcompile.iqp.planes import BitStrings, pack, uniform
from qcompile.iqp.state import check_state

Params: TypeAlias = ArrayLike | Mapping[str, ArrayLike]
Gradient: TypeAlias = Array | dict[str, Array]


class Model:
    """The product of exp(+iθ X_g) over subsets g of the wires. It may be called from several threads.

    `gates` is `{index of θ: [subset, ...]}`. `initial_state` is `{bit string: amplitude}`, or a pair of bit
    rows and amplitudes. `params` is the array of θ; with a `phase`, it is `{"theta": θ, "phase": p}`.
    """

    def __init__(
        self,
        num_wires: int,
        gates: GateSet,
        *,
        initial_state: Mapping[str, complex] | tuple[ArrayLike, ArrayLike] | None = None,
        phase: Phase | None = None,
        threads: int | None = None,
    ) -> None:
        width = check_width("Model", num_wires)
        if not isinstance(phase, Phase | None):
            raise InvalidTypeError(f"Model: phase must be a Phase(function, pullback), got {show(phase)}")
        threads = None if threads is None else check_between("Model", "threads", threads, 1, 1024)
        self._state = None if initial_state is None else check_state("Model", initial_state, width)
        self._phase = phase
        self._prepared = PreparedGates(check_gates("Model", width, gates), threads)

    @classmethod
    def from_circuit(cls, circuit: Circuit, *, threads: int | None = None) -> Self:
        """The model of a circuit of X rotations, or of Z rotations between Hadamards.

        Its `params` are the circuit's parameters, flattened in order of declaration.
        """
        gates, state = circuits.read(circuit)
        model = cls(gates.width, {}, initial_state=state, threads=threads)
        model._prepared = PreparedGates(gates, model._prepared.threads)
        return model

    def to_circuit(self, *, phase: ArrayLike | None = None) -> Circuit:
        """The same state as a circuit with the parameter "theta". An extra phase is fixed at p = `phase`."""
        if (phase is None) != (self._phase is None):
            raise InvalidValueError(
                "to_circuit: give phase=p, the extra phase's parameters, if and only if the model has one"
            )
        circuit = circuits.write(self._prepared.gates, self._state)
        if self._phase:
            circuits.add_phase(circuit, self._phase, finite_array("to_circuit: phase", phase))
        return circuit

    @property
    def num_wires(self) -> int:
        """The number of qubits."""
        return self._prepared.gates.width

    @property
    def num_gates(self) -> int:
        """The number of subsets, which exceeds that of the parameters if some share one."""
        return len(self._prepared.gates)

    @property
    def num_parameters(self) -> int:
        """The length of θ."""
        return self._prepared.gates.parameters

    def expval(
        self, params: Params, observables: Any, samples: int | ArrayLike = 1000, seed: Any = 0
    ) -> tuple[Array, Array]:
        """The estimated mean of each Pauli word, and its standard error.

        A word is a label like "ZIX", an observable like `Z(0) @ X(2)`, or a row of codes like [3, 0, 1].
        `samples` is a count of uniform bit strings, or the strings themselves as rows.
        """
        values = self._values("expval", params)
        operators = check_pauli_words("expval", observables, self.num_wires)
        strings = self._samples("expval", samples, seed)
        result = self._estimate(values, operators, strings, None)
        if np.ndim(samples) and 2**self.num_wires == strings.size == len(np.unique(samples, axis=0)):
            return result.means, np.zeros(operators.size)  # a sum over every string is exact
        return result.means, np.sqrt(result.variances)

    def vjp(
        self,
        params: Params,
        observables: Any,
        cotangent: ArrayLike,
        samples: int | ArrayLike = 1000,
        seed: Any = 0,
    ) -> Gradient:
        """The gradient of `cotangent @ means`, for the means that `expval` gives with these arguments."""
        values = self._values("vjp", params)
        operators = check_pauli_words("vjp", observables, self.num_wires)
        weights = linear_weights(cotangent, operators)
        result = self._estimate(values, operators, self._samples("vjp", samples, seed), weights)
        return shaped_like(params, result.gradient)

    def __repr__(self) -> str:
        return (
            f"<IQP model: {self.num_wires} wires, {self.num_gates} gates, {self.num_parameters} parameters>"
        )

    def _values(self, user: str, params: Params) -> dict[str, Array]:
        given = params if isinstance(params, Mapping) else {"theta": params}
        names = ["theta", "phase"] if self._phase else ["theta"]
        if set(given) != set(names):
            found = list(given) if given is params else "an array"
            raise InvalidValueError(f"{user}: params must be a dict with the keys {names}, got {found}")
        values = {"theta": check_vector(user, "params", given["theta"], self.num_parameters)}
        if self._phase:
            values["phase"] = finite_array(f"{user}: the phase's params", given["phase"])
        return values

    def _samples(self, user: str, samples: Any, seed: Any) -> BitStrings:
        random = check_seed(user, seed)
        if isinstance(samples, list | tuple) or np.ndim(samples):
            bits = check_bits(user, "samples", samples, width=self.num_wires, least=2)
            self._require_memory(len(bits))
            return pack(bits.T)
        count = check_count(user, "samples", samples, 2)
        self._require_memory(count)
        return uniform(random, self.num_wires, count)

    def _require_memory(self, samples: int) -> None:
        terms = 0 if self._state is None else len(self._state.rows)
        require(
            8 * samples * (4 * (self.num_wires + terms) + 10),  # a few rows for each wire, and a batch's
            f"an estimate from {show(samples)} samples of {self.num_wires:,} qubits",
            "average several estimates from fewer samples",
        )

    def _estimate(
        self,
        values: dict[str, Array],
        operators: PauliWords,
        samples: BitStrings,
        weights: LossWeights | None,
    ) -> Estimate:
        phase = PhaseDifferences(self._phase, values["phase"], samples) if self._phase else None
        return estimate(self._prepared, values["theta"], self._state, phase, operators, samples, weights)


def linear_weights(cotangent: ArrayLike, operators: PauliWords) -> LossWeights:
    """Check the argument of `vjp`, and return the weights of the loss `cotangent @ means`."""
    linear = check_vector("vjp", "cotangent", cotangent, operators.size).copy()
    return LossWeights(linear, np.zeros(operators.size))


def shaped_like(params: Params, gradient: dict[str, Array]) -> Gradient:
    return gradient if isinstance(params, Mapping) else gradient["theta"]

"""The output of a snapshot: its checks, and how it moves when its circuit is appended to another."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce

from qcompile._support.errors import InvalidTypeError, InvalidValueError
from qcompile._support.validation import show
from qcompile.frontend.circuits.base import CircuitBase
from qcompile.frontend.circuits.outputs import Output
from qcompile.frontend.gates.statements import renamer
from qcompile.frontend.gates.table import Instruction, NamedOutput
from qcompile.frontend.observables.molecular import MolecularHamiltonian
from qcompile.frontend.observables.pauli_sum import PauliSum, sum_of
from qcompile.frontend.observables.weights import Factors, Weights, ordered_factors
from qcompile.frontend.symbolic import scopes
from qcompile.frontend.symbolic.arrays import Symbolic, complex_entries, from_entries
from qcompile.ir.expression import Expression, Scalar
from qcompile.ir.masks import mask_of, wires_of
from qcompile.ir.operations import Dense


def checked_output(circuit: CircuitBase, output: object) -> Output:
    """Check the output of a snapshot. Its wires are written out, so that `append` can move them."""
    user = "snapshot"
    if not isinstance(output, Output) or output._name == "snapshot":
        raise InvalidTypeError(
            f"{user}: expected one output such as qx.expval(observable) or qx.state(), got {show(output)}"
        )
    if output._shots or output._error or output._bits is not None:
        raise InvalidValueError(
            f"{user}: the output must be exact and on wires, so it takes no shots, error or bits; use "
            "qx.probabilities(wires) or qx.expval(observable)"
        )
    symbolic = [
        each for each in (*output._observables, output._target) if isinstance(each, PauliSum | Symbolic)
    ]
    for each in symbolic:
        if scopes.in_loop(each._scope):
            raise InvalidValueError(f"{user}: its output cannot depend on a loop variable")
        circuit._recording.check_scope(user, each._scope)
    if output._observables:
        placed = tuple(circuit._observable_on_own_wires(user, each) for each in output._observables)
        return replace(output, _observables=placed)
    if output._name == "state":
        return output
    wires = range(circuit.num_wires) if output._wires is None else output._wires
    return replace(output, _wires=circuit._wires(user, wires))


class SnapshotMover:
    """Moves wire k of an output to `places[k]`, and renames its parameters by `names`."""

    def __init__(self, places: Sequence[int], names: dict[str, str], num_wires: int) -> None:
        self._places, self._names = places, names
        self._keeps_wires = list(places) == list(range(num_wires))
        self._renamed: Callable[[Scalar], Scalar] = renamer(names)

    def move(self, instruction: Instruction) -> list[Instruction]:
        if not isinstance(instruction.data, NamedOutput):
            return [instruction]
        name, output = instruction.data.name, instruction.data.output
        if output._name == "state" and not self._keeps_wires:
            raise InvalidValueError(
                f"append: the snapshot {name!r} is of the whole state, so its circuit must cover every wire "
                "in order; take a density_matrix instead"
            )
        target = output._target
        output = replace(
            output,
            _wires=None if output._wires is None else self._wires(output._wires),
            _observables=tuple(map(self._observable, output._observables)),
            _target=self._array(target) if isinstance(target, Symbolic) else target,
        )
        return [instruction._replace(data=NamedOutput(name, output))]

    def _wires(self, wires: Sequence[int]) -> tuple[int, ...]:
        return tuple(self._places[wire] for wire in wires)

    def _mask(self, mask: int) -> int:
        return mask_of(self._places[wire] for wire in wires_of(mask))

    def _term(self, number: complex, factors: Factors) -> tuple[complex, Factors]:
        """Giving two parameters one name can turn a factor, such as a - b, into a number."""
        kept = []
        for factor in map(self._renamed, factors):
            if isinstance(factor, Expression):
                kept.append(factor)
            else:
                number *= factor
        return number, ordered_factors(tuple(kept))

    def _observable(self, observable: PauliSum) -> PauliSum:
        if isinstance(observable, MolecularHamiltonian) and self._keeps_wires:
            return observable
        weights: Weights = {}
        for (flips, signs, old_factors), old_number in observable._weights().items():
            number, factors = self._term(old_number, old_factors)
            key = self._mask(flips), self._mask(signs), factors
            weights[key] = weights.get(key, 0) + number
        matrices = []
        for term in observable._matrices:
            number, factors = self._term(term.number, term.factors)
            parts = tuple(Dense(self._wires(part.wires), part.matrix) for part in term.matrices)
            matrices.append(term._replace(number=number, factors=factors, matrices=parts))
        wires, scope = self._mask(observable._wires), self._scope(observable._scope)
        return sum_of(weights, wires, scope, tuple(matrices), scale=observable._scale)

    def _array(self, array: Symbolic) -> Symbolic:
        entries = [(self._renamed(real), self._renamed(imag)) for real, imag in complex_entries(array)]
        return from_entries(entries, array.shape, self._scope(array._scope))

    def _scope(self, scope: scopes.Scope) -> scopes.Scope:
        parts = [
            scopes.declaration(self._names.get(name, name), declared)
            for name, declared in scopes.declarations_of(scope).items()
        ]
        for wires, entries in scopes.hermitians_of(scope):
            matrix = scopes.HermitianMatrix(self._wires(wires), tuple(map(self._renamed, entries)))
            parts.append(scopes.hermitian(matrix))
        return reduce(scopes.merge, parts, scopes.CONSTANT)

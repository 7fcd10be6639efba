"""Write and read observables."""

from functools import partial, reduce
from typing import Any

import numpy as np

from qcompile._support.errors import InvalidValueError
from qcompile._support.validation import MAX_WIRES, check_wires
from qcompile.formats.json_form import header
from qcompile.formats.json_form.document import Field, listed, render, unless_empty
from qcompile.formats.json_form.expressions import (
    ExpressionReader,
    ExpressionWriter,
    fit_version_1,
    read_parameters,
    write_parameters,
)
from qcompile.formats.json_form.matrices import Array, MatrixReader, MatrixWriter
from qcompile.formats.json_form.words import Words, read_word
from qcompile.frontend.observables.matrix_terms import MatrixTerm
from qcompile.frontend.observables.operators import Hermitian
from qcompile.frontend.observables.pauli_sum import PauliSum, sum_of
from qcompile.frontend.observables.weights import ordered_factors
from qcompile.frontend.observables.words import letters_of
from qcompile.frontend.symbolic import scopes
from qcompile.ir.expression import Expression
from qcompile.ir.masks import mask_of, wires_of
from qcompile.ir.operations import Dense


def write(observable: PauliSum) -> str:
    if scopes.in_loop(observable._scope):
        raise InvalidValueError(
            "save: a coefficient is a loop variable, which has no meaning outside its circuit's loop"
        )
    if scopes.hermitians_of(observable._scope):
        raise InvalidValueError(
            "save: a file cannot hold a symbolic qx.Hermitian matrix; write it as Pauli terms with symbolic "
            "coefficients"
        )
    expressions, matrices = ExpressionWriter(), MatrixWriter()

    def weight(number: complex, factors: tuple[Expression, ...]) -> dict[str, Any]:
        coefficient = [number.real, number.imag] if number.imag else number.real
        return {"coefficient": coefficient} | unless_empty(factors=list(map(expressions.scalar, factors)))

    terms = []
    for (flips, signs, factors), number in observable._weights().items():
        letters = dict(letters_of(flips, signs))
        terms.append(weight(number, factors) | {"word": "".join(letters.values()), "wires": list(letters)})
    for number, factors, parts in observable._matrices:
        product = [{"matrix": matrices.number(part.matrix), "wires": part.wires} for part in parts]
        terms.append(weight(number, factors) | {"product": product})
    parameters = scopes.declarations_of(observable._scope)
    tables = unless_empty(
        parameters=write_parameters(parameters),
        expressions=expressions.rows,
        matrices=matrices.rows,
    )
    top = header.write(header.OBSERVABLE, fits_version_1=fit_version_1(parameters, expressions))
    return render({**top, "wires": wires_of(observable._wires), **tables, "terms": terms})


def read(root: Field) -> PauliSum:
    header.check(root, header.OBSERVABLE)
    record = root.record((*header.KEYS, "wires", "terms"), ("parameters", "expressions", "matrices"))
    all_wires = frozenset(_wires(record["wires"]))
    parameters = read_parameters(listed(record, "parameters"))
    expressions = ExpressionReader(listed(record, "expressions"), parameters)
    matrices = MatrixReader(listed(record, "matrices"))
    words = Words()
    products = []
    for term in record["terms"].items():
        is_product = isinstance(term.value, dict) and "product" in term.value
        keys = ("product",) if is_product else ("word", "wires")
        members = term.record(("coefficient", *keys), ("factors",))
        number = _coefficient(members["coefficient"])
        factors = ordered_factors(tuple(_factor(field, expressions) for field in listed(members, "factors")))
        if is_product:
            parts = tuple(_part(field, all_wires, matrices) for field in members["product"].items())
            if not parts:
                raise members["product"].error("a product needs at least one matrix")
            products.append(MatrixTerm(number, factors, parts))
        else:
            wires = _wires(members["wires"], all_wires)
            with term.locating_errors():
                words.add(number, read_word(members["word"], wires), wires, factors)
    declarations = (scopes.declaration(name, declared) for name, declared in parameters.items())
    scope = reduce(scopes.merge, declarations, scopes.CONSTANT)
    return sum_of(words.weights, mask_of(all_wires), scope, tuple(products))


def _wires(field: Field, all_wires: frozenset[int] | None = None) -> tuple[int, ...]:
    with field.locating_errors():
        wires = check_wires("observable", field.integers(most=MAX_WIRES), MAX_WIRES)
    if all_wires is not None and not all_wires.issuperset(wires):
        raise field.error(f"wire {min(set(wires) - all_wires)} is not among the observable's wires")
    return wires


def _coefficient(field: Field) -> complex:
    if isinstance(field.value, list):
        return complex(*(part.number() for part in field.items(exactly=2)))
    return complex(field.number())


def _factor(field: Field, expressions: ExpressionReader) -> Expression:
    factor = expressions.scalar(field)
    if not isinstance(factor, Expression):
        raise field.unexpected("a reference to an expression of parameters")
    return factor


def _part(field: Field, all_wires: frozenset[int], matrices: MatrixReader) -> Dense:
    record = field.record(("matrix", "wires"))
    wires = _wires(record["wires"], all_wires)
    return Dense(wires, matrices.checked(record["matrix"], len(wires), partial(_hermitian, len(wires))))


def _hermitian(wire_count: int, array: Array) -> Array:
    if wire_count > 1 and len(array) == 1 << wire_count:
        raise InvalidValueError("a matrix on several qubits must be written as its Pauli words")
    Hermitian(array, *range(wire_count))  # This is made only for its checks.
    hermitian: Array = array / 2 + np.conj(array.T) / 2
    return hermitian

"""The classical bit-flip model with an IQP model's gates, which shows what interference is worth."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from qcompile._support.arrays import Array
from qcompile._support.errors import InvalidTypeError, InvalidValueError
from qcompile._support.validation import show
from qcompile.iqp.estimator import Estimate, LossWeights
from qcompile.iqp.model import Gradient, Model, Params, linear_weights, shaped_like
from qcompile.iqp.paulis import PauliWords, check_pauli_words
from qcompile.iqp.planes import pack


class BitFlipModel:
    """A model's gates as independent coins: gate g flips its wires with probability sin²θ.

    So ⟨Z_a⟩ is exactly the product of cos 2θ_g over the gates that meet a in an odd number of wires.
    """

    def __init__(self, model: Model) -> None:
        if not isinstance(model, Model):
            raise InvalidTypeError(f"BitFlipModel: expected an iqp.Model, got {show(model)}")
        if model._state is not None or model._phase:
            raise InvalidValueError("BitFlipModel: the model must have no initial state and no extra phase")
        self._model = model

    def expval(self, params: Params, observables: Any) -> tuple[Array, Array]:
        """The mean of each word of I and Z. The errors, given as `Model.expval` gives them, are zero."""
        values = self._model._values("expval", params)
        result = self._estimate(values, self._operators("expval", observables), None)
        return result.means, result.variances

    def vjp(self, params: Params, observables: Any, cotangent: ArrayLike) -> Gradient:
        """The gradient of `cotangent @ means`."""
        values = self._model._values("vjp", params)
        operators = self._operators("vjp", observables)
        return shaped_like(
            params, self._estimate(values, operators, linear_weights(cotangent, operators)).gradient
        )

    def __repr__(self) -> str:
        return f"<bit-flip model of {self._model!r}>"

    def _operators(self, user: str, observables: Any) -> PauliWords:
        operators = check_pauli_words(user, observables, self._model.num_wires)
        if operators.signs is not None:
            raise InvalidValueError(
                f"{user}: a bit-flip model is classical and has only words of I and Z, but observable "
                f"{operators.signs.any(axis=0).argmax()} has an X or a Y"
            )
        return operators

    def _estimate(
        self, values: dict[str, Array], operators: PauliWords, weights: LossWeights | None
    ) -> Estimate:
        launch = self._model._prepared.launch
        gates = self._model._prepared.gates
        masks = pack(operators.masks)
        gates_and_masks = gates.starts, gates.wires, masks.planes, masks.words
        work = len(gates) * operators.size / 4
        doubled_angles = 2 * gates.angles(values["theta"])
        means = np.ones(operators.size)
        arguments = len(gates), *gates_and_masks, np.cos(doubled_angles), means
        launch("bit_flip.odd_products", arguments, items=masks.words, work=work)
        gradient = {}
        if weights:
            terms = (weights.linear + 2 * weights.quadratic * means) * means
            sums = np.zeros(len(gates))
            launch("bit_flip.odd_sums", (*gates_and_masks, terms, sums), items=len(gates), work=work)
            # No double has a cosine of exactly zero, so a gate's factor can be divided out, even at θ = π/4.
            gradient["theta"] = gates.sum_by_parameter(-2 * np.tan(doubled_angles) * sums)
        return Estimate(means, np.zeros(operators.size), gradient)

"""The classical twin of an IQP model, which shows what the model's interference is worth."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from qcompile._support.arrays import Array
from qcompile._support.errors import InvalidTypeError, InvalidValueError
from qcompile._support.validation import show
from qcompile.iqp.arguments import check_vector
from qcompile.iqp.estimator import Estimate, Target
from qcompile.iqp.model import Gradient, Model, Params, shaped_like
from qcompile.iqp.planes import pack
from qcompile.iqp.words import Words, check_words


class BitFlipModel:
    """A model's gates as independent coins: gate g flips its wires with probability sin²θ.

    So ⟨Z_a⟩ is exactly the product of cos 2θ_g over the gates that meet a in an odd number of wires.
    """

    def __init__(self, model: Model) -> None:
        if not isinstance(model, Model):
            raise InvalidTypeError(f"BitFlipModel: expected an iqp.Model, got {show(model)}")
        if model._state is not None or model._phase:
            raise InvalidValueError("BitFlipModel: a model with an initial state or extra phase has no twin")
        self._model = model

    def expval(self, params: Params, observables: Any) -> tuple[Array, Array]:
        """The mean of each word of I and Z. The errors, given as `Model.expval` gives them, are zero."""
        values, words = self._model._values("expval", params), self._words("expval", observables)
        result = self._estimate(values, words, None)
        return result.means, result.variances

    def vjp(self, params: Params, observables: Any, cotangent: ArrayLike) -> Gradient:
        """The gradient of `cotangent @ means`."""
        values, words = self._model._values("vjp", params), self._words("vjp", observables)
        target = Target(check_vector("vjp", "cotangent", cotangent, words.size), np.zeros(words.size))
        return shaped_like(params, self._estimate(values, words, target).gradient)

    def __repr__(self) -> str:
        return f"<bit-flip twin of {self._model!r}>"

    def _words(self, user: str, observables: Any) -> Words:
        words = check_words(user, observables, self._model.num_wires)
        if words.signs is not None:
            raise InvalidValueError(
                f"{user}: the bit-flip twin is classical and has only words of I and Z, but observable "
                f"{words.signs.any(axis=0).argmax()} has an X or a Y"
            )
        return words

    def _estimate(self, values: dict[str, Array], words: Words, target: Target | None) -> Estimate:
        plan, masks = self._model._plan, pack(words.flips)
        gates, doubled = plan.gates, 2 * plan.gates.angles(values["theta"])
        meetings, work = (gates.starts, gates.wires, masks.planes, masks.words), len(gates) * words.size / 4
        means, variances = np.ones(words.size), np.zeros(words.size)
        plan.launch(
            "twin.odd_products", len(gates), *meetings, np.cos(doubled), means, items=masks.words, work=work
        )
        if not target:
            return Estimate(means, variances, {})
        terms, sums = (target.linear + 2 * target.quadratic * means) * means, np.zeros(len(gates))
        plan.launch("twin.odd_sums", *meetings, terms, sums, items=len(gates), work=work)
        # No double has a cosine of exactly zero, so a gate's factor can be divided out, even at θ = π/4.
        return Estimate(means, variances, {"theta": gates.pull(-2 * np.tan(doubled) * sums)})

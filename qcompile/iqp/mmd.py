"""The maximum mean discrepancy between a model's bit strings and rows of data."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from qcompile._support.arrays import Array, finite_array
from qcompile._support.errors import InvalidTypeError, InvalidValueError
from qcompile._support.memory import require
from qcompile._support.validation import check_count, check_flag, check_seed, show
from qcompile.iqp.arguments import check_data, check_visible
from qcompile.iqp.bit_flip import BitFlipModel
from qcompile.iqp.estimator import LossWeights
from qcompile.iqp.model import Gradient, Model, Params, shaped_like
from qcompile.iqp.paulis import PauliWords
from qcompile.iqp.planes import pack


class MMD:
    """An unbiased estimate of the squared MMD under the kernel exp(-Hamming/(2σ²)): a loss for `qx.train`.

    `data` has a column for each of `wires`. Its entries are bits, or Z's eigenvalues (+1 for bit 0, -1 for
    bit 1). Data of nothing but ones could be either, so it must be boolean. Each bandwidth σ draws its own
    `operators` masks and `samples` bit strings. `sqrt` takes the root of each estimate's magnitude. With
    `average=False`, the value and the gradient have a leading axis over the bandwidths.
    """

    _is_random = True

    def __init__(
        self,
        model: Model | BitFlipModel,
        data: ArrayLike,
        bandwidth: float | Sequence[float],
        *,
        operators: int = 1000,
        samples: int = 1000,
        wires: Sequence[int] | None = None,
        sqrt: bool = False,
        average: bool = True,
    ) -> None:
        if not isinstance(model, Model | BitFlipModel):
            raise InvalidTypeError(f"MMD: expected an iqp.Model or its BitFlipModel, got {show(model)}")
        self._bit_flip_model = model if isinstance(model, BitFlipModel) else None
        self._model = model._model if isinstance(model, BitFlipModel) else model
        self._visible = check_visible("MMD", wires, self._model.num_wires)
        self._data = pack(check_data("MMD", data, width=len(self._visible), least=2).T)
        self._bandwidths = _check_bandwidths(bandwidth)
        self._operators = check_count("MMD", "operators", operators, 1)
        self._samples = check_count("MMD", "samples", samples, 2)
        self._sqrt = check_flag("MMD", "sqrt", sqrt)
        self._average = check_flag("MMD", "average", average)
        require(
            self._operators * (16 * self._model.num_wires + 9 * self._data.words + 64),
            f"an MMD with {show(self._operators)} operators",
            "average several estimates from fewer",
        )

    def __call__(self, params: Params, seed: Any = 0) -> float | Array:
        """The value alone, the same as `value_and_grad` gives for this seed."""
        return self._evaluate(params, seed, differentiate=False)[0]

    def value_and_grad(self, params: Params, seed: Any = 0) -> tuple[float | Array, Gradient]:
        """The estimate from the masks and samples that `seed` draws, and its gradient."""
        value, gradient = self._evaluate(params, seed, differentiate=True)
        return value, shaped_like(params, gradient)

    def _identity(self) -> dict[str, Any]:
        """List all that decides the loss, for a checkpoint's digests."""
        model = self._model
        settings = self._visible, self._bandwidths, self._operators, self._samples, self._sqrt, self._average
        return {
            "model": (model._prepared.gates, model._state, model._phase, self._bit_flip_model is not None),
            "data": self._data,
            "loss settings": settings,
        }

    def _evaluate(
        self, params: Params, seed: Any, *, differentiate: bool
    ) -> tuple[float | Array, dict[str, Array]]:
        values = self._model._values("MMD", params)
        random = check_seed("MMD", seed)
        losses = []
        gradients = []
        for bandwidth in self._bandwidths:
            masks = self._draw_masks(random, bandwidth)
            loss, gradient = self._squared_mmd(values, masks, self._samples, random, differentiate)
            if self._sqrt:
                root = math.sqrt(abs(loss))
                slope = math.copysign(0.5 / root, loss) if root else 0.0
                loss = root
                gradient = {name: slope * part for name, part in gradient.items()}
            losses.append(loss)
            gradients.append(gradient)
        stacked = {name: np.array([each[name] for each in gradients]) for name in gradients[0]}
        if not self._average:
            return np.array(losses), stacked
        return float(np.mean(losses)), {name: np.asarray(stacked[name].mean(axis=0)) for name in stacked}

    def _draw_masks(self, random: np.random.Generator, bandwidth: float) -> Array:
        """Draw an independent bit for each visible wire and operator. Few are set, so draw their places."""
        chance = -math.expm1(-0.5 / bandwidth / bandwidth) / 2
        masks = np.zeros((len(self._visible), self._operators), bool)
        count = random.binomial(masks.size, chance)
        masks.ravel()[random.choice(masks.size, count, replace=False, shuffle=False)] = True
        return masks

    def _squared_mmd(
        self, values: dict[str, Array], masks: Array, samples: Any, seed: Any, differentiate: bool
    ) -> tuple[float, dict[str, Array]]:
        """Estimate the squared MMD: the mean over the masks of (μ² - e²) - 2μd + (m·d² - 1)/(m - 1).

        μ is the model's mean of the mask's Z word, e its standard error, and d its mean in the m data rows.
        """
        model = self._model
        rows = self._data.size
        count = masks.shape[1]
        parities = self._data.parities(pack(masks), model._prepared.threads).planes
        observed = 1 - 2 / rows * np.bitwise_count(parities.view(np.uint64)).sum(axis=1)
        operators = PauliWords(np.zeros((model.num_wires, count), bool))
        operators.masks[self._visible] = masks
        weights = LossWeights(-2 / count * observed, np.full(count, 1 / count)) if differentiate else None
        if self._bit_flip_model:
            means, variances, gradient = self._bit_flip_model._estimate(values, operators, weights)
        else:
            strings = model._samples("MMD", samples, seed)
            means, variances, gradient = model._estimate(values, operators, strings, weights)
        gaps = means**2 - variances - 2 * means * observed + (rows * observed**2 - 1) / (rows - 1)
        return float(gaps.mean()), gradient


def _check_bandwidths(bandwidth: object) -> list[float]:
    widths = np.atleast_1d(finite_array("MMD: bandwidth", bandwidth))
    if widths.ndim > 1 or not widths.size or widths.min() <= 0:
        raise InvalidValueError(
            f"MMD: bandwidth must be a positive number or a list of them, got {show(bandwidth)}"
        )
    return list(widths.tolist())

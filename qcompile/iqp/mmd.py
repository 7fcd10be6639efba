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
from qcompile.iqp.estimator import Target
from qcompile.iqp.model import Gradient, Model, Params, shaped_like
from qcompile.iqp.planes import pack
from qcompile.iqp.twin import BitFlipModel
from qcompile.iqp.words import Words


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
        self._twin = model if isinstance(model, BitFlipModel) else None
        self._model = model._model if isinstance(model, BitFlipModel) else model
        self._visible = check_visible("MMD", wires, self._model.num_wires)
        self._data = pack(check_data("MMD", data, width=len(self._visible), least=2).T)
        self._bandwidths = _check_bandwidths(bandwidth)
        self._operators = check_count("MMD", "operators", operators, 1)
        self._samples = check_count("MMD", "samples", samples, 2)
        self._sqrt, self._average = check_flag("MMD", "sqrt", sqrt), check_flag("MMD", "average", average)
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
        """What decides the loss, for a checkpoint."""
        model, is_twin = self._model, self._twin is not None
        settings = self._visible, self._bandwidths, self._operators, self._samples, self._sqrt, self._average
        return {
            "model": (model._plan.gates, model._state, model._phase, is_twin),
            "data": self._data,
            "loss settings": settings,
        }

    def _evaluate(
        self, params: Params, seed: Any, *, differentiate: bool
    ) -> tuple[float | Array, dict[str, Array]]:
        values, random = self._model._values("MMD", params), check_seed("MMD", seed)
        losses, gradients = [], []
        for width in self._bandwidths:
            masks = self._draw_masks(random, -math.expm1(-0.5 / width / width) / 2)
            loss, gradient = self._squared(values, masks, self._samples, random, differentiate)
            if self._sqrt:
                root = math.sqrt(abs(loss))
                slope = math.copysign(0.5 / root, loss) if root else 0.0
                loss, gradient = root, {name: slope * part for name, part in gradient.items()}
            losses.append(loss)
            gradients.append(gradient)
        apart = {name: np.array([each[name] for each in gradients]) for name in gradients[0]}
        if not self._average:
            return np.array(losses), apart
        return float(np.mean(losses)), {name: np.asarray(parts.mean(axis=0)) for name, parts in apart.items()}

    def _draw_masks(self, random: np.random.Generator, chance: float) -> Array:
        """Independent bits, for each visible wire and operator. Few are set, so their places are drawn."""
        masks = np.zeros((len(self._visible), self._operators), bool)
        count = random.binomial(masks.size, chance)
        masks.ravel()[random.choice(masks.size, count, replace=False, shuffle=False)] = True
        return masks

    def _squared(
        self, values: dict[str, Array], masks: Array, samples: Any, seed: Any, differentiate: bool
    ) -> tuple[float, dict[str, Array]]:
        """The mean over the masks of (μ² - e²) - 2μd + (m·d² - 1)/(m - 1), for m rows of data with mean d."""
        model, rows, operators = self._model, self._data.size, masks.shape[1]
        parities = self._data.parities(pack(masks), model._plan.threads).planes
        observed = 1 - 2 / rows * np.bitwise_count(parities.view(np.uint64)).sum(axis=1)
        words = Words(np.zeros((model.num_wires, operators), bool))
        words.flips[self._visible] = masks
        target = (
            Target(-2 / operators * observed, np.full(operators, 1 / operators)) if differentiate else None
        )
        means, variances, gradient = (
            self._twin._estimate(values, words, target)
            if self._twin
            else model._estimate(values, words, model._samples("MMD", samples, seed), target)
        )
        gaps = means**2 - variances - 2 * means * observed + (rows * observed**2 - 1) / (rows - 1)
        return float(gaps.mean()), gradient


def _check_bandwidths(bandwidth: object) -> list[float]:
    widths = np.atleast_1d(finite_array("MMD: bandwidth", bandwidth))
    if widths.ndim > 1 or not widths.size or widths.min() <= 0:
        raise InvalidValueError(
            f"MMD: bandwidth must be a positive number or a list of them, got {show(bandwidth)}"
        )
    return list(widths.tolist())

"""Tell from the losses so far whether a run should end.

Differences of losses are compared with each other, so a factor or a constant in the loss changes nothing.
"""

from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np

from qcompile._support.arrays import Array

Status: TypeAlias = Literal["converged", "max_steps", "diverged", "early_stopped", "interrupted"]

_ROUNDING = 1e-6
"""Scatter below this share of the loss's fall is taken for rounding, as in single precision."""
_NOISY_WINDOWS = 20
"""A loss with more scatter is not judged on fewer windows, since slow learning hides in the noise."""
_PRECISION = 3e-3
"""The share of the loss's fall that noise may hide when a run is called converged."""


class History:
    """The losses of a run in windows of `interval` steps, in units of the largest."""

    def __init__(self, losses: Sequence[float], interval: int) -> None:
        windows = np.reshape(losses, (-1, interval))
        self._unit = float(np.abs(windows).max()) or 1.0  # so that squares neither overflow nor underflow
        self._windows: Array = windows / self._unit
        self._last = self._windows[-1]
        self._fall = float(self._windows[0].max() - self._last.mean())

    def has_changed(self) -> bool:
        """By more than rounding."""
        return bool(np.ptp(self._windows) > 1e-13)

    def falls_steadily(self) -> bool:
        """At every step of the last two windows, as a noisy loss does not."""
        return bool(np.all(np.diff(self._windows[-2:].ravel()) < 0))

    def has_climbed(self) -> bool:
        """Whether every loss of the last window is above all those of the first."""
        return bool(self._last.min() > self._windows[0].max())

    def ends_high(self) -> bool:
        """Whether the last window is above the first loss, by over half the range of all losses."""
        return bool(self._last.mean() - self._windows[0, 0] > np.ptp(self._windows) / 2)

    def has_passed_its_minimum(self) -> bool:
        """Whether the last third of the run lies above the best stretch of that length, outliers apart."""
        count = max(len(self._windows) // 3, 1)
        first = int(np.convolve(self._windows.mean(axis=1), np.ones(count), "valid").argmin())
        best, late = self._windows[first : first + count], self._windows[-count:]
        rise = np.quantile(late, 0.1) - np.quantile(best, 0.9)
        return bool(rise > _ROUNDING * np.ptp(self._windows) + 1e-13)

    def is_level(self, tolerance: float) -> bool:
        before, last = self._windows[-2:]
        change = abs((before - last).mean())
        scatter = max(before.std(), last.std())
        error = scatter * np.sqrt(2 / len(last))
        # From the median, since the first losses may be so high that any change is small beside them.
        late_fall = np.median(self._windows[0]) - last.mean()
        if change + 3 * error <= max(tolerance * late_fall, 4 * np.spacing(np.abs(last).max())):
            return True
        if scatter <= _ROUNDING * self._fall and change <= 2 * last.std() * np.sqrt(2 / len(last)):
            return True
        return self._is_level_in_noise(tolerance)

    def is_stationary(self, gradient: Array, move: Array, tolerance: float) -> bool:
        """Whether the last update shows that a level loss is not just the work of a bad step size."""
        slopes = gradient / self._unit
        if not self.has_changed():  # the steps may be too small to show
            return bool(np.abs(slopes).max() <= 1e-14)
        promised_fall = abs(slopes @ move)  # it is large if the steps jump to and fro across a valley
        return bool(promised_fall <= max(tolerance, _PRECISION) * np.ptp(self._windows))

    def _is_level_in_noise(self, tolerance: float) -> bool:
        """Compare the last two thirds of the run. Near losses are correlated, so a window counts as one."""
        if len(self._windows) < _NOISY_WINDOWS:
            return False
        count = len(self._windows) // 3
        middle, last = self._windows[-2 * count :].mean(axis=1).reshape(2, count)
        error = last.std(ddof=1) * np.sqrt(2 / count)
        change = middle.mean() - last.mean()
        return bool(-3 * error <= change <= error and 3 * error <= max(tolerance, _PRECISION) * self._fall)


def is_time_to_judge(step: int, interval: int) -> bool:
    """After each window from the second on. A verdict reads all losses, so a long run gets fewer of them."""
    windows, rest = divmod(step, interval)
    spacing = 2 ** (windows // 128).bit_length()  # 1 below 128 windows, 2 below 256, 4 below 512, and so on
    return windows >= 2 and rest == 0 and windows % spacing == 0


def verdict(
    training: History,
    validation: History | None,
    tolerance: float,
    *,
    gradient: Array,
    move: Array,
    has_left_start: bool,
) -> Status | None:
    """`gradient` and `move` are those of the last update."""
    is_at_rest = training.is_level(tolerance) and training.is_stationary(gradient, move, tolerance)
    # At a minimum, rounding alone can lift the loss. The parameters then stay where they were.
    if has_left_start and (training.has_climbed() or (is_at_rest and training.ends_high())):
        return None if validation and validation.falls_steadily() else "diverged"
    if validation is None:
        return "converged" if is_at_rest else None
    # An error rate can stay level for long while the model learns, so it cannot end a noisy run by itself.
    has_learned = is_at_rest or (validation.has_changed() and training.falls_steadily())
    if has_learned and validation.is_level(tolerance):
        return "converged"
    return "early_stopped" if validation.has_passed_its_minimum() else None

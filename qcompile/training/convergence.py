"""Tell from the losses so far whether a run should end.

Differences of losses are compared only with each other, so scaling or shifting the loss changes nothing.
The *fall* is how far the loss has come down since the first window. A loss is *level* once it has stopped
falling, in one of the three ways of `History.is_level`.
"""

from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np

from qcompile._support.arrays import Array

Status: TypeAlias = Literal["converged", "max_steps", "diverged", "early_stopped", "interrupted"]

_ROUNDING = 1e-6
"""Scatter below this fraction of the fall is taken for rounding, as in single precision."""
_NOISY_WINDOWS = 20
"""A noisy loss is judged on at least this many windows, since slow learning hides in the noise."""
_PRECISION = 3e-3
"""The fraction of the fall that noise may still hide when a run is called converged."""
_FEWEST_VALIDATIONS = 10
"""A window of sparse validation losses grows to this many, or chance alone could stop a run."""


class History:
    """The losses of a run in windows of `interval` steps, divided by the largest of them."""

    def __init__(self, losses: Sequence[float], interval: int) -> None:
        windows = np.reshape(losses, (-1, interval))
        self._unit = float(np.abs(windows).max()) or 1.0  # so that squares neither overflow nor underflow
        self._windows: Array = windows / self._unit
        self._last = self._windows[-1]
        self._fall = float(self._windows[0].max() - self._last.mean())

    def has_changed(self) -> bool:
        """Whether the loss has ever changed by more than rounding."""
        return bool(np.ptp(self._windows) > 1e-13)

    def falls_steadily(self) -> bool:
        """Whether the loss fell at every step of the last two windows, which a noisy loss would not."""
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
        best = self._windows[first : first + count]
        rise = np.quantile(self._windows[-count:], 0.1) - np.quantile(best, 0.9)
        return bool(rise > _ROUNDING * np.ptp(self._windows) + 1e-13)

    def is_level(self, tolerance: float) -> bool:
        """Whether the loss has stopped falling: within the tolerance, within rounding, or within noise."""
        before, last = self._windows[-2:]
        change = abs((before - last).mean())
        scatter = max(before.std(), last.std())
        error = scatter * np.sqrt(2 / len(last))
        # Measure from the median, since the first losses may be so high that any change is small beside them.
        late_fall = np.median(self._windows[0]) - last.mean()
        if change + 3 * error <= max(tolerance * late_fall, 4 * np.spacing(np.abs(last).max())):
            return True
        if scatter <= _ROUNDING * self._fall and change <= 2 * last.std() * np.sqrt(2 / len(last)):
            return True
        return self._is_level_in_noise(tolerance)

    def is_stationary(self, gradient: Array, move: Array, step_fraction: float, tolerance: float) -> bool:
        """Whether the last update shows that a level loss is not just the work of a bad step size."""
        slopes = gradient / self._unit
        if not self.has_changed():  # the steps may be too small to show
            return bool(np.abs(slopes).max() <= 1e-14)
        predicted_fall = abs(slopes @ move)  # this is large if the steps jump to and fro across a valley
        return bool(predicted_fall < step_fraction * max(tolerance, _PRECISION) * np.ptp(self._windows))

    def _is_level_in_noise(self, tolerance: float) -> bool:
        """Compare the last two thirds of the run. Nearby losses are correlated, so a window is one sample."""
        if len(self._windows) < _NOISY_WINDOWS:
            return False
        count = len(self._windows) // 3
        middle, last = self._windows[-2 * count :].mean(axis=1).reshape(2, count)
        error = last.std(ddof=1) * np.sqrt(2 / count)
        change = middle.mean() - last.mean()
        return bool(-3 * error <= change <= error and 3 * error <= max(tolerance, _PRECISION) * self._fall)


def validation_history(losses: Sequence[float], interval: int, steps_apart: int) -> History | None:
    """The latest whole windows of losses that were taken `steps_apart`, or None if there are not yet two."""
    window = max(interval // steps_apart, min(interval, _FEWEST_VALIDATIONS))
    return History(losses[len(losses) % window :], window) if len(losses) >= 2 * window else None


def is_time_to_judge(step: int, interval: int) -> bool:
    """Judge after each window from the second on, and less often in a long run: it reads all the losses."""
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
    step_fraction: float,
    has_left_start: bool,
) -> Status | None:
    """Return the status that the run ends with, or None. `gradient` and `move` are of the last update.

    `step_fraction` is that update's step size over the largest so far. A schedule that has run down to
    nothing makes any loss level.
    """
    is_at_rest = training.is_level(tolerance) and training.is_stationary(
        gradient, move, step_fraction, tolerance
    )
    # At a minimum, rounding alone can lift the loss. The parameters then stay where they were.
    if has_left_start and (training.has_climbed() or (is_at_rest and training.ends_high())):
        still_improves = validation is not None and validation.falls_steadily()
        return None if still_improves else "diverged"
    if validation is None:
        return "converged" if is_at_rest else None
    # An error rate can stay level for long while the model learns, so it cannot end a noisy run by itself.
    has_learned = is_at_rest or (validation.has_changed() and training.falls_steadily())
    if has_learned and validation.is_level(tolerance):
        return "converged"
    return "early_stopped" if validation.has_passed_its_minimum() else None

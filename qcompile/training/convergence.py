"""Tell from the losses so far whether a run should end."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np

Status: TypeAlias = Literal["converged", "max_steps", "diverged", "early_stopped", "interrupted"]


def verdict(
    losses: Sequence[float], validation_losses: Sequence[float], interval: int, tolerance: float
) -> Status | None:
    """Compare the last `interval` losses with those before, after every so many steps."""
    if len(losses) % interval or len(losses) < 2 * interval:
        return None
    training, watched = (_trend(each, interval, tolerance) for each in (losses, validation_losses or losses))
    if watched == "fell":
        return None
    if training == "rose":  # a bounded validation loss, such as an error rate, stays level in an explosion
        return "diverged"
    return "early_stopped" if watched == "rose" else "converged"


def _trend(losses: Sequence[float], interval: int, tolerance: float) -> Literal["rose", "level", "fell"]:
    windows = np.reshape(losses[-2 * interval :], (2, interval))
    scale = max(np.abs(windows).max(), 1.0)  # the squares of an exploding loss would overflow
    before, after = (windows / scale).mean(axis=1)
    # The smaller spread, since an explosion would otherwise hide in its own.
    noise = np.sqrt(2 / interval) * (windows / scale).std(axis=1).min()
    if after - before > 4 * noise + tolerance / scale:
        return "rose"
    return "level" if before - after < noise + tolerance / scale else "fell"

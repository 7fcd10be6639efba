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
    trend = _trend(validation_losses or losses, interval, tolerance)
    if trend == "rose":
        return "diverged" if _trend(losses, interval, tolerance) == "rose" else "early_stopped"
    return "converged" if trend == "level" else None


def _trend(losses: Sequence[float], interval: int, tolerance: float) -> Literal["rose", "level", "fell"]:
    windows = np.reshape(losses[-2 * interval :], (2, interval))
    scale = max(np.abs(windows).max(), 1.0)  # the squares of an exploding loss would overflow
    before, after = (windows / scale).mean(axis=1)
    # The smaller spread, since an explosion would otherwise hide in its own.
    noise = np.sqrt(2 / interval) * (windows / scale).std(axis=1).min()
    if after - before > 4 * noise + tolerance / scale:
        return "rose"
    return "level" if before - after < noise + tolerance / scale else "fell"

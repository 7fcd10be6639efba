"""Find the histories' states that are equal up to a phase, as many are once their syndromes are measured."""

from typing import Any

import numpy as np

from qcompile._support.arrays import Array

_FEWEST_STATES, _MOST_AMPLITUDES = 8, 1 << 16
_ROUNDINGS = 16
"""How many times the precision two amplitudes may differ by, and still be equal."""


class EqualStates:
    """A search costs about as much as a stage. So after each that finds little, it waits twice as long."""

    def __init__(self) -> None:
        self._wait = self._pause = 0

    def representatives(self, states: Any, width: int) -> Array:
        """For each state, the row of the first that equals it. `width` is the lanes of their layout."""
        rows = np.arange(len(states))
        self._wait -= 1
        if (
            self._wait > 0
            or not isinstance(states, np.ndarray)
            or len(rows) < _FEWEST_STATES
            or states.shape[1] > _MOST_AMPLITUDES
        ):
            return rows
        parts = states.view(states.real.dtype)
        # The overlap with a fixed vector gives the phase, and its size tells most different states apart.
        real, imag = np.cos(np.arange(parts.shape[1]) ** 2.0 + 1).reshape(-1, 2, width).swapaxes(0, 1)
        probe = np.stack([np.stack(each, axis=1).ravel() for each in ((real, imag), (-imag, real))], axis=1)
        overlaps = (parts @ probe.astype(parts.dtype)).view(states.dtype)[:, 0]
        precision = np.finfo(parts.dtype).eps
        _, firsts, numbers = np.unique(
            np.round(np.abs(overlaps) / precision**0.6), return_index=True, return_inverse=True
        )
        candidates = np.flatnonzero((firsts[numbers] != rows) & (overlaps != 0))
        turns = overlaps[candidates] * overlaps[firsts[numbers[candidates]]].conj()
        turns = (turns / np.abs(turns).clip(np.finfo(parts.dtype).tiny))[:, None, None]
        by_parts = parts.reshape(len(rows), -1, 2, width)
        own, first = by_parts[candidates], by_parts[firsts[numbers[candidates]]]
        own[:, :, 0] -= turns.real * first[:, :, 0] - turns.imag * first[:, :, 1]
        own[:, :, 1] -= turns.real * first[:, :, 1] + turns.imag * first[:, :, 0]
        differences = own.reshape(len(candidates), parts.shape[1])
        equal = candidates[np.vecdot(differences, differences) < (_ROUNDINGS * precision) ** 2]
        rows[equal] = firsts[numbers[equal]]
        self._pause = 0 if 8 * len(equal) > len(rows) else min(2 * self._pause + 1, 64)
        self._wait = self._pause
        return rows

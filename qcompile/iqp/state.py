"""An initial state that is a sum of a few basis states, Σ c_k |x_k⟩."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from qcompile._support.arrays import Array
from qcompile._support.errors import InvalidTypeError, InvalidValueError
from qcompile._support.states import unit_vectors
from qcompile._support.validation import show
from qcompile.iqp.arguments import check_bits
from qcompile.iqp.planes import BitStrings, pack, signed_product


class InitialState(NamedTuple):
    """The bits of each basis state, and its amplitude. The fields' names go into a checkpoint's digest."""

    rows: Array
    amplitudes: Array

    def overlaps(self, masks: Array, samples: BitStrings, threads: int | None) -> Array:
        """Return A(z)·conj(A(z⊕a)) for each mask a and sample z, where A(z) = Σ c_k (-1)^{x_k·z}."""
        states = pack(self.rows.T)
        signs = samples.parities(states, threads).signs()
        shifts = states.parities(pack(masks), threads).signs()[:, : states.size]
        terms = np.vstack([self.amplitudes, shifts * self.amplitudes])
        # Row 0 of the sums is A(z), and each later row is A(z⊕a) for one mask.
        sums = signed_product(terms.real.copy(), signs) + 1j * signed_product(terms.imag.copy(), signs)
        overlaps: Array = sums[0] * sums[1:].conj()
        return overlaps


def check_state(user: str, state: Any, width: int) -> InitialState:
    if isinstance(state, Mapping):
        for key in state:
            if not isinstance(key, str) or len(key) != width or not set(key) <= {"0", "1"}:
                raise InvalidValueError(
                    f"{user}: a key of initial_state must be a string of {width} bits, got {show(key)}"
                )
        state = np.array([list(map(int, key)) for key in state]).reshape(-1, width), list(state.values())
    if not isinstance(state, tuple | list) or len(state) != 2:
        raise InvalidTypeError(
            f"{user}: initial_state must be a dict like {{'00': 0.6, '11': 0.8j}}, or a pair of bit rows "
            f"and amplitudes, got {show(state)}"
        )
    rows = check_bits(user, "the basis states of initial_state", state[0], width=width, least=1)
    if len(np.unique(rows, axis=0)) < len(rows):
        raise InvalidValueError(f"{user}: initial_state lists a basis state twice; add up its amplitudes")
    amplitudes = unit_vectors(
        f"{user}: the amplitudes of initial_state", state[1], len(rows), np.complex128, batch=False
    )
    return InitialState(rows, amplitudes / np.sqrt(np.sum(np.abs(amplitudes) ** 2)))

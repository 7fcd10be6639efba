"""Cirq's classical conditions, as the values of measured bits for which they hold."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

import cirq
import numpy as np
from numpy.typing import NDArray

from qcompile._support.errors import InvalidValueError
from qcompile.frontend.circuits.recording import Bit

Case: TypeAlias = dict[Bit, int]
"""The values that some bits must have."""

_MAX_OUTCOMES = 1 << 12
_KNOWN = ("KeyCondition", "BitMaskKeyCondition", "SympyCondition")
"""Each of these reads one record of each of its keys."""


class Records:
    """The bits of every measurement so far, by key."""

    def __init__(self) -> None:
        self._by_key: dict[Any, list[Sequence[Bit]]] = {}
        self.read: set[Bit] = set()
        """The bits that a condition has read."""

    def add(self, key: Any, bits: Sequence[Bit]) -> None:
        self._by_key.setdefault(key, []).append(bits)

    def cases(self, conditions: Iterable[Any], within: Case) -> list[Case]:
        """Cases that exclude each other, and cover the outcomes in `within` where all conditions hold."""
        cases = [within]
        for condition in sorted(conditions, key=str):
            found = self._cases_of(condition)
            cases = [
                case | other
                for case in cases
                for other in found
                if all(case.get(bit, value) == value for bit, value in other.items())
            ]
        return cases

    def _cases_of(self, condition: Any) -> list[Case]:
        if not any(type(condition) is getattr(cirq, name, None) for name in _KNOWN):
            raise InvalidValueError(f"a {type(condition).__name__} is not supported; use {', '.join(_KNOWN)}")
        index, records = getattr(condition, "index", -1), {}
        for key in sorted(condition.keys):
            try:
                records[key] = self._by_key[key][index]
            except LookupError:
                which = "" if index == -1 else f" with index {index}"
                raise InvalidValueError(f"no measurement of the key '{key}'{which} comes before it") from None
        bits = [bit for record in records.values() for bit in record]
        self.read.update(bits)
        if math.prod(bit._levels for bit in bits) > _MAX_OUTCOMES:
            raise InvalidValueError(
                f"the condition {condition} reads {len(bits)} bits, with over {_MAX_OUTCOMES:,} outcomes; "
                "measure the qubits that it needs under a key of their own"
            )
        shapes = tuple((key, tuple(bit._levels for bit in record)) for key, record in records.items())
        return list(_cover(_truth_table(condition, index, shapes), bits))


@lru_cache(maxsize=64)
def _truth_table(condition: Any, index: int, shapes: tuple[tuple[Any, tuple[int, ...]], ...]) -> NDArray[Any]:
    """Cirq's own verdict on each outcome, with an axis for each bit."""
    table = np.empty([levels for _, shape in shapes for levels in shape], np.bool_)
    qubits = {key: cirq.LineQid.for_qid_shape(shape) for key, shape in shapes}
    for outcome in np.ndindex(table.shape):
        store, digits = cirq.ClassicalDataDictionaryStore(), iter(outcome)
        for key, measured in qubits.items():
            record = [next(digits) for _ in measured]
            for _ in range(index + 1 if index >= 0 else -index):  # enough copies for the index to find one
                store.record_measurement(key, record, measured)
        try:
            table[outcome] = condition.resolve(store)
        except (TypeError, ValueError, IndexError) as error:
            raise InvalidValueError(f"Cirq cannot decide the condition {condition}: {error}") from None
    return table


def _cover(table: NDArray[Any], bits: Sequence[Bit]) -> Iterator[Case]:
    """The leaves of a decision tree, which asks only for the bits that matter."""
    if not table.any():
        return
    if table.all():
        yield {}
    elif (table == table[0]).all():
        yield from _cover(table[0], bits[1:])
    else:
        for value, rest in enumerate(table):
            yield from ({bits[0]: value} | case for case in _cover(rest, bits[1:]))

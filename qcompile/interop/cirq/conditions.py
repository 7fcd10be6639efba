"""Convert Cirq's classical conditions to the values of measured bits for which they hold."""

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

import cirq
import numpy as np

from qcompile._support.errors import InvalidValueError
from qcompile.frontend.circuits.recording import Bit
from qcompile.interop.measurements import decision_tree

Case: TypeAlias = dict[Bit, int]
"""The values that some bits must have."""

_MAX_OUTCOMES = 1 << 12
_SUPPORTED = ("KeyCondition", "BitMaskKeyCondition", "SympyCondition")
"""Each of these conditions reads one measurement of each of its keys."""
_LATEST = -1
"""The index of a key's latest measurement."""


class MeasurementRecords:
    """The bits of every measurement so far, by its key."""

    def __init__(self) -> None:
        self._by_key: dict[Any, list[Sequence[Bit]]] = {}
        self.read_by_conditions: set[Bit] = set()
        self.in_loops: set[Any] = set()
        """The keys that are measured an unknown number of times."""

    def add(self, key: Any, bits: Sequence[Bit]) -> None:
        self._by_key.setdefault(key, []).append(bits)

    def latest(self, key: Any) -> Sequence[Bit]:
        return self._record(key, _LATEST)

    def cases(self, conditions: Iterable[Any], enclosing: Case) -> list[Case]:
        """Disjoint cases that cover the outcomes where the enclosing case and all the conditions hold."""
        cases = [enclosing]
        for condition in sorted(conditions, key=str):
            new_cases = self._cases_of(condition)
            cases = [
                case | new
                for case in cases
                for new in new_cases
                if all(case.get(bit, value) == value for bit, value in new.items())
            ]
        return cases

    def _cases_of(self, condition: Any) -> list[Case]:
        if not any(type(condition) is getattr(cirq, name, None) for name in _SUPPORTED):
            raise InvalidValueError(
                f"a {type(condition).__name__} is not supported; use {', '.join(_SUPPORTED)}"
            )
        index = getattr(condition, "index", _LATEST)
        records = {key: self._record(key, index) for key in sorted(condition.keys)}
        bits = [bit for record in records.values() for bit in record]
        self.read_by_conditions.update(bits)
        if math.prod(bit._levels for bit in bits) > _MAX_OUTCOMES:
            raise InvalidValueError(
                f"the condition {condition} reads {len(bits)} bits, with over {_MAX_OUTCOMES:,} outcomes; "
                "measure the qubits that it needs under a key of their own"
            )
        shapes = tuple((key, tuple(bit._levels for bit in record)) for key, record in records.items())
        return [
            {bits[position]: value for position, value in case.items()}
            for case in _cases_by_position(condition, index, shapes)
        ]

    def _record(self, key: Any, index: int) -> Sequence[Bit]:
        if index != _LATEST and key in self.in_loops:
            raise InvalidValueError(
                f"repeat_until keeps only the latest outcome of '{key}', not index {index}"
            )
        try:
            return self._by_key[key][index]
        except LookupError:
            which = "" if index == _LATEST else f" with index {index}"
            raise InvalidValueError(f"no measurement of the key '{key}'{which} comes before it") from None


@lru_cache(maxsize=64)
def _cases_by_position(
    condition: Any, index: int, shapes: tuple[tuple[Any, tuple[int, ...]], ...]
) -> list[dict[int, int]]:
    """Let Cirq decide the condition for every outcome. `shapes` has each key, and the levels of its bits."""
    levels = [num_levels for _, shape in shapes for num_levels in shape]
    qubits = {key: cirq.LineQid.for_qid_shape(shape) for key, shape in shapes}
    copies = index + 1 if index >= 0 else -index  # of each record, so that the index finds one
    table = {}
    for outcome in np.ndindex(*levels):
        store = cirq.ClassicalDataDictionaryStore()
        digits = iter(outcome)
        for key, measured in qubits.items():
            record = [next(digits) for _ in measured]
            for _ in range(copies):
                store.record_measurement(key, record, measured)
        try:
            table[outcome] = bool(condition.resolve(store))
        except (TypeError, ValueError, IndexError) as error:
            raise InvalidValueError(f"Cirq cannot decide the condition {condition}: {error}") from None
    return [case for case, holds in decision_tree(list(enumerate(levels)), table, False) if holds]

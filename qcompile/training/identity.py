"""Digests of what a run was given, by which a checkpoint knows its own problem.

They depend on values alone: not on a process, a machine, or what the compiler makes of a circuit.
"""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from qcompile._support.validation import INITIAL_STATE
from qcompile.frontend.circuits.circuit import Circuit
from qcompile.frontend.circuits.recording import Bit
from qcompile.frontend.gates.table import Instruction
from qcompile.frontend.observables.pauli_sum import PauliSum
from qcompile.ir.expression import Expression, postorder
from qcompile.ir.operations import Constant
from qcompile.programs.program import Program
from qcompile.training.objective import Objective, is_ours


class Identity:
    def __init__(self, objective: Objective) -> None:
        source, keywords = objective.source, dict(objective.keywords)
        self.is_complete = source is not None
        """Whether the digests cover everything. They cannot cover a user's function or object."""
        if isinstance(source, Program) and _is_slice(keywords.get(INITIAL_STATE), source):
            keywords[INITIAL_STATE], self.is_complete = "a slice", False  # all ranks share one file
        self._expressions: dict[Expression, str] = {}
        parts = ({} if source is None else source._identity()) | {"keywords": keywords}
        self.digests = {name: _digest(self._plain(part)) for name, part in parts.items()}

    def _plain(self, value: Any) -> Any:
        """The value in a form that JSON can write. Changing it makes stored checkpoints be refused."""
        match value:
            case None | bool() | int() | float() | str():
                return value
            case complex():
                return [value.real, value.imag]
            case np.inexact():  # `item` would leave a long double as it is
                return self._plain(complex(value) if np.iscomplexobj(value) else float(value))
            case np.integer() | np.bool_():
                return value.item()
            case np.ndarray() if value.dtype.kind in "biufc":
                little_endian = np.ascontiguousarray(value, value.dtype.newbyteorder("<"))
                return [little_endian.dtype.str, value.shape, hashlib.sha256(little_endian.data).hexdigest()]
            case Constant():
                return self._plain(value.array)
            case Expression():
                return self._expression(value)
            case Instruction() if value.location:  # moving a gate within its file changes nothing
                return self._plain(value._replace(location=None))
            case Bit():
                return value._number
            case Circuit():
                return self._plain((value.dims, value._recording.statements, value._confusion))
            case PauliSum():
                # Sorted, since a sum that was built from a set has another order in each process.
                terms = [*value._weights().items(), *value._matrices]
                return sorted(json.dumps(self._plain(term)) for term in terms)
            case Mapping():
                return {json.dumps(self._plain(key)): self._plain(item) for key, item in value.items()}
            case _ if is_ours(value) and (named := _fields_set(value)) is not None:
                return {name.lstrip("_"): self._plain(item) for name, item in named.items()}
            case list() | tuple():
                return [self._plain(item) for item in value]
        self.is_complete = False
        return "unreadable"

    def _expression(self, root: Expression) -> str:
        """Each node is digested once and without recursion, since expressions are shared and can be deep."""
        for node in postorder([root], self._expressions):
            operands = [self._expressions[x] if isinstance(x, Expression) else x for x in node.operands]
            self._expressions[node] = _digest([node.operator, operands, self._plain(node.payload)])
        return self._expressions[root]


def _is_slice(state: Any, program: Program) -> bool:
    return isinstance(state, np.ndarray) and state.shape[-1:] != (program._engine.amplitudes,)


def _fields_set(record: Any) -> dict[str, Any] | None:
    """Those of a dataclass or a named tuple. Defaults are left out, so a new field changes no old digest."""
    if is_dataclass(record):
        defaults = {field.name: field.default for field in fields(record) if field.init}
    elif isinstance(record, tuple):
        defaults = {name: record._field_defaults.get(name, ...) for name in record._fields}  # type: ignore[attr-defined]
    else:
        return None
    values = {name: getattr(record, name) for name in defaults}
    return {
        name: value
        for name, value in values.items()
        if type(value) is not type(defaults[name]) or value != defaults[name]
    }


def _digest(plain: Any) -> str:
    return hashlib.sha256(json.dumps(plain, sort_keys=True).encode()).hexdigest()

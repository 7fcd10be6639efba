"""Compute digests of an objective, by which a checkpoint recognizes the problem that it was written for.

A digest depends on values alone, and not on the process, the machine, or what the compiler makes of a
circuit. Stored checkpoints hold these digests, so any change to them makes users' files be refused.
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
from qcompile.frontend.symbolic.arrays import Symbolic, complex_entries
from qcompile.ir.expression import Expression, postorder
from qcompile.ir.operations import Constant
from qcompile.optimizers.objective import Objective, is_from_qcompile
from qcompile.programs.program import Program


class Identity:
    """An objective's `digests`, with one for each of its parts, such as the circuit or the data."""

    def __init__(self, objective: Objective) -> None:
        builtin = objective.builtin
        keywords = dict(objective.keywords)
        self.is_complete = builtin is not None
        """Whether the digests cover everything. They cannot cover a user's function or object."""
        if isinstance(builtin, Program) and _is_slice(keywords.get(INITIAL_STATE), builtin):
            # Each MPI rank has its own slice of the state, but all ranks share one file.
            keywords[INITIAL_STATE] = "a slice"
            self.is_complete = False
        self._expressions: dict[Expression, str] = {}
        parts = {} if builtin is None else builtin._identity()
        parts["keywords"] = keywords
        self.digests = {name: _digest(self._plain(part)) for name, part in parts.items()}

    def _plain(self, value: Any) -> Any:
        """Return the value in a form that JSON can write."""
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
            case Symbolic():
                return self._plain((value.shape, complex_entries(value)))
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
            case _ if is_from_qcompile(value) and (is_dataclass(value) or isinstance(value, tuple)):
                return {name.lstrip("_"): self._plain(item) for name, item in _set_fields(value).items()}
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


def _set_fields(record: Any) -> dict[str, Any]:
    """Return the fields of a dataclass or a named tuple, without defaults: a new field changes no digest."""
    if is_dataclass(record):
        defaults = {field.name: field.default for field in fields(record) if field.init}
    else:
        defaults = {name: record._field_defaults.get(name, ...) for name in record._fields}
    values = {name: getattr(record, name) for name in defaults}
    return {
        name: value
        for name, value in values.items()
        if type(value) is not type(defaults[name]) or value != defaults[name]
    }


def _digest(plain: Any) -> str:
    return hashlib.sha256(json.dumps(plain, sort_keys=True).encode()).hexdigest()

"""Take in IR that a user has made: a module given to `compile`, or the result of one of the user's passes.

The verifier checks that a module is well formed. A module that is to be compiled must also be one that the
passes can start from, so it is checked further here, and whatever the passes will decide again is removed.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import fields, is_dataclass, replace
from functools import partial
from time import perf_counter
from typing import Any, NoReturn

import numpy as np

from qcompile._support.errors import InvalidTypeError, InvalidValueError, QCompileError
from qcompile._support.states import unit_vectors
from qcompile._support.validation import INITIAL_STATE, show
from qcompile.ir.channels import check_levels
from qcompile.ir.excitations import as_rotation
from qcompile.ir.expression import Expression
from qcompile.ir.gate_algebra import controlled
from qcompile.ir.masks import Span, mask_of
from qcompile.ir.module import Loop, Module, Node, Readout
from qcompile.ir.operations import (
    Block,
    Channel,
    Constant,
    Entry,
    Excitation,
    Gate,
    LevelRotation,
    Linear,
    Matrix,
    Observe,
    Operation,
    Rotation,
    Stochastic,
    Term,
)
from qcompile.ir.printer import quote
from qcompile.ir.transform import (
    derived_from,
    map_operations,
    map_sections,
    map_weights,
    operations,
    without_schedule,
)
from qcompile.ir.verifier import verify
from qcompile.passes.pipeline import PassRun

_MOST_TABLE_BITS = 5
"""A rotation whose words span more independent signs is split, since its table doubles with each."""
_MOST_ITERATIONS = 1 << 53
_REAL_FIELDS = ("weight", "angle", "real", "imag")
"""All other numbers of a module, outside its matrices, are integers."""
_FIXED_FIELDS = ("dims", "parameters", "start", "fresh", "bits", "doubled", "packed")


def accept_module(module: Module) -> Module:
    """An equivalent module for the passes to start from, or an error that quotes the statement at fault."""
    try:
        module = map_sections(
            _frozen(module), lambda body, _: tuple(map_weights(x, _as_scalar) for x in body)
        )
        verify(module)
    except QCompileError:
        raise
    except (AttributeError, TypeError, ValueError) as error:
        raise InvalidTypeError(f"a field of the module has the wrong type ({error})") from error
    _check_header(module)
    module = without_schedule(module)
    for operation in operations(module.body):
        _check_operation(operation, module)
    readouts = tuple(_checked_readout(readout, module) for readout in module.readouts)
    body = map_operations(_running(module.body), partial(_separated, dims=module.dims))
    return replace(
        module, body=body, readouts=readouts, layout=_kept_layout(module), lanes=0, real=False, sector=()
    )


def apply_passes(
    module: Module, passes: Sequence[Callable[[Module], Module]], log: list[PassRun] | None = None
) -> Module:
    for function in passes:
        name, start = _name_of(function), perf_counter()
        try:
            result = function(module)
        except Exception as error:
            raise InvalidValueError(f"the pass {name!r} failed: {type(error).__name__}: {error}") from error
        seconds = perf_counter() - start
        if not isinstance(result, Module):
            raise InvalidTypeError(f"the pass {name!r} must return a Module, got {show(result)}")
        try:
            result = accept_module(_with_targets(result, module))
            _check_same_interface(module, result)
        except QCompileError as error:
            raise InvalidValueError(f"the pass {name!r} returned invalid IR: {error}") from error
        if log is not None:
            log.append(PassRun(name, module, result, seconds))
        module = result
    return module


def _name_of(function: Any) -> str:
    function = getattr(function, "func", function)  # that of a `functools.partial`
    return getattr(function, "__name__", type(function).__name__)


def _frozen(value: Any, field_name: str = "") -> Any:
    """The passes hash what they work on, so turn lists and arrays into tuples or, for numbers, constants."""
    if field_name in ("matrix", "entries") and not isinstance(value, Constant) and not _holds_entries(value):
        return Constant(value)
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if hasattr(value, "_fields"):  # a named tuple
        return type(value)(*map(_frozen, value, value._fields))
    if isinstance(value, list | tuple):
        return tuple(_frozen(item) for item in value)
    if is_dataclass(value) and not isinstance(value, type):
        names = (field.name for field in fields(value) if field.compare)
        return replace(value, **{name: _frozen(getattr(value, name), name) for name in names})
    if isinstance(value, float) and field_name not in _REAL_FIELDS:
        raise TypeError(f"{value} is not an integer")
    return value


def _holds_entries(value: Any) -> bool:
    """Whether these are the entries of a `Matrix`, and not those of a `Diagonal`."""
    return all(isinstance(item, Entry) for item in value)


def _as_scalar(weight: Any) -> Any:
    return weight if isinstance(weight, Expression) else float(weight)


def _refuse(reason: str, culprit: Node | Readout, module: Module) -> NoReturn:
    raise InvalidValueError(f"{reason}, in `{quote(culprit, module)}`")


def _check_header(module: Module) -> None:
    if module.adjoint:
        raise InvalidValueError("an adjoint module cannot be compiled; the forward one gives gradients too")
    if module.ranks > 1:
        raise InvalidValueError("a module that is spread over ranks cannot be compiled; use its lowered IR")
    if module.tangents:
        raise InvalidValueError("a module with tangent wires cannot be compiled; jvp adds them itself")
    if INITIAL_STATE in dict(module.parameters):
        raise InvalidValueError(f"a parameter cannot be named {INITIAL_STATE!r}, which stands for the start")
    if module.start == "resumed":
        raise InvalidValueError("one stage of a circuit's histories cannot be compiled; use its lowered IR")
    if not module.dims or not module.readouts:
        raise InvalidValueError("a module needs at least one wire and one readout, such as `read state`")
    stored = {*module.stored_wires, *dict(module.packed)}
    for row in range(module.doubled):
        if not module.is_bit(row) and (row in stored) != (row + module.doubled in stored):
            raise InvalidValueError(f"the layout must hold both the row and the column of wire {row}")


def _check_operation(operation: Operation, module: Module) -> None:
    if isinstance(operation, Stochastic) and (module.doubled or module.packed):
        _refuse(
            "a channel, a measurement or a reset cannot act on doubled or packed wires", operation, module
        )
    if (operation.moves | operation.reads) & mask_of(dict(module.packed)):
        _refuse("a packed wire is changed and read through its qubits", operation, module)
    if isinstance(operation, Channel):
        check_levels("a channel", len(operation.branches[0].summands[0].matrix.array))
    if module.doubled:
        return
    if isinstance(operation, Linear):
        _refuse("a linear map acts only on doubled wires; write a channel", operation, module)
    if isinstance(operation, Gate | Excitation | Matrix):
        targets = replace(operation, controls=())
        if (targets.moves | targets.reads) & module.bits:
            _refuse("a bit can only be a gate's control", operation, module)


def _checked_readout(readout: Readout, module: Module) -> Readout:
    kind, observed = readout.kind, 0
    for part in operations(readout.body):
        observed |= part.moves | part.reads
    if kind == "values" and (observed or not all(isinstance(part, Observe) for part in readout.body)):
        _refuse("a readout of values holds only terms of the identity", readout, module)
    if kind in ("expval", "values", "samples") and readout.size < 1:
        _refuse("the size of this readout must be at least 1", readout, module)
    if kind == "variance" and readout.size != 1:
        _refuse("a variance has one observable", readout, module)
    if readout.body and kind not in ("expval", "values", "variance"):
        _refuse("only an expval or a variance holds observations", readout, module)
    if not readout.wires and kind in ("probabilities", "samples"):
        _refuse("this readout needs at least one wire", readout, module)
    if (observed | mask_of(readout.wires)) & module.bits and kind not in ("probabilities", "samples"):
        _refuse("only probabilities and samples can read a bit", readout, module)
    qubits = [position for position, wire in enumerate(readout.wires) if module.dims[wire] == 2]
    invertible = qubits if kind in ("probabilities", "samples") else []
    if Counter(readout.inverted) - Counter(invertible):
        _refuse(
            "`inverted` lists the positions of qubits in probabilities or samples, once each", readout, module
        )
    if module.doubled and (observed | mask_of(readout.wires)) >> module.doubled:
        _refuse("a readout of a density matrix names its row wires", readout, module)
    if kind == "schmidt" and not (
        0 < len(readout.wires) < len(module.dims) and readout.wires == tuple(range(len(readout.wires)))
    ):
        _refuse("this readout needs the first wires in order, and not all of them", readout, module)
    if kind != "fidelity":
        return readout
    if readout.target is None:
        _refuse(
            "IR text does not hold a fidelity's target; read `density`, or set the readout's target",
            readout,
            module,
        )
    levels = int(np.prod([module.dims[wire] for wire in readout.wires], dtype=object))
    target = unit_vectors("a fidelity's target", readout.target, levels, np.complex128, batch=False)
    return replace(readout, target=target.copy())


def _running(body: Iterable[Node]) -> tuple[Node, ...]:
    """The body without the loops of no iterations."""
    nodes: list[Node] = []
    for node in body:
        if not isinstance(node, Loop):
            nodes.append(node)
        elif node.count > _MOST_ITERATIONS:
            raise InvalidValueError(f"a loop may have at most 2^53 iterations, got {show(node.count)}")
        elif node.count or node.given is not None:
            nodes.append(replace(node, body=_running(node.body)))
    return tuple(nodes)


def _separated(operation: Operation, dims: tuple[int, ...]) -> list[Operation]:
    """Take apart what fusion has joined, where the passes could not work on it as it is."""
    if isinstance(operation, Block):
        members = (
            derived_from(controlled(each, operation.controls), operation) for each in operation.members
        )
        return [part for member in members for part in _separated(member, dims)]
    if isinstance(operation, Excitation):
        return _separated(as_rotation(operation), dims)
    if isinstance(operation, LevelRotation) and dims[operation.wire] == 2:  # only a qudit has a kernel for it
        flips, is_reversed = 1 << operation.wire, operation.imaginary and operation.levels == (1, 0)
        term = Term(-operation.angle if is_reversed else operation.angle, flips if operation.imaginary else 0)
        return [Rotation(flips, (term,), operation.controls, origins=operation.origins)]
    if (
        isinstance(operation, Rotation)
        and len(Span(term.signs for term in operation.terms)) > _MOST_TABLE_BITS
    ):
        return [replace(operation, terms=(term,)) for term in operation.terms]
    return [operation]


def _kept_layout(module: Module) -> tuple[int, ...]:
    """The passes choose a layout again. They cannot find out which doubled or packed wires are in use."""
    if not module.doubled and not module.packed:
        return ()
    qubits = [qubit for _, qubits in reversed(module.packed) for qubit in qubits]
    others = [wire for wire in module.stored_wires if wire not in qubits and wire not in dict(module.packed)]
    return (*others, *qubits)


def _with_targets(result: Module, given: Module) -> Module:
    """A pass that goes through the text loses the targets of fidelities."""
    if all(each.target is None for each in given.readouts) or len(result.readouts or ()) != len(
        given.readouts
    ):
        return result
    pairs = zip(result.readouts, given.readouts, strict=True)
    return replace(result, readouts=tuple(replace(new, target=old.target) for new, old in pairs))


def _check_same_interface(given: Module, result: Module) -> None:
    """The program's arguments and results must keep their shapes and their meaning."""
    for name in _FIXED_FIELDS:
        if getattr(result, name) != getattr(given, name):
            raise InvalidValueError(f"it changed the module's {name}; a pass may change only the body")
    # A readout's observables need not be the user's: with shots or noise they are terms or squares of those.
    before, after = (
        [(replace(readout, body=()), Counter(readout.body)) for readout in module.readouts]
        for module in (given, result)
    )
    if before != after:
        raise InvalidValueError("it changed the readouts; a pass may change only the body")

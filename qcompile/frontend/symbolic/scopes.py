"""The scope of a symbolic value: the parameter declarations and the loops that it was built from.

A circuit uses the scope to refuse a value from another circuit, or from a loop that has ended. The IR
expression is not enough for that, since it names a parameter without its shape, and a loop only by its depth.
The scope of an observable also holds its symbolic matrices, which a program checks to be Hermitian.

A scope is a tree of unions and not a set, because merging sets would make a sum over many parameters take
quadratic time. The tree reuses the IR's `Expression` node, which is interned and can be pickled and walked
without recursion. A scope never becomes part of the IR.
"""

from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

from qcompile._support.errors import InvalidValueError
from qcompile.ir.expression import Expression, Scalar, postorder

Scope: TypeAlias = Expression


class Declaration(NamedTuple):
    """A parameter's shape, and the type of its entries: float, complex or int."""

    shape: tuple[int, ...]
    dtype: type = float

    @property
    def real_shape(self) -> tuple[int, ...]:
        """Its shape in the IR, where a last axis holds the two parts of a complex entry."""
        return (*self.shape, 2) if self.dtype is complex else self.shape

    def __str__(self) -> str:
        return str(self.shape) if self.dtype is float else f"{self.shape}, dtype={self.dtype.__name__}"


class HermitianMatrix(NamedTuple):
    wires: tuple[int, ...]
    parts: tuple[Scalar, ...]
    """The real and the imaginary part of each entry in turn."""


Declarations: TypeAlias = Mapping[str, Declaration]

CONSTANT: Scope = Expression("union")


def declaration(name: str, declared: Declaration) -> Scope:
    return Expression("declaration", (), (name, declared))


def hermitian(matrix: HermitianMatrix) -> Scope:
    return Expression("hermitian", (), matrix)


def hermitians_of(scope: Scope) -> list[HermitianMatrix]:
    return [node.payload for node in postorder([scope]) if node.operator == "hermitian"]


def loop() -> Scope:
    """Return the scope of a new loop's variables, which is unequal to every other scope."""
    return Expression("loop", (), object())


def in_loop(scope: Scope) -> bool:
    return any(node.operator == "loop" for node in postorder([scope]))


def merge(left: Scope, right: Scope) -> Scope:
    if right is CONSTANT or right is left or right in left.operands:
        return left
    return right if left is CONSTANT else Expression("union", (left, right))


def declarations_of(scope: Scope) -> Declarations:
    return dict(node.payload for node in postorder([scope]) if node.operator == "declaration")


def check_declared(user: str, scope: Scope, parameters: Declarations, known: set[Scope]) -> None:
    """Refuse a value from parameters other than these, or from a loop that is not in `known`.

    `known` holds the scopes of the open loops. Scopes that pass are added to it, so each is checked once.
    """
    nodes = list(postorder([scope], known))
    if any(node.operator == "loop" for node in nodes):
        raise InvalidValueError(
            f"{user}: a loop variable, or a value made from one, is used outside the body of its loop; "
            "use it only on its own circuit inside its `with` block, or index the scanned array instead"
        )
    for name, declared in (node.payload for node in nodes if node.operator == "declaration"):
        if name not in parameters:
            raise InvalidValueError(
                f"{user}: parameter {name!r} belongs to another circuit; "
                f"declare it in this one with circuit.parameter({name!r}, {declared})"
            )
        if parameters[name] != declared:
            raise InvalidValueError(
                f"{user}: parameter {name!r} of shape {declared} belongs to another circuit; "
                f"this one declares it with shape {parameters[name]}"
            )
    known.update(nodes)

"""Circuit families, described without reference to any simulator.

Conventions are qcompile's: wire 0 is the most significant digit, and a rotation is exp(-iθP/2).
To add a family, write a function from its sizes to a `Workload` and list it in `FAMILIES`.
"""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from math import pi
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
SEED = 2024


@dataclass(frozen=True, eq=False)
class Gate:
    """One of h, cx, cz, swap; rx, ry, rz, rzz, cp (with `angle` or `parameter`); unitary (with `matrix`)."""

    name: str
    wires: tuple[int, ...]
    parameter: int | None = None
    angle: float | None = None
    matrix: Array | None = None

    def arguments(self, values: Any) -> tuple[Any, ...]:
        """What precedes the wires in a call: an angle, a matrix or nothing. `values` may be symbolic."""
        if self.parameter is not None:
            return (values[self.parameter],)
        return tuple(constant for constant in (self.angle, self.matrix) if constant is not None)


@dataclass(frozen=True)
class Term:
    coefficient: float
    paulis: str
    wires: tuple[int, ...]


@dataclass(frozen=True)
class Workload:
    """`prefix`, which has no parameters, then `layer` repeated `depth` times.

    The parameters are one flat vector of `depth` rows, and a gate of `layer` indexes its own row.
    """

    width: int
    prefix: tuple[Gate, ...] = ()
    layer: tuple[Gate, ...] = ()
    depth: int = 0
    row_size: int = 0
    observable: tuple[Term, ...] = ()

    @property
    def parameter_count(self) -> int:
        return self.depth * self.row_size

    def gates(self) -> Iterator[Gate]:
        """The unrolled circuit, with indices into the whole vector."""
        yield from self.prefix
        for row in range(self.depth):
            for gate in self.layer:
                if gate.parameter is None:
                    yield gate
                else:
                    yield replace(gate, parameter=row * self.row_size + gate.parameter)

    def angles(self, draw: int = 0) -> Array:
        """Standard normal values, the same in every process. Results are compared on draw 0."""
        return np.random.default_rng([SEED, draw]).normal(size=self.parameter_count)

    def gather_gradient(self, by_gate: Any) -> Array:
        """The gradient by parameter, from one derivative for each gate that has a parameter."""
        indices = [gate.parameter for gate in self.gates() if gate.parameter is not None]
        return np.bincount(indices, np.ravel(by_gate), self.parameter_count)


def tfim(width: int, depth: int) -> Workload:
    # A row is a (width, 2) array: couplings, then fields. The last wire's coupling is unused.
    couplings = [Gate("rzz", (q, q + 1), 2 * q) for q in range(width - 1)]
    fields = [Gate("rx", (q,), 2 * q + 1) for q in range(width)]
    return Workload(width, _hadamards(width), (*couplings, *fields), depth, 2 * width, _ising(width))


def local(width: int, depth: int) -> Workload:
    if width < 3:
        raise ValueError("the observable Z0 Z1 + X2 needs at least 3 wires")
    return replace(tfim(width, depth), observable=(Term(1.0, "ZZ", (0, 1)), Term(1.0, "X", (2,))))


def hea(width: int, depth: int) -> Workload:
    rotations = [Gate(name, (q,), 2 * q + k) for q in range(width) for k, name in enumerate(("ry", "rz"))]
    ladder = [Gate("cx", (q, q + 1)) for q in range(width - 1)]
    return Workload(width, (), (*rotations, *ladder), depth, 2 * width, _ising(width))


def qaoa(width: int, depth: int) -> Workload:
    edges = _cubic_graph(width)
    layer = [Gate("rzz", edge, 0) for edge in edges] + [Gate("rx", (q,), 1) for q in range(width)]
    cost = tuple(Term(0.5, "ZZ", edge) for edge in edges)
    return Workload(width, _hadamards(width), tuple(layer), depth, 2, cost)


def qft(width: int) -> Workload:
    gates = [Gate("ry", (q,), angle=pi * (q + 1) / (width + 1)) for q in range(width)]
    for q in range(width):
        gates.append(Gate("h", (q,)))
        gates += [Gate("cp", (other, q), angle=pi / 2 ** (other - q)) for other in range(q + 1, width)]
    gates += [Gate("swap", (q, width - 1 - q)) for q in range(width // 2)]
    return Workload(width, tuple(gates))


def volume(width: int, depth: int) -> Workload:
    random = np.random.default_rng(SEED)
    gates = []
    for _ in range(depth):
        pairs = random.permutation(width)[: width - width % 2].reshape(-1, 2).tolist()
        gates += [Gate("unitary", tuple(pair), matrix=_haar_unitary(random, 4)) for pair in pairs]
    return Workload(width, tuple(gates))


def grid(rows: int, columns: int, depth: int) -> Workload:
    random = np.random.default_rng(SEED)
    width = rows * columns
    choices = (("rx", pi / 2), ("ry", pi / 2), ("rz", pi / 4))
    matchings = []
    for parity in (0, 1):
        matchings.append([(q, q + 1) for q in range(width) if q % columns in range(parity, columns - 1, 2)])
        matchings.append([(q, q + columns) for q in range(width - columns) if q // columns % 2 == parity])
    gates = []
    for cycle in range(depth):
        for q in range(width):
            name, angle = choices[random.integers(len(choices))]
            gates.append(Gate(name, (q,), angle=angle))
        gates += [Gate("cz", pair) for pair in matchings[cycle % 4]]
    return Workload(width, tuple(gates))


FAMILIES: dict[str, Callable[..., Workload]] = {
    family.__name__: family for family in (tfim, local, hea, qaoa, qft, volume, grid)
}


def usage(family: str) -> str:
    return ":".join([family, *inspect.signature(FAMILIES[family]).parameters])


def build(name: str) -> Workload:
    """The workload that a name such as "tfim:18:4" stands for."""
    family, *sizes = name.split(":")
    if family not in FAMILIES:
        raise ValueError(f"workload {name!r}: the families are {', '.join(map(usage, FAMILIES))}")
    if len(sizes) != usage(family).count(":") or not all(s.isdecimal() and int(s) > 0 for s in sizes):
        raise ValueError(f"workload {name!r}: write {usage(family)}, with positive integers")
    try:
        return FAMILIES[family](*map(int, sizes))
    except ValueError as error:
        raise ValueError(f"workload {name!r}: {error}") from None


def _hadamards(width: int) -> tuple[Gate, ...]:
    return tuple(Gate("h", (q,)) for q in range(width))


def _ising(width: int) -> tuple[Term, ...]:
    couplings = [Term(1.0, "ZZ", (q, q + 1)) for q in range(width - 1)]
    return (*couplings, *(Term(0.7, "X", (q,)) for q in range(width)))


def _cubic_graph(width: int) -> list[tuple[int, ...]]:
    """A uniformly random 3-regular graph: pair up half-edges until none loops or repeats."""
    if width < 4 or width % 2:
        raise ValueError("a 3-regular graph needs an even number of wires, at least 4")
    random = np.random.default_rng(SEED)
    while True:
        pairs = random.permutation(np.repeat(np.arange(width), 3)).reshape(-1, 2).tolist()
        edges = {(min(pair), max(pair)) for pair in pairs if pair[0] != pair[1]}
        if len(edges) == len(pairs):
            return sorted(edges)


def _haar_unitary(random: np.random.Generator, size: int) -> Array:
    unitary, triangle = np.linalg.qr(random.normal(size=(size, size)) + 1j * random.normal(size=(size, size)))
    # QR fixes each column's phase by a convention, which would bias the distribution.
    return np.asarray(unitary * np.exp(1j * np.angle(np.diag(triangle))))

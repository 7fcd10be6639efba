"""The families of circuits.

To add one, write a function from its sizes to a `Workload` and list it in `FAMILIES`.
"""

import inspect
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import combinations, product
from math import pi
from pathlib import Path

import numpy as np

from benchmarks import fermions
from benchmarks.description import SEED, Array, Gate, Term, Workload

QASMBENCH = Path(__file__).resolve().parents[2] / "shared" / "corpus" / "qasmbench"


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


def real(width: int, depth: int) -> Workload:
    rotations = [Gate("ry", (q,), q) for q in range(width)]
    ladder = [Gate("cx", (q, q + 1)) for q in range(width - 1)]
    return Workload(width, (), (*rotations, *ladder), depth, width, _ising(width))


def qaoa(width: int, depth: int) -> Workload:
    edges = _cubic_graph(width)
    layer = [Gate("rzz", edge, 0) for edge in edges] + [Gate("rx", (q,), 1) for q in range(width)]
    cost = tuple(Term(0.5, "ZZ", edge) for edge in edges)
    return Workload(width, _hadamards(width), tuple(layer), depth, 2, cost)


def qft(width: int) -> Workload:
    gates = list(_tilts(width))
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


def classifier(width: int, depth: int) -> Workload:
    return replace(hea(width, depth), observable=(Term(1.0, "Z", (width - 1,)),))


def batch(width: int, depth: int, rows: int) -> Workload:
    return replace(classifier(width, depth), data=np.random.default_rng(SEED).normal(size=(rows, width)))


def uccsd(width: int, electrons: int) -> Workload:
    """Every single and double excitation that keeps spin, from Hartree-Fock. Even wires are spin up."""
    if width % 2 or electrons >= width:
        raise ValueError("the wires must be even in number, and more than the electrons")
    excitations = [
        (*occupied, *virtual)
        for rank in (2, 1)
        for occupied in combinations(range(electrons), rank)
        for virtual in combinations(range(electrons, width), rank)
        if sum(q % 2 for q in occupied) == sum(q % 2 for q in virtual)
    ]
    layer = tuple(Gate("excitation", wires, index) for index, wires in enumerate(excitations))
    reference = tuple(Gate("x", (q,)) for q in range(electrons))
    hamiltonian = fermions.hamiltonian(*fermions.random_integrals(width // 2))
    return Workload(width, reference, layer, 1, len(layer), hamiltonian)


def heisenberg(width: int, steps: int) -> Workload:
    """Trotter steps from the Néel state: even bonds, then odd ones, with an angle for each bond."""
    bonds = [*range(0, width - 1, 2), *range(1, width - 1, 2)]
    layer = tuple(Gate(name, (q, q + 1), q) for q in bonds for name in ("rxx", "ryy", "rzz"))
    energy = tuple(Term(1.0, 2 * pauli, (q, q + 1)) for q in bonds for pauli in "XYZ")
    return Workload(
        width, tuple(Gate("x", (q,)) for q in range(1, width, 2)), layer, steps, width - 1, energy
    )


def entangling(width: int, depth: int) -> Workload:
    """Strongly entangling layers. The reach of the CX ring grows, so no layer repeats another."""
    if width < 2:
        raise ValueError("a ring needs at least 2 wires")
    gates = []
    for level in range(depth):
        rotations = enumerate(product(range(width), ("rz", "ry", "rz")), 3 * width * level)
        gates += [Gate(name, (q,), index) for index, (q, name) in rotations]
        gates += [Gate("cx", (q, (q + 1 + level % (width - 1)) % width)) for q in range(width)]
    return Workload(width, (), tuple(gates), 1, 3 * width * depth, _ising(width))


def adder(bits: int, rounds: int) -> Workload:
    """b += a, then a += b, on a superposition. The wires are a, b (low bits first), overflow and a spare."""
    a, b, overflow, spare = range(bits), range(bits, 2 * bits), 2 * bits, 2 * bits + 1
    layer = (*_add(a, b, overflow, spare), *_add(b, a, overflow, spare))
    return Workload(2 * bits + 2, _tilts(2 * bits), layer, rounds)


def multiplier(bits: int) -> Workload:
    """Shift and add, on a superposition. The wires are a, b, their product (low bits first) and a spare."""
    gates = list(_tilts(2 * bits))
    for shift in range(bits):
        total = range(2 * bits + shift, 3 * bits + shift)
        gates += _add(range(bits, 2 * bits), total, total.stop, 4 * bits, control=shift)
    return Workload(4 * bits + 1, tuple(gates))


def grover(width: int, rounds: int) -> Workload:
    """The search for 0101..."""

    def mark(zeros: range) -> tuple[Gate, ...]:
        flips = [Gate("x", (q,)) for q in zeros]
        return (*flips, Gate("mcz", tuple(range(width))), *flips)

    hadamards = _hadamards(width)
    layer = (*mark(range(0, width, 2)), *hadamards, *mark(range(width)), *hadamards)
    return Workload(width, hadamards, layer, rounds)


def mixed(width: int, count: int) -> Workload:
    """Random gates on random wires, with no structure to find. Each rotation has its own parameter."""
    if width < 2:
        raise ValueError("a two-qubit gate needs at least 2 wires")
    random = np.random.default_rng(SEED)
    names = random.choice(["h", "rx", "ry", "rz", "rzz", "cx", "cz"], count).tolist()
    pairs = random.random((count, width)).argsort()[:, :2].tolist()
    gates, parameters = [], 0
    for name, pair in zip(names, pairs, strict=True):
        wires = pair if name in ("rzz", "cx", "cz") else pair[:1]
        gates.append(Gate(name, tuple(wires), parameters if name.startswith("r") else None))
        parameters += name.startswith("r")
    return Workload(width, (), tuple(gates), 1, parameters, _ising(width))


def qutrits(width: int, depth: int) -> Workload:
    turns = (("ry", (0, 1)), ("ry", (1, 2)), ("rz", (0, 2)))
    rotations = [
        Gate(name, (q,), index, levels=levels)
        for index, (q, (name, levels)) in enumerate(product(range(width), turns))
    ]
    ladder = [Gate("csum", (q, q + 1)) for q in range(width - 1)]
    prefix = tuple(Gate("fourier", (q,)) for q in range(width))
    return Workload(width, prefix, (*rotations, *ladder), depth, 3 * width, _ising(width), dimension=3)


def noisy(width: int, depth: int) -> Workload:
    """`hea`, with depolarizing noise after each wire's pair of rotations and after each CX."""
    workload, strengths, layer = hea(width, depth), {"rz": 0.005, "cx": 0.02}, []
    for gate in workload.layer:
        layer.append(gate)
        if gate.name in strengths:
            layer.append(Gate("depolarize", gate.wires, angle=strengths[gate.name]))
    return replace(workload, layer=tuple(layer))


FAMILIES: dict[str, Callable[..., Workload]] = {
    family.__name__: family
    for group in (
        (tfim, local, hea, real, qaoa, qft, volume, grid, classifier, batch),
        (uccsd, heisenberg, entangling, adder, multiplier, grover, mixed, qutrits, noisy),
    )
    for family in group
}


def usage(family: str) -> str:
    return ":".join([family, *inspect.signature(FAMILIES[family]).parameters])


def qasmbench_file(stem: str) -> Path:
    for file in QASMBENCH.glob(f"*/{stem}.qasm"):
        return file
    raise FileNotFoundError(f"{stem}.qasm is not under ../shared/corpus/qasmbench")


@cache
def build(name: str) -> Workload:
    """The workload that a name such as "tfim:18:4" or "qasm:qft_n18" stands for."""
    family, *sizes = name.split(":")
    if family == "qasm":
        file = qasmbench_file(":".join(sizes))
        registers = re.findall(rb"^\s*qreg\s+\w+\s*\[(\d+)\]", file.read_bytes(), re.MULTILINE)
        return Workload(sum(map(int, registers)), file=file)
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


def _tilts(width: int) -> tuple[Gate, ...]:
    """A different RY on each wire: unlike Hadamards, they make a state that a permutation changes."""
    return tuple(Gate("ry", (q,), angle=pi * (q + 1) / (width + 1)) for q in range(width))


def _add(
    source: Sequence[int], target: Sequence[int], overflow: int, spare: int, control: int | None = None
) -> Iterator[Gate]:
    """target += source, by rippling the carry through `source` and back."""

    def write(origin: int, wire: int) -> Gate:
        return Gate("cx", (origin, wire)) if control is None else Gate("ccx", (control, origin, wire))

    stages = list(zip([spare, *source], target, source, strict=False))
    for carry, b, a in stages:
        yield from (Gate("cx", (a, b)), Gate("cx", (a, carry)), Gate("ccx", (carry, b, a)))
    yield write(source[-1], overflow)
    for carry, b, a in reversed(stages):
        yield from (Gate("ccx", (carry, b, a)), write(carry, b), Gate("cx", (a, carry)), Gate("cx", (a, b)))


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

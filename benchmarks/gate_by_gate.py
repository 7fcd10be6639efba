"""A plain simulator for a baseline: one `einsum` for each gate, in CuPy, torch or NumPy."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from benchmarks.description import Array, Gate, Workload

_PAULIS = {"X": np.array([[0, 1], [1, 0]]), "Y": np.array([[0, -1j], [1j, 0]]), "Z": np.diag([1, -1])}
_CONSTANTS = {
    "h": np.array([[1, 1], [1, -1]]) / np.sqrt(2),
    "cx": np.eye(4)[[0, 1, 3, 2]],
    "swap": np.eye(4)[[0, 2, 1, 3]],
}


class Library(NamedTuple):
    name: str
    module: Any
    upload: Callable[[Array], Any]
    release: Callable[[], object] = lambda: None
    """Gives the memory in the library's pool back to the driver."""


def find_library() -> Library | None:
    """CuPy or torch, if one is installed and has a GPU."""
    with suppress(ImportError):
        import cupy

        if cupy.cuda.is_available():
            pool = cupy.get_default_memory_pool()
            return Library(f"CuPy {cupy.__version__}", cupy, cupy.asarray, pool.free_all_blocks)
    with suppress(ImportError):
        import torch

        if torch.cuda.is_available():
            upload = partial(torch.tensor, device="cuda")
            return Library(f"torch {torch.__version__}", torch, upload, torch.cuda.empty_cache)
    return None


def energy(library: Library, workload: Workload, values: Array, dtype: str) -> float:
    def apply(matrix: Array, wires: tuple[int, ...], state: Any) -> Any:
        tensor = library.upload(matrix.astype(dtype).reshape((2, 2) * len(wires)))
        low, high = min(wires), max(wires)
        if len(wires) == 1:
            return library.module.einsum("ij,ajb->aib", tensor, state.reshape(1 << low, 2, -1)).reshape(-1)
        formula = "ijkl,akblc->aibjc" if wires[0] == low else "jilk,akblc->aibjc"
        shape = 1 << low, 2, 1 << high - low - 1, 2, -1
        return library.module.einsum(formula, tensor, state.reshape(shape)).reshape(-1)

    # An outer product makes |0…0⟩ without sending a whole state to the device.
    halves = workload.width // 2, workload.width - workload.width // 2
    state = library.module.outer(*(library.upload(np.eye(1, 1 << n, dtype=dtype)[0]) for n in halves))
    for gate in workload.gates():
        state = apply(_matrix(gate, values), gate.wires, state)
    total = 0.0
    for term in workload.observable:
        image = state
        for letter, wire in zip(term.paulis, term.wires, strict=True):
            image = apply(_PAULIS[letter], (wire,), image)
        total += term.coefficient * float(library.module.vdot(state, image).real)
    return total


def _matrix(gate: Gate, values: Array) -> Array:
    if gate.name in _CONSTANTS:
        return _CONSTANTS[gate.name]
    (argument,) = gate.arguments(values)
    if gate.name == "unitary":
        return np.asarray(argument)
    if gate.name == "cp":
        return np.diag([1, 1, 1, np.exp(1j * argument)])
    first, *others = (_PAULIS[letter] for letter in gate.name[1:].upper())
    word = np.kron(first, others[0]) if others else first
    return np.asarray(np.cos(argument / 2) * np.eye(len(word)) - 1j * np.sin(argument / 2) * word)

"""The pragmas of Amazon Braket, which give noise and matrices, and ask for results."""

import json
import re
from collections.abc import Callable
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from qcompile._support.errors import InvalidValueError, ParseError
from qcompile.formats.calls import check_count
from qcompile.formats.qasm3 import syntax
from qcompile.formats.source import Source, quote
from qcompile.frontend.circuits.circuit import Circuit
from qcompile.frontend.observables.words import PAULI_MATRICES

_NO_EFFECT = re.compile(r"\s*braket\s+(?:result\s|verbatim\s*$)")
_CALL = re.compile(
    r"\s*braket\s+(?:noise\s+(?P<noise>\w+)|unitary)\s*\((?P<numbers>[^()]*)\)(?P<qubits>[^;]*)"
)


class Effect(NamedTuple):
    apply: Callable[..., object]
    """A function of (circuit, *wires)."""
    operands: list[Any]


def _paulis(circuit: Circuit, chances: dict[str, float], *wires: int) -> None:
    """Each Pauli word with its chance, and the identity with the rest."""
    rest = 1 - sum(chances.values())
    if rest < -1e-12:
        raise InvalidValueError("the probabilities add up to more than 1")
    operators = []
    for word, chance in ({"I" * len(wires): max(rest, 0)} | chances).items():
        matrices = [PAULI_MATRICES[letter] for letter in word]
        operators.append(np.sqrt(chance) * (np.kron(*matrices) if len(wires) == 2 else matrices[0]))
    circuit.kraus(operators, *wires)


def _evenly(letters: str) -> Callable[..., None]:
    """The probability is shared by all words of these letters but the identity."""

    def apply(circuit: Circuit, chance: float, *wires: int) -> None:
        words = ["".join(word) for word in product(letters, repeat=len(wires))][1:]
        _paulis(circuit, dict.fromkeys(words, chance / len(words)), *wires)

    return apply


def _generalized_damping(circuit: Circuit, gamma: float, chance: float, wire: int) -> None:
    """Decay to level 0 with the given chance, and otherwise to level 1."""
    down = np.array([[[1, 0], [0, np.sqrt(1 - gamma)]], [[0, np.sqrt(gamma)], [0, 0]]])
    circuit.kraus([*np.sqrt(chance) * down, *np.sqrt(1 - chance) * down[:, ::-1, ::-1]], wire)


_CHANNELS: dict[str, tuple[int, int, Callable[..., object]]] = {
    "bit_flip": (1, 1, Circuit.bit_flip),
    "phase_flip": (1, 1, Circuit.phase_flip),
    "amplitude_damping": (1, 1, Circuit.amplitude_damp),
    "phase_damping": (1, 1, Circuit.phase_damp),
    "generalized_amplitude_damping": (2, 1, _generalized_damping),
    "pauli_channel": (3, 1, lambda circuit, x, y, z, wire: _paulis(circuit, {"X": x, "Y": y, "Z": z}, wire)),
    "depolarizing": (1, 1, _evenly("IXYZ")),
    "two_qubit_depolarizing": (1, 2, _evenly("IXYZ")),
    "two_qubit_dephasing": (1, 2, _evenly("IZ")),
}
"""The numbers of probabilities and of qubits, and a function of (circuit, *probabilities, *wires)."""


def read(command: str) -> Effect | None:
    """None for a pragma that does not change the circuit."""
    if _NO_EFFECT.match(command):
        return None
    call = _CALL.fullmatch(command.partition("//")[0])
    if call is None:
        raise InvalidValueError(f"the pragma {quote(command)} is not supported: it may change the meaning")
    name, numbers, operands = call["noise"], _numbers(call["numbers"]), _operands(call["qubits"])
    if name == "kraus":
        return Effect(lambda circuit, *wires: circuit.kraus(list(numbers), *wires), operands)
    if name is None:
        check_count("'unitary'", "argument", 1, len(numbers))
        return Effect(lambda circuit, *wires: circuit.unitary(numbers[0], *wires), operands)
    if name not in _CHANNELS:
        raise InvalidValueError(f"unknown noise {quote(name)}; expected kraus, {', '.join(_CHANNELS)}")
    count, wire_count, channel = _CHANNELS[name]
    check_count(quote(name), "argument", count, len(numbers))
    if numbers.ndim > 1 or not all(x.imag == 0 and 0 <= x.real <= 1 for x in numbers):
        raise InvalidValueError(f"{name!r} takes probabilities from 0 to 1, not {quote(call['numbers'])}")

    def apply(circuit: Circuit, *wires: int) -> None:
        check_count(quote(name), "qubit", wire_count, len(wires))
        channel(circuit, *numbers.real.tolist(), *wires)

    return Effect(apply, operands)


def _numbers(text: str) -> np.ndarray:
    """Numbers such as `0.5 - 1.0im`, or matrices of them, between commas."""
    plain = re.sub(r"(?<![\w.])\s+|\s+(?![\w.])|\s+(?=im)", "", text).replace("im", "j").replace("+-", "-")
    try:
        nested = json.loads("[" + re.sub(r"[^\[\],]+", lambda number: json.dumps(number[0]), plain) + "]")
        return np.array(nested).astype(complex)
    except (ValueError, RecursionError):
        raise InvalidValueError(f"expected numbers, or matrices of one size, found {quote(text)}") from None


def _operands(text: str) -> list[Any]:
    try:
        (statement,) = syntax.parse(Source(f"barrier {text};", "pragma"))
    except ParseError:
        raise InvalidValueError(f"expected qubits, found {quote(text.strip())}") from None
    return list(statement.qubits)

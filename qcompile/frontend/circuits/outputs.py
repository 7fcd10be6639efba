"""The requests for results that `compile` takes."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from qcompile._support.errors import InvalidTypeError, InvalidValueError
from qcompile._support.validation import check_flag, check_integer, check_sequence, show
from qcompile.frontend.circuits.recording import Bit
from qcompile.frontend.observables.pauli_sum import as_observable
from qcompile.frontend.symbolic.arrays import Symbolic, as_symbolic, is_symbolic

Wires = Iterable[int] | None
Bits = Iterable[Bit | int] | None


@dataclass(frozen=True, eq=False)
class Output:
    """A request for a result, made by a function such as `state` or `expval`.

    The fields hold that function's name and arguments. `_listed` says whether the observables came as a list.
    `_target` is a fidelity's target, an entropy's base or a snapshot's name.
    The digests in stored checkpoints include the names of the fields, so the names must not change.
    """

    _name: str
    _wires: tuple[Any, ...] | None = None
    _bits: tuple[Any, ...] | None = None
    _shots: int = 0
    _observables: tuple[Any, ...] = ()
    _listed: bool = False
    _error: bool = False
    _target: Any = None
    _gather: bool = False
    _grouping: str | None = None

    def __repr__(self) -> str:
        return f"<output {self._name}>"


def state(*, gather: bool = False) -> Output:
    """The amplitudes, with wire 0 the most significant digit of the index.

    With `comm`, each rank gets its slice of them or, with `gather`, all.
    """
    return Output("state", _gather=check_flag("state", "gather", gather))


def probabilities(wires: Wires = None, *, bits: Bits = None) -> Output:
    """The marginal distribution. By default it is over the measured bits, or all wires if there are none."""
    return _on_wires("probabilities", wires, bits)


def density_matrix(wires: Wires = None) -> Output:
    """The reduced state of some wires; by default, of all."""
    return _on_wires("density_matrix", wires, None)


def purity(wires: Wires = None) -> Output:
    """Tr ρ², where ρ is the reduced state of some wires; by default, of all."""
    return _on_wires("purity", wires, None)


def entropy(wires: Wires = None, *, base: float | None = None) -> Output:
    """-Tr ρ·log ρ, where ρ is the reduced state of some wires; by default, of all. The default base is e."""
    if base is not None and not (isinstance(base, Real) and 1 < base < math.inf):
        raise InvalidValueError(f"entropy: base must be a number above 1, such as 2, got {show(base)}")
    return Output("entropy", _check_list("entropy", "wires", wires), _target=base and float(base))


def discarded_weight() -> Output:
    """The total weight that `method="mps"` has truncated in the call. It is 0 for any other method."""
    return Output("discarded_weight")


def snapshot(name: str) -> Output:
    """What `circuit.snapshot` took under this name, with a leading axis for each loop around it."""
    if not isinstance(name, str):
        raise InvalidTypeError(f"snapshot: the name must be a string, got {show(name)}")
    return Output("snapshot", _target=name)


def fidelity(target: ArrayLike | Symbolic, wires: Wires = None) -> Output:
    """⟨target|ρ|target⟩, where ρ is the reduced state of some wires; by default, of all.

    A stack of targets gives an array. The target may be symbolic.
    """
    try:
        amplitudes = as_symbolic(target, "fidelity") if is_symbolic(target) else np.array(target)
    except (TypeError, ValueError):
        raise InvalidTypeError(
            f"fidelity: the target must be an array of amplitudes, got {show(target)}"
        ) from None
    return Output("fidelity", _check_list("fidelity", "wires", wires), _target=amplitudes)


def expval(
    observable: Any, *, shots: int | None = None, error: bool = False, grouping: str | None = None
) -> Output:
    """The expectation value of an observable, or an array of them for a list.

    With `shots`, each term is measured that many times: separately or, with `grouping="qubitwise"`, in the
    same shots as other terms with which it commutes on each wire. With shots or trajectories, `error` gives
    (mean, standard error).
    """
    count = 0 if shots is None else _check_shots("expval", shots)
    check_flag("expval", "error", error)
    if error and count == 1:
        raise InvalidValueError(
            f"expval: error=True needs at least 2 shots to estimate it from, got shots={shots}"
        )
    if grouping is not None and (not isinstance(grouping, str) or grouping != "qubitwise"):
        raise InvalidValueError(f"expval: grouping must be None or 'qubitwise', got {show(grouping)}")
    if grouping and not count:
        raise InvalidValueError("expval: grouping says which terms share their shots, so it needs shots=n")
    observables, listed = _check_observables("expval", observable)
    return Output(
        "expval",
        _shots=count,
        _observables=observables,
        _listed=listed,
        _error=bool(error),
        _grouping=grouping,
    )


def variance(observable: Any) -> Output:
    """⟨O²⟩ - ⟨O⟩² for an observable, or an array of them for a list."""
    observables, listed = _check_observables("variance", observable)
    return Output("variance", _observables=observables, _listed=listed)


def samples(shots: int, wires: Wires = None, *, bits: Bits = None) -> Output:
    """Measured digits, with shape (shots, wires). The default wires are those of `probabilities`."""
    return _on_wires("samples", wires, bits, _check_shots("samples", shots))


def counts(shots: int, wires: Wires = None, *, bits: Bits = None) -> Output:
    """How often each outcome was measured, by strings whose leftmost digit is the first wire's."""
    return _on_wires("counts", wires, bits, _check_shots("counts", shots))


def _check_shots(user: str, value: object) -> int:
    shots = check_integer(user, "shots", value)
    if not 1 <= shots < 1 << 53:
        raise InvalidValueError(f"{user}: shots must be at least 1 and below 2^53, got {show(shots)}")
    return shots


def _check_observables(user: str, value: Any) -> tuple[tuple[Any, ...], bool]:
    """Return the observables, and whether they were given as a list."""
    is_array = isinstance(value, np.ndarray) and value.dtype == object and value.ndim == 1
    if not is_array and not isinstance(value, list | tuple):
        return (as_observable(user, value),), False
    if not len(value):
        raise InvalidValueError(f"{user}: the list of observables is empty")
    return tuple(as_observable(user, item) for item in value), True


def _on_wires(user: str, wires: object, bits: object, shots: int = 0) -> Output:
    if wires is not None and bits is not None:
        raise InvalidValueError(f"{user}: give wires or bits, not both")
    return Output(user, _check_list(user, "wires", wires), _check_list(user, "bits", bits), shots)


def _check_list(user: str, role: str, value: object) -> tuple[Any, ...] | None:
    """Accept one wire or bit, or a list of them. `compile` checks the items against the circuit."""
    if value is None:
        return None
    items = [value] if isinstance(value, int | np.integer | Bit) else check_sequence(user, role, value)
    if not items:
        raise InvalidValueError(f"{user}: {role} is empty; leave it out to take the default")
    return tuple(items)

"""The options of `compile`, checked."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from qcompile._support.errors import InvalidValueError
from qcompile._support.validation import check_flag, check_integer, show
from qcompile.passes.pipeline import FUSING_PASSES, OPTIONAL_PASSES

if TYPE_CHECKING:
    from qcompile.backends.mpi.cluster import Cluster

_MOST_THREADS = 1024
MOST_TRAJECTORIES = 999_999_999
"""NumPy's limit for the draws that share shots among them."""


@dataclass(frozen=True)
class Options:
    """Everything beside the circuit and the output that shapes a program."""

    real_bytes: int
    disabled: frozenset[str]
    threads: int | None
    method: str | None = None
    trajectories: int | None = None
    device: str = "cpu"
    ranks: int = 1
    cluster: "Cluster | None" = None
    """The processes that are those ranks. An estimate has none."""

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.complex64 if self.real_bytes == 4 else np.complex128)


def check_choice(user: str, role: str, value: object, choices: Iterable[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InvalidValueError(
            f"{user}: {role} must be one of {', '.join(map(repr, choices))}, got {show(value)}"
        )


def check_options(
    dtype: Any,
    device: object,
    fusion: object,
    threads: object,
    disable: object,
    method: object,
    trajectories: object,
) -> Options:
    try:
        precision = None if dtype is None else np.dtype(dtype).name
    except (TypeError, ValueError):
        precision = dtype
    check_choice("compile", "dtype", precision, ("complex64", "complex128"))
    check_choice("compile", "device", device, ("cpu", "cuda"))
    if method is not None:
        check_choice("compile", "method", method, ("statevector", "density", "trajectories"))
    runs = None if trajectories is None else check_integer("compile", "trajectories", trajectories)
    if runs is not None and not 1 <= runs <= MOST_TRAJECTORIES:
        raise InvalidValueError(
            f"compile: trajectories must be from 1 to {MOST_TRAJECTORIES:,}, got {show(runs)}"
        )
    if runs is not None and method not in (None, "trajectories"):
        raise InvalidValueError(f"compile: trajectories={runs} needs method='trajectories', not {method!r}")
    check_flag("compile", "fusion", fusion)
    count = None if threads is None else check_integer("compile", "threads", threads)
    if count is not None and not 1 <= count <= _MOST_THREADS:
        raise InvalidValueError(f"compile: threads must be from 1 to {_MOST_THREADS}, got {show(count)}")
    names = list(disable) if isinstance(disable, Iterable) and not isinstance(disable, str) else [disable]
    for name in names:
        check_choice("compile", "a pass to disable", name, OPTIONAL_PASSES)
    disabled = frozenset(map(str, names)) | (frozenset() if fusion else FUSING_PASSES)
    chosen = "trajectories" if runs else None if method is None else str(method)
    return Options(4 if precision == "complex64" else 8, disabled, count, chosen, runs, str(device))

"""The options of `compile`, once they have been checked."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from qcompile.backends import open_backend
from qcompile.backends.backend import Backend
from qcompile.ir.limits import Tier
from qcompile.ir.module import Module

if TYPE_CHECKING:
    from qcompile.backends.mpi.cluster import Cluster

MOST_TRAJECTORIES = 999_999_999
"""NumPy's limit for the draws that share shots among trajectories."""
DEFAULT_CUTOFF = 1e-12


@dataclass(frozen=True)
class Options:
    """Everything beside the circuit and the output that shapes a program."""

    real_bytes: int = 8
    disabled: frozenset[str] = frozenset()
    threads: int | None = None
    method: str | None = None
    trajectories: int | None = None
    max_bond: int | None = None
    cutoff: float = DEFAULT_CUTOFF
    tier: Tier | None = None
    device: str = "cpu"
    passes: tuple[Callable[[Module], Module], ...] = ()
    """The user's own passes."""
    ranks: int = 1
    cluster: "Cluster | None" = None
    """The processes that are those ranks. An estimate for many ranks has none."""

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.complex64 if self.real_bytes == 4 else np.complex128)

    @property
    def backend(self) -> Backend:
        if self.cluster is None:
            return open_backend(self.device, self.threads)
        from qcompile.backends.mpi.backend import MpiBackend

        return MpiBackend(self.threads, self.cluster)

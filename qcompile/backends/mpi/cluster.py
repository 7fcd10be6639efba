"""The ranks of a communicator, kept in step so that a fault on one ends the call on all.

Before every message the ranks `agree` on what comes next. A rank that has failed, or is exiting, answers that
question instead, so no rank ever waits for a message that will not come.
"""

import atexit
import ctypes
import hashlib
import os
import sys
import threading
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from qcompile._support.errors import (
    InvalidTypeError,
    InvalidValueError,
    MemoryLimitError,
    QCompileError,
    RankError,
)
from qcompile.backends.cpu.threads import relax_address
from qcompile.backends.mpi.exits import ExitWatch
from qcompile.codegen.cpu.host import Host, host

CHUNK_BYTES = 1 << 19
"""The largest message. It stays in the cache between being packed and being sent."""
_SPINNING_SECONDS, _SLEEP_SECONDS = 0.2, 1e-3
_ABORT_AFTER_SECONDS = 10
"""How long a rank that exits with a failure waits for the others to notice."""
_INHERITED_ERRORS = (InvalidValueError, InvalidTypeError, MemoryLimitError)

_relax = ctypes.CFUNCTYPE(ctypes.c_int)(relax_address())
_clusters: list["Cluster"] = []


class _Report(NamedTuple):
    """What a rank was about to do when the ranks found that they disagree."""

    topic: str
    digest: int
    error: tuple[type[QCompileError], str] | None


def join(mpi: Any, comm: Any) -> "Cluster":
    """Every rank of the communicator has to call this."""
    cluster = comm.Get_attr(_attribute_key(mpi))
    if cluster is None:
        cluster = Cluster(mpi, comm)
        comm.Set_attr(_attribute_key(mpi), cluster)
        _clusters.append(cluster)
    assert isinstance(cluster, Cluster)
    return cluster


@cache
def _attribute_key(mpi: Any) -> int:
    """A cluster lasts until its communicator is freed, the process exits, or MPI is finalized."""
    process, exits = os.getpid(), ExitWatch()

    def leave(*_: object) -> None:
        if os.getpid() == process and not mpi.Is_finalized():
            _close(mpi, list(_clusters), exits.failure_status())

    atexit.register(leave)
    mpi.COMM_SELF.Set_attr(mpi.Comm.Create_keyval(delete_fn=leave), True)  # Finalize deletes this first
    return int(mpi.Comm.Create_keyval(delete_fn=lambda _, __, cluster: _close(mpi, {cluster} & {*_clusters})))


def _close(mpi: Any, clusters: Collection["Cluster"], status: int = 0) -> None:
    """With the `status` of a failure, the job is aborted unless the other ranks notice soon."""
    notices = [cluster.announce_departure() for cluster in clusters if not cluster.departure]
    if not _wait([request for request, _ in notices], _ABORT_AFTER_SECONDS if status else np.inf):
        mpi.COMM_WORLD.Abort(status)
    for cluster in clusters:
        _clusters.remove(cluster)
        cluster.free()


def _wait(requests: Sequence[Any], seconds: float = np.inf) -> bool:
    """MPI's own wait would hold the core, which the awaited rank may need, and would not see Ctrl-C."""
    start = time.monotonic()
    while not all([request.Test() for request in requests]):  # noqa: C419 (each test also makes progress)
        waited = time.monotonic() - start
        if waited > seconds:
            return False
        if waited < _SPINNING_SECONDS:
            _relax()
        else:
            time.sleep(_SLEEP_SECONDS)
    return True


def digest(*contents: object) -> int:
    """A hash of arrays by their contents, and of other things by their repr."""
    hashed = hashlib.sha256()
    for each in contents:
        if isinstance(each, np.ndarray):
            hashed.update(np.ascontiguousarray(each).data)
            each = each.shape
        hashed.update(repr(each).encode())
    return int.from_bytes(hashed.digest()[:7])


class Cluster:
    def __init__(self, mpi: Any, comm: Any) -> None:
        self._mpi, self._comm = mpi, comm.Dup()  # our messages never meet the caller's
        self.rank: int = comm.rank
        self.size: int = comm.size
        node = self._comm.Split_type(mpi.COMM_TYPE_SHARED)
        cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else {0}
        sharers = sum(1 for others in node.allgather(cores) if cores & others)
        self.threads = max(host().cores // sharers, 1)
        self.neighbours: int = node.size
        """How many ranks share this machine's memory."""
        node.Free()
        self.host: Host = self._comm.bcast(replace(host(), cores=self.threads))
        """Rank 0's. All ranks compile for it, so that their states have one layout."""
        self.departure: str | None = None
        """Why the ranks can no longer communicate, once that is so."""
        self._call_lock, self._message_lock = threading.RLock(), threading.RLock()

    def __reduce__(self) -> NoReturn:
        raise InvalidTypeError("a program that was compiled with comm cannot be pickled; pickle its circuit")

    @contextmanager
    def together(self) -> Iterator[None]:
        """Every rank leaves this block normally, or every rank leaves it with an error."""
        with self._call_lock:
            try:
                yield
                self.agree("the end of a call")
            except Exception as error:
                if not self._is_known_to_all(error):
                    self._vote("an error", 0, error)
                raise
            except KeyboardInterrupt as interrupt:  # the others may be too busy to receive a message
                self._abort(interrupt)
                raise

    @contextmanager
    def communicating(self) -> Iterator[None]:
        """For messages that the other ranks count on. If they are broken off, the job cannot be saved."""
        with self._message_lock:
            try:
                yield
            except BaseException as error:
                if not self._is_known_to_all(error):
                    self._abort(error)
                raise

    def _is_known_to_all(self, error: BaseException) -> bool:
        return bool(self.departure or vars(error).get("_is_known_to_all"))

    def _abort(self, cause: BaseException) -> None:
        if self.size > 1:
            print(f"qcompile: rank {self.rank} was interrupted by {cause!r}", file=sys.stderr, flush=True)
            self._comm.Abort(1)

    def agree(self, topic: str, *contents: object) -> None:
        """Check that every rank has come here, and with equal contents."""
        self._vote(topic, digest(topic, *contents), None)

    def announce_departure(self) -> tuple[Any, NDArray[np.int64]]:
        """Tell the others that this rank leaves. Return the request, and a buffer that must outlive it."""
        votes = np.array([0, 0, 0, self.rank + 1], np.int64)
        with self.communicating():
            return self._comm.Iallreduce(self._mpi.IN_PLACE, votes, self._mpi.MAX), votes

    def free(self) -> None:
        self.departure = "this program's communicator has been freed, or MPI has been finalized"
        self._comm.Free()

    def _vote(self, topic: str, digest: int, error: Exception | None) -> None:
        if self.departure:
            raise RankError(self.departure)
        # One maximum over the ranks gives the highest and lowest digest, and tells of any failure or exit.
        votes = np.array([digest, -digest, error is not None, 0], np.int64)
        with self.communicating():
            _wait([self._comm.Iallreduce(self._mpi.IN_PLACE, votes, self._mpi.MAX)])
            highest, negated_lowest, has_failed, departed = votes.tolist()
            if departed:
                self.departure = f"rank {departed - 1} has left, and every rank has to make each call"
                raise RankError(self.departure) from error
            if has_failed or highest != -negated_lowest:
                reports = self._comm.allgather(_Report(topic, digest, _portable(error) if error else None))
                common_error = error if error and len(set(reports)) == 1 else _common_error(reports)
                vars(common_error)["_is_known_to_all"] = True
                raise common_error

    def total(self, array: NDArray[Any]) -> NDArray[Any]:
        """Replace a C-contiguous array by its sum over the ranks, with the same rounding on each."""
        with self.communicating():
            self.agree("a sum over the ranks", array.shape, array.dtype)
            flat, step = array.reshape(-1), CHUNK_BYTES // array.itemsize
            for start in range(0, len(flat), step):
                chunk = flat[start : start + step]
                buffers = (chunk, None) if self.rank else (self._mpi.IN_PLACE, chunk)
                _wait([self._comm.Ireduce(*buffers, self._mpi.SUM)])
                _wait([self._comm.Ibcast(chunk)])
        return array

    def swap(self, partner: int, outgoing: NDArray[Any], incoming: NDArray[Any]) -> None:
        """One chunk of an exchange that has been agreed."""
        _wait([self._comm.Irecv(incoming, partner), self._comm.Isend(outgoing, partner)])


def _portable(error: Exception) -> tuple[type[QCompileError], str]:
    kind = next((kind for kind in _INHERITED_ERRORS if isinstance(error, kind)), RankError)
    return kind, str(error) if isinstance(error, QCompileError) else f"{type(error).__name__}: {error}"


def _common_error(reports: Sequence[_Report]) -> QCompileError:
    for rank, report in enumerate(reports):
        if report.error:
            kind, message = report.error
            return kind(f"on rank {rank}: {message}")
    first = reports[0]
    rank, other = next((rank, report) for rank, report in enumerate(reports) if report != first)
    if other.topic == first.topic:
        return InvalidValueError(f"ranks 0 and {rank} differ in {first.topic}, which must be the same on all")
    return InvalidValueError(
        f"every rank has to make the same calls, but rank 0 has come to {first.topic}, and rank {rank} to "
        f"{other.topic}"
    )

"""What can be spread over ranks."""

from typing import Any

from qcompile._support.errors import InvalidTypeError, InvalidValueError
from qcompile._support.extras import import_extra
from qcompile._support.validation import show
from qcompile.backends.mpi.cluster import Cluster, join
from qcompile.methods.options import Options
from qcompile.programs.engine import Engine

_READOUTS = ("state", "expval", "probabilities", "samples")


def cluster_of(comm: Any) -> Cluster:
    mpi = import_extra("mpi4py.MPI", "mpi")
    if not isinstance(comm, mpi.Intracomm) or comm == mpi.COMM_NULL:
        raise InvalidTypeError(
            f"comm must be an mpi4py communicator such as MPI.COMM_WORLD, got {show(comm)}"
        )
    if not mpi.Is_initialized() or mpi.Is_finalized():
        raise InvalidValueError("comm cannot be used before MPI.Init or after MPI.Finalize")
    if mpi.Query_thread() < mpi.THREAD_SERIALIZED:
        raise InvalidValueError(
            "comm needs MPI's thread level 'serialized' or 'multiple'; leave mpi4py.rc.thread_level as it is"
        )
    return join(mpi, comm)


def check_settings(user: str, ranks: int, options: Options) -> None:
    if ranks < 1 or ranks.bit_count() != 1:
        raise InvalidValueError(f"{user}: the number of ranks must be a power of two, got {ranks}")
    if options.device != "cpu":
        raise unsupported(user, f"device={options.device!r}")
    if options.method not in (None, "statevector"):
        raise unsupported(user, f"method={options.method!r}")


def check_contents(user: str, engine: Engine) -> None:
    if engine.mixed_by:
        raise unsupported(user, engine.mixed_by)
    if engine.conditioning:
        raise unsupported(user, "a postselection")
    if set(engine.module.dims) - {2}:
        raise unsupported(user, "a qudit")
    for result in engine.results:
        if any(readout.kind not in _READOUTS for readout in result.readouts):
            raise unsupported(user, f"the output {result.name}")
        if any(readout.kind == "state" and readout.at for readout in result.readouts):
            raise unsupported(user, "a snapshot of the state")


def unsupported(user: str, feature: str) -> InvalidValueError:
    return InvalidValueError(
        f"{user}: {feature} is not supported on MPI ranks, which share a pure state of qubits on CPUs and "
        "give state, expval, probabilities, samples or counts"
    )

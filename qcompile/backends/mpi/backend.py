"""The back end for the CPUs of many processes, which share one state."""

from qcompile._support.memory import require
from qcompile.backends.common.execution import Executor
from qcompile.backends.common.schedule import Schedule
from qcompile.backends.cpu.backend import CpuBackend
from qcompile.backends.cpu.encoding import encode
from qcompile.backends.mpi.cluster import Cluster
from qcompile.backends.mpi.exchanges import Exchanger
from qcompile.backends.mpi.execution import DistributedExecutor
from qcompile.codegen.cpu.host import Host


class MpiBackend(CpuBackend):
    def __init__(self, threads: int | None, cluster: Cluster) -> None:
        super().__init__(threads)
        self.cluster, self.rank = cluster, cluster.rank

    @property
    def host(self) -> Host:
        return self.cluster.host

    def require_memory(self, size: int, purpose: str, advice: str) -> None:
        require(size, purpose, advice, self.cluster.neighbours)

    def load(self, schedule: Schedule) -> Executor:
        threads, placer = self.threads or self.cluster.threads, schedule.placer
        if schedule.forward.ranks == 1:  # the state is too small to be cut up
            return CpuBackend(threads).load(schedule)
        exchanger = Exchanger(self.cluster, placer.geometry, placer.real_bytes)
        plan = encode(schedule, exchange_routine=exchanger.routine)
        return DistributedExecutor(plan, threads, self.cluster, exchanger)

"""The interface of a method, and of the executable that it builds."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from qcompile._support.arrays import Array
from qcompile.backends.common.readings import Readings
from qcompile.ir.module import Module
from qcompile.ir.request import Request
from qcompile.methods.arguments import Arguments
from qcompile.methods.context import Context

Random: TypeAlias = np.random.Generator | None
Seeds: TypeAlias = Sequence[Array | None]
"""The cotangent of each reading, with one row for all or one for each. Shots have None."""
Gradient: TypeAlias = dict[str, Array]
"""It has the shape of each argument. It includes the initial state only if the request asks for that."""
Pullback: TypeAlias = Callable[[Seeds], tuple[Readings, Gradient]]
Statistic: TypeAlias = Callable[[Arguments, Readings], Array]
"""For one row of arguments, and the readings of some random runs, it gives a value for each run."""


class Cost(NamedTuple):
    """A rough estimate for one row of one call. It only has to rank the methods."""

    seconds: float
    bytes: int
    compiled_operations: int | None = None
    """How many the fused tier has to compile, if that is not the number that the module has."""


class Refusal(NamedTuple):
    reason: str
    """It completes the sentence "The method cannot be used, because ..."."""


class Executable(ABC):
    """A module that is compiled for one request. It may be called from several threads at once."""

    def __init__(self, module: Module, context: Context) -> None:
        self.module, self.context = module, context

    @property
    def parts(self) -> Sequence[Any]:
        """The `VectorProgram`s that it runs, whose IR and kernels a program shows."""
        return ()

    @property
    def scheduled(self) -> Module | None:
        """If it has kernels of its own and no parts, the module in the order in which they run."""
        return None

    def source(self, kind: str) -> str:
        """Those kernels, as "llvm" or "asm"."""
        return ""

    @abstractmethod
    def describe(self) -> str:
        """What it holds in memory, such as "a state vector of 12 wires"."""

    @abstractmethod
    def run(self, arguments: Arguments, random: Random) -> Readings:
        """Take the module's readouts. There is a generator if anything is drawn at random."""

    def run_with_errors(
        self, arguments: Arguments, random: Random, statistics: Sequence[Statistic]
    ) -> tuple[Readings, list[Array | float]]:
        """The readings, and for each statistic the standard error that the method adds, by row."""
        return self.run(arguments, random), [0.0] * len(statistics)

    def vjp(self, arguments: Arguments, seeds: Seeds) -> tuple[Readings, Gradient]:
        """The gradient of Re Σ conj(seed)·reading, with at least the scalar readings. Others may be None."""
        raise NotImplementedError("a method with no gradient has to refuse such a request")

    def linearize(self, arguments: Arguments, random: Random) -> tuple[Readings, Pullback]:
        """The readings, and `vjp` at these arguments. A method may keep its final state for that."""
        return self.run(arguments, random), partial(self.vjp, arguments)

    def with_counts(self, counts: Mapping[str, int]) -> "Executable | None":
        """The executable for these counts of the module's given loops. With None, it is built anew."""
        return None


class BuildInner(Protocol):
    def __call__(self, module: Module, request: Request | None = None, *, rows: int = 1) -> Executable:
        """Choose a method again, for a module that a method has rewritten, and build that.

        It will run so many `rows` for each of the call's.
        """


class Method(ABC):
    name: str
    """What `compile(method=...)` calls it."""
    is_exact = True
    """A method that is not exact is used only when it is asked for by name."""
    is_random = False
    """Whether its readings are means over random runs."""
    holds_mixture = False
    """Whether it treats even a pure state as a mixture, and so has no amplitudes to give."""
    takes_tangents = False
    """Whether it serves a request with tangents. Its start and its `state` then have the tangent wires."""
    takes_snapshots = False
    """Whether it can take a readout before the end."""
    takes_integrals = False
    """Whether it applies a molecule's Hamiltonian as it is. Any other method gets its Pauli words."""

    @abstractmethod
    def assess(self, module: Module, context: Context) -> Cost | Refusal:
        """Estimate the cost of a simplified module, or say what rules this method out. Compile nothing."""

    @abstractmethod
    def build(self, module: Module, context: Context, build_inner: BuildInner) -> Executable:
        """Make the executable of a module that `assess` has accepted. Slow work waits for its first use."""

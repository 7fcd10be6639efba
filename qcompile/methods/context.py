"""What a method is told about the compilation that it is part of."""

from collections.abc import Callable
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any, Generic, Protocol, TypeVar, cast

from qcompile._support.collector import collector_paused
from qcompile._support.interrupts import compile_lock
from qcompile._support.notices import CompileNotice
from qcompile.ir.limits import Limits, Tier
from qcompile.ir.module import Module
from qcompile.ir.request import Request
from qcompile.methods.options import Options
from qcompile.passes.pipeline import Pipeline

_Value = TypeVar("_Value")


@dataclass
class Clock:
    """The time that a program has spent compiling."""

    seconds: float = 0.0
    notice: CompileNotice = field(default_factory=CompileNotice)


@dataclass(frozen=True)
class Context:
    request: Request
    options: Options
    pipeline: Pipeline
    clock: Clock
    tier: Tier = "fused"
    _analyses: dict[Any, tuple[Module, Any]] = field(default_factory=dict, init=False, compare=False)

    def analysis(self, analyse: Callable[..., _Value], module: Module, *limits: int) -> _Value:
        """Its result is kept, so that a method's `build` need not repeat the work of its `assess`.

        The limits may only decide whether it raises.
        """
        key = analyse, id(module)
        if key not in self._analyses:
            self._analyses[key] = module, analyse(module, *limits)
        return cast(_Value, self._analyses[key][1])

    def limits(self, module: Module, ranks: int = 1) -> Limits:
        return self.options.backend.limits(module, self.options.real_bytes, self.request, self.tier, ranks)

    def unroll(self, module: Module) -> Module:
        """Unroll the module's loops as far as pays for a state vector of its wires."""
        return self.pipeline.unroll(module, self.limits(module))


class _HasContext(Protocol):
    context: Context


class compiled_property(Generic[_Value]):
    """A property that is computed on first use, and whose time counts as compile time.

    `functools.cached_property` holds a lock on Python 3.11, which a forked child could inherit held. A fork
    waits for the lock that is used here.
    """

    def __init__(self, compute: Callable[[Any], _Value]) -> None:
        self._compute, self._name = compute, compute.__name__

    def __get__(self, owner: _HasContext, kind: Any = None) -> _Value:
        with compile_lock, collector_paused():
            known: dict[str, _Value] = vars(owner)
            if self._name not in known:  # another thread may have been first
                clock = owner.context.clock
                before, start = clock.seconds, perf_counter()
                with clock.notice.step(before):
                    known[self._name] = self._compute(owner)
                clock.seconds = before + perf_counter() - start  # this includes the steps that it ran
            return known[self._name]

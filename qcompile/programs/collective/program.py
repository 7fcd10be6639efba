"""A program that was compiled with `comm`. Every rank makes each call, and all succeed or all fail."""

import inspect
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import numpy as np

from qcompile._support.states import normalized, vectors_and_squares
from qcompile._support.validation import INITIAL_STATE
from qcompile.methods.arguments import Arguments
from qcompile.methods.method import Random
from qcompile.programs.collective.checks import unsupported
from qcompile.programs.collective.engine import ClusterEngine
from qcompile.programs.engine import Engine
from qcompile.programs.program import Program

_LOCAL_METHODS = (
    "bind",
    "flatten",
    "unflatten",
    "ir",
    "module",
    "explain",
    "source",
    "draw",
    "plot",
    "estimate",
)
"""One rank may call these alone. Every other public method of a program is collective."""


def _collective(method: Callable[..., Any]) -> Callable[..., Any]:
    topic = "a call" if method.__name__ == "__call__" else f"a call of {method.__name__.lstrip('_')}"

    @wraps(method)
    def call(self: "ClusterProgram", *arguments: Any, **keywords: Any) -> Any:
        with self._engine.cluster.together():
            self._engine.cluster.agree(topic)
            return method(self, *arguments, **keywords)

    return call


class ClusterProgram(Program):
    _engine: ClusterEngine

    def source(self, kind: str = "llvm", *, adjoint: bool = False) -> str:
        if kind == "ptx":
            raise unsupported("source", "'ptx'")
        return super().source(kind, adjoint=adjoint)

    def linearize(self, values: Any = None, **keywords: Any) -> tuple[Any, Callable[[Any], Any]]:
        result, pull = super().linearize(values, **keywords)
        return result, self._on_all_ranks(pull)

    def linearize_kernel(self, a: Any, b: Any = None, **keywords: Any) -> tuple[Any, Callable[[Any], Any]]:
        matrix, pull = super().linearize_kernel(a, b, **keywords)
        return matrix, self._on_all_ranks(pull)

    def _on_all_ranks(self, pull: Callable[[Any], Any]) -> Callable[[Any], Any]:
        def pullback(cotangent: Any) -> Any:
            with self._engine.cluster.together():
                return pull(cotangent)

        return pullback

    def _names(self, wrt: Any, *, initial_state: bool = True) -> list[str]:
        names = super()._names(wrt, initial_state=initial_state)
        self._engine.cluster.agree("wrt", names)
        return names

    def _prepare(
        self,
        values: Any,
        initial_state: Any = None,
        initial_density: Any = None,
        names: Sequence[str] = (),
        on_device: bool = False,
    ) -> tuple[Engine, Arguments]:
        if initial_density is not None:
            raise unsupported("initial_density", "a mixed start")
        if initial_state is not None and self._source.for_given_start:
            raise unsupported("initial_state", "a reset")
        return super()._prepare(values, initial_state, None, names, on_device)

    def _checked_start(self, value: Any) -> Any:
        engine = self._engine
        length = engine.amplitudes // engine.cluster.size
        if not length or getattr(value, "shape", ())[-1:] != (length,):
            return super()._checked_start(value)
        slices, squares, tolerance = vectors_and_squares(
            INITIAL_STATE, value, length, engine.options.dtype, batch=True
        )
        return normalized(INITIAL_STATE, slices, np.sqrt(engine.cluster.total(squares)), tolerance)

    def _random(self, seed: Any) -> Random:
        """One stream on all ranks."""
        random, cluster = super()._random(seed), self._engine.cluster
        if random is None or not self._engine.draws:
            return None
        entropy = random.integers(1 << 62, size=2)
        if seed is None:
            entropy = cluster.total(entropy if cluster.rank == 0 else np.zeros_like(entropy))
        cluster.agree("the seed", entropy)
        return np.random.default_rng(entropy)


for _name, _method in inspect.getmembers(ClusterProgram, inspect.isfunction):
    if _name in ("__call__", "_fidelities", "_derivative", "_derivative_vjp") or not (
        _name.startswith("_") or _name in _LOCAL_METHODS
    ):
        setattr(ClusterProgram, _name, _collective(_method))

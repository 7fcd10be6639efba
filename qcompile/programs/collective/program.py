"""A program that was compiled with `comm`. Every rank makes each call, and all succeed or all fail."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np

from qcompile._support.states import normalized, vectors_and_squares
from qcompile._support.validation import INITIAL_STATE
from qcompile.methods.arguments import Arguments
from qcompile.programs.collective.checks import unsupported
from qcompile.programs.collective.engine import ClusterEngine
from qcompile.programs.engine import Engine
from qcompile.programs.program import Program
from qcompile.programs.results.exact import Random

_Method = TypeVar("_Method", bound=Callable[..., Any])


def _collective(method: _Method) -> _Method:
    @wraps(method)
    def call(self: "ClusterProgram", *arguments: Any, **keywords: Any) -> Any:
        with self._engine.cluster.together():
            self._engine.cluster.agree(f"a call of {method.__name__.strip('_')}".removesuffix(" of call"))
            return method(self, *arguments, **keywords)

    return cast(_Method, call)


class ClusterProgram(Program):
    _engine: ClusterEngine

    __call__ = _collective(Program.__call__)
    value_and_grad = _collective(Program.value_and_grad)
    vjp = _collective(Program.vjp)
    jacobian = _collective(Program.jacobian)
    parameter_shift = _collective(Program.parameter_shift)
    metric_tensor = _collective(Program.metric_tensor)
    kernel_matrix = _collective(Program.kernel_matrix)
    _fidelities = _collective(Program._fidelities)

    @_collective
    def linearize(self, values: Any = None, **keywords: Any) -> tuple[Any, Callable[[Any], Any]]:
        result, pull = super().linearize(values, **keywords)

        def pullback(cotangent: Any) -> Any:
            with self._engine.cluster.together():
                return pull(cotangent)

        return result, pullback

    def _names(self, wrt: Any, *, initial_state: bool = True) -> list[str]:
        names = super()._names(wrt, initial_state=initial_state)
        self._engine.cluster.agree("wrt", names)
        return names

    def _prepare(
        self, values: Any, initial_state: Any = None, initial_density: Any = None, names: Sequence[str] = ()
    ) -> tuple[Engine, Arguments]:
        if initial_density is not None:
            raise unsupported("initial_density", "a mixed start")
        if initial_state is not None and self._source.for_given_start:
            raise unsupported("initial_state", "a reset")
        return super()._prepare(values, initial_state, None, names)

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
            cluster.total(np.multiply(entropy, cluster.rank == 0, out=entropy))
        cluster.agree("the seed", entropy)
        return np.random.default_rng(entropy)

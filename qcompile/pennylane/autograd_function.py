"""Programs as Autograd functions, with reverse-mode derivatives of any order.

One primitive evaluates a term of `interop/terms.py`, and its gradient is made of terms again.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import autograd.numpy as anp
import numpy as np
import pennylane as qml
from autograd.extend import Box, defvjp_argnums, primitive

from qcompile.interop import terms
from qcompile.interop.autodiff import BroadcastingProgram
from qcompile.interop.evaluation import Evaluator
from qcompile.interop.terms import Form, Term


def function(model: BroadcastingProgram) -> Callable[..., Any]:
    """The program as a function like those of `qcompile.torch` and `qcompile.jax`."""

    def run(values: Any, *, initial_state: Any) -> tuple[Any, ...]:
        named = model.by_name(values, initial_state)
        trained = tuple(name for name, value in named.items() if isinstance(value, Box))
        results = _apply(Evaluator(model, always_nan=False), Term(named, {}, wrt=trained))
        return tuple(results if trained else map(qml.numpy.tensor, results))

    return run


def _apply(evaluator: Evaluator, term: Term) -> list[Any]:
    return list(_evaluate(evaluator, term.form(), *term.arrays()))


@primitive  # type: ignore[untyped-decorator]
def _evaluate(evaluator: Evaluator, form: Form, *arrays: Any) -> tuple[Any, ...]:
    term = form.term(list(map(np.asarray, arrays)))
    outputs = evaluator(term)
    if not form.is_gradient:
        return tuple(outputs)
    # A real value has a real gradient, even if the program takes it as complex.
    pairs = zip(outputs, form.wrt, strict=True)
    return tuple(
        gradient if np.iscomplexobj(term.values[name]) else gradient.real for gradient, name in pairs
    )


def _make_vjp(positions: Sequence[int], _: Any, arguments: Sequence[Any], __: Any) -> Callable[..., Any]:
    """Autograd's cotangents are the conjugates of a program's. Its positions count all the arguments."""
    evaluator, form, *arrays = arguments
    wanted = [position in positions for position in range(2, len(arguments))]

    def vjp(incoming: Sequence[Any]) -> list[Any]:
        conjugates = list(map(anp.conj, incoming))
        cotangents = terms.vjp(form, arrays, conjugates, wanted, partial(_apply, evaluator))
        return [anp.conj(cotangents[position - 2]) for position in positions]

    return vjp


defvjp_argnums(_evaluate, _make_vjp)

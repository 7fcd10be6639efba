"""Programs as JAX functions, which work under `jit`, `grad` and `vmap`.

A program runs in a callback on the host. Each `vmap` around it adds a leading axis to every argument, of
length 1 where the argument is not mapped, so the program sees one batch however many there are.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from qcompile._support.arrays import Array, Shape
from qcompile._support.errors import InvalidTypeError, InvalidValueError
from qcompile._support.extras import import_extra
from qcompile._support.validation import INITIAL_STATE, show
from qcompile.interop.autodiff import Arrays, BroadcastingProgram, Cotangents, Pullback
from qcompile.programs.program import Program

if TYPE_CHECKING:
    import jax
    import jax.numpy as jnp
else:
    jax, jnp = import_extra("jax", "jax"), import_extra("jax.numpy", "jax")

__all__ = ["function"]

_USER = "jax.function"


def function(program: Program) -> Callable[..., Any]:
    """The program as a function `f(values=None, *, initial_state=None)` with reverse-mode derivatives.

    `values` is a dict by name, or a bare array if there is one parameter. Leading axes are a batch, and
    broadcast. The result has the values' common precision.
    """
    model = BroadcastingProgram(_USER, program)
    cache = _PullbackCache(model)

    def run(values: Any = None, *, initial_state: Any = None) -> Any:
        arrays = {
            name: _float_array(name, value) for name, value in model.by_name(values, initial_state).items()
        }
        batch = model.batch_shape(arrays)
        # Every value gets the same number of batch axes, so that the axes which vmap adds in front line up.
        aligned = {
            name: array.reshape((1,) * (len(batch) - len(model.batch_axes(name, array))) + array.shape)
            for name, array in arrays.items()
        }
        dtype = jnp.finfo(jnp.result_type(float, *arrays.values())).dtype
        return model.like_output(_run(_Call(model, cache, batch, dtype), aligned))

    return run


def _float_array(name: str, value: Any) -> Any:
    try:
        array = jnp.asarray(value)
    except (TypeError, ValueError):
        raise InvalidTypeError(f"{_USER}: {name!r} must be an array of numbers, got {show(value)}") from None
    if jnp.iscomplexobj(array) and name != INITIAL_STATE:
        raise InvalidTypeError(f"{_USER}: {name!r} must be an array of real numbers, got complex numbers")
    return array if jnp.issubdtype(array.dtype, jnp.inexact) else array * 1.0


class _PullbackCache:
    """Keeps the latest forward run's pullback, since JAX can pass only arrays on to the backward pass.

    The pullback is looked up by the values, so the callbacks stay pure in whatever order XLA runs them.
    """

    def __init__(self, model: BroadcastingProgram) -> None:
        self._model = model
        self._latest: tuple[Arrays, Sequence[str], Pullback] | None = None

    def linearize(self, values: Arrays, wrt: Sequence[str]) -> list[Array]:
        self._latest = None  # this frees the old states before the new ones are allocated
        results, pullback = self._model.linearize(values, wrt)
        self._latest = {name: array.copy() for name, array in values.items()}, wrt, pullback
        return results

    def vjp(self, values: Arrays, wrt: Sequence[str], cotangents: Cotangents) -> dict[str, Array]:
        latest, self._latest = self._latest, None
        if latest is not None:
            cached_values, cached_wrt, pullback = latest
            if cached_wrt == wrt and _are_equal(cached_values, values):
                return pullback(cotangents)
        return self._model.vjp(values, wrt, cotangents)


def _are_equal(first: Arrays, second: Arrays) -> bool:
    return first.keys() == second.keys() and all(
        array.dtype == second[name].dtype and np.array_equal(array, second[name])
        for name, array in first.items()
    )


@dataclass(frozen=True)
class _Call:
    """What is known of a call when it is traced. Its methods run on the host, with NumPy arrays."""

    model: BroadcastingProgram
    cache: _PullbackCache
    batch: Shape
    """The batch axes that the caller wrote, which follow those of `vmap`."""
    dtype: Any

    def result_types(self) -> list[Any]:
        complex_dtype = jnp.promote_types(self.dtype, jnp.complex64)
        return [
            jax.ShapeDtypeStruct(self.batch + each.shape, complex_dtype if each.is_complex else self.dtype)
            for each in self.model.outputs
        ]

    def forward(self, values: Arrays) -> list[Array]:
        return self._cast(self.model.forward(_all_to_float64(values)))

    def linearize(self, trained: Arrays, fixed: Arrays) -> tuple[list[Array], Array]:
        vmap_shape = self._vmap_shape(self.model.batch_shape({**trained, **fixed}))
        results = self.cache.linearize(self._values(trained, fixed, vmap_shape), sorted(trained))
        return self._cast(results), np.zeros(vmap_shape, np.bool_)

    def vjp(self, trained: Arrays, fixed: Arrays, token: Array, cotangents: Cotangents) -> dict[str, Array]:
        vmap_shape = np.broadcast_shapes(
            token.shape, *(each.shape[: token.ndim] for each in cotangents if each is not None)
        )
        # JAX's cotangents, of results and of values, are the conjugates of the program's.
        conjugates = [None if each is None else _to_float64(each).conj() for each in cotangents]
        gradients = self.cache.vjp(self._values(trained, fixed, vmap_shape), sorted(trained), conjugates)
        return {name: np.asarray(gradients[name].conj(), array.dtype) for name, array in trained.items()}

    def _vmap_shape(self, batch: Shape) -> Shape:
        return batch[: len(batch) - len(self.batch)]

    def _values(self, trained: Arrays, fixed: Arrays, vmap_shape: Shape) -> Arrays:
        """Each example of a `vmap` gets its own copy of the trained values, and so its own gradient."""
        return _all_to_float64(fixed) | {
            name: np.broadcast_to(array, vmap_shape + array.shape[len(vmap_shape) :])
            for name, array in _all_to_float64(trained).items()
        }

    def _cast(self, results: list[Array]) -> list[Array]:
        return [
            np.asarray(array, kind.dtype) for array, kind in zip(results, self.result_types(), strict=True)
        ]


def _to_float64(array: Array) -> Array:
    """Real arrays are widened because NumPy does not count bfloat16 among its numeric types."""
    return array if array.dtype.kind == "c" else array.astype(np.float64, copy=False)


def _all_to_float64(arrays: Arrays) -> dict[str, Array]:
    return {name: _to_float64(array) for name, array in arrays.items()}


@dataclass(frozen=True)
class _Callback:
    """A method of a `_Call` as a callback. Equal callbacks share the code that XLA has compiled."""

    method: Callable[..., Any]
    call: _Call

    def __call__(self, *arguments: Any) -> Any:
        return self.method(self.call, *jax.tree.map(np.asarray, arguments))


def _on_host(callback: _Callback, types: Any, *arguments: Any) -> Any:
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(arguments)):
        return _traced_callback(callback, types, *arguments)
    # Outside of tracing, a direct call is quicker, and an error keeps its type.
    return jax.tree.map(jnp.asarray, callback(*arguments))


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _traced_callback(callback: _Callback, types: Any, *arguments: Any) -> Any:
    return jax.pure_callback(callback, types, *arguments, vmap_method="expand_dims")


def _refuse_second_derivative(*_: object) -> NoReturn:
    raise InvalidValueError(
        f"{_USER}: a program has first derivatives only, and its gradient is being differentiated; use "
        "jax.lax.stop_gradient, or take differences of gradients"
    )


def _forward(call: _Call, values: dict[str, Any]) -> Any:
    return _on_host(_Callback(_Call.forward, call), call.result_types(), values)


def _linearize(call: _Call, primals: dict[str, Any]) -> tuple[Any, Any]:
    trained = {name: primal.value for name, primal in primals.items() if primal.perturbed}
    fixed = {name: primal.value for name, primal in primals.items() if not primal.perturbed}
    # The backward pass takes the token, so XLA runs it after this pass. The token has the axes of `vmap`.
    types = call.result_types(), jax.ShapeDtypeStruct((), jnp.bool_)
    results, token = _on_host(_Callback(_Call.linearize, call), types, trained, fixed)
    return results, (trained, fixed, token)


def _backward(call: _Call, residuals: tuple[Any, Any, Any], cotangents: list[Any]) -> tuple[dict[str, Any]]:
    trained, fixed, token = residuals
    given = [None if isinstance(each, jax.custom_derivatives.SymbolicZero) else each for each in cotangents]
    gradients = dict.fromkeys([*trained, *fixed])
    if any(each is not None for each in given):
        types = {name: jax.ShapeDtypeStruct(array.shape, array.dtype) for name, array in trained.items()}
        gradients |= _on_host(_Callback(_Call.vjp, call), types, trained, fixed, token, given)
    return (gradients,)


_traced_callback.defjvp(_refuse_second_derivative)
_run = jax.custom_vjp(_forward, nondiff_argnums=(0,))
_run.defvjp(_linearize, _backward, symbolic_zeros=True)

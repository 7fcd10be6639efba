"""Programs as JAX functions, which work under every transformation and have derivatives of any order.

One primitive evaluates a term of `interop/terms.py` in a callback. Its first operand and its
first output are a *token*, a scalar without a meaning. A backward pass takes the token of its forward pass,
so XLA runs it later, and it finds the forward states. Under `shard_map`, the token also has the mesh axes
along which the outputs vary.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from qcompile._support.arrays import Array, OnDevice
from qcompile._support.errors import InvalidTypeError, InvalidValueError
from qcompile._support.extras import import_extra
from qcompile._support.states import norm_tolerance
from qcompile._support.validation import INITIAL_STATE, show
from qcompile.interop.autodiff import BroadcastingProgram
from qcompile.interop.evaluation import Evaluator
from qcompile.interop.terms import Form, Term, jvp_terms, vjp, vmap
from qcompile.programs.program import Program

if TYPE_CHECKING:
    import jax
    import jax.numpy as jnp
    from jax.extend import core
    from jax.interpreters import ad, batching, mlir
else:
    jax, jnp = import_extra("jax", "jax"), import_extra("jax.numpy", "jax")
    core, ad = import_extra("jax.extend.core", "jax"), import_extra("jax.interpreters.ad", "jax")
    batching = import_extra("jax.interpreters.batching", "jax")
    mlir = import_extra("jax.interpreters.mlir", "jax")

__all__ = ["function"]

_TOKEN = np.zeros((), np.bool_)


def function(program: Program) -> Callable[..., Any]:
    """The program as a function `f(values=None, *, initial_state=None)` of arrays, with any derivative.

    `values` is a dict by name, or a bare array if there is one parameter. Leading axes are a batch, and
    broadcast. The result has the values' common precision. A row that is not finite gives NaN.
    """
    return _function(BroadcastingProgram("jax.function", program), normalizes=True)


def _function(model: BroadcastingProgram, *, normalizes: bool) -> Callable[..., Any]:
    """Unless it `normalizes`, its derivatives treat the initial state as a vector of any length."""
    evaluator = Evaluator(model, always_nan=True)

    def run(values: Any = None, *, initial_state: Any = None) -> Any:
        named = model.by_name(values, initial_state)
        arrays = {name: _array(model, name, value) for name, value in named.items()}
        model.batch_shape(arrays)
        with jax.numpy_dtype_promotion("standard"):
            dtype = jnp.finfo(jnp.result_type(float, *arrays.values())).dtype
            if normalizes and isinstance(arrays.get(INITIAL_STATE), jax.core.Tracer):
                arrays[INITIAL_STATE] = _normalized(model, arrays[INITIAL_STATE])
        token, arrays = _varying_alike(arrays)
        term = Term(arrays, {})
        _, *results = _primitive.bind(token, *term.arrays(), node=_Node(evaluator, dtype, term.form()))
        return model.like_output(results)

    return run


def _array(model: BroadcastingProgram, name: str, value: Any) -> Any:
    try:
        array = value if isinstance(value, jax.Array) else jnp.asarray(value)
    except (TypeError, ValueError):
        raise InvalidTypeError(
            f"{model.user}: {name!r} must be an array of numbers, got {show(value)}"
        ) from None
    if jnp.iscomplexobj(array) and name not in model.complex_names:
        raise InvalidTypeError(
            f"{model.user}: {name!r} must be an array of real numbers, got complex numbers"
        )
    return array


def _normalized(model: BroadcastingProgram, start: Any) -> Any:
    """The program divides a start by its norm. Doing so here too lets JAX differentiate the division."""
    if not jnp.issubdtype(start.dtype, jnp.inexact):
        return start
    norms = jnp.sqrt((start * start.conj()).real.sum(-1, keepdims=True))
    is_close = abs(norms - 1) <= norm_tolerance(start.dtype, model.dtype)
    return start / jnp.where(is_close, norms, 1)  # the program refuses the others


def _varying_alike(arrays: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """A token and the arrays, which under `shard_map` all vary along each mesh axis along which one does.

    JAX then sums the gradients by a value that the devices share.
    """
    if jax.sharding.get_abstract_mesh().empty:
        return _TOKEN, arrays
    token = reduce(jnp.logical_or, [jnp.zeros_like(each, bool, shape=()) for each in arrays.values()], _TOKEN)
    return token, {name: jnp.where(token, array, array) for name, array in arrays.items()}


@dataclass(frozen=True)
class _Node:
    """All that the primitive has besides its operands. Equal nodes share the code that XLA has compiled."""

    evaluator: Evaluator
    dtype: Any
    """The precision of the results."""
    form: Form

    def bind(self, token: Any, term: Term) -> list[Any]:
        """The token and the outputs of another term of the same call."""
        return list(_primitive.bind(token, *term.arrays(), node=replace(self, form=term.form())))

    def output_dtypes(self, arrays: Sequence[Any]) -> list[Any]:
        if self.form.is_gradient:
            values = self.form.term(arrays).values
            return [values[name].dtype for name in self.form.wrt]
        complex_dtype = np.dtype(np.complex128 if self.dtype == np.float64 else np.complex64)
        return [complex_dtype if each.is_complex else self.dtype for each in self.evaluator.model.outputs]

    def evaluate(self, operands: Sequence[Any]) -> list[Array]:
        """The outputs, where the operands are. JAX's cotangents are the conjugates of the program's."""
        term = self.form.term([each if isinstance(each, OnDevice) else _to_numpy(each) for each in operands])
        conjugates = {number: cotangent.conj() for number, cotangent in term.cotangents.items()}
        outputs = self.evaluator(term._replace(cotangents=conjugates))
        if self.form.is_gradient:
            outputs = [gradient.conj() for gradient in outputs]
        return [
            (output if dtype.kind == "c" else output.real)[...].astype(dtype, copy=False)
            for output, dtype in zip(outputs, self.output_dtypes(operands), strict=True)
        ]

    def can_stay_on_gpu(self, operands: Sequence[Any]) -> bool:
        """Floats of 16 bits go through the host."""
        dtypes = [*(each.dtype for each in operands), *map(np.dtype, self.output_dtypes(operands))]
        is_narrow = any(jnp.issubdtype(dtype, jnp.floating) and dtype.itemsize < 4 for dtype in dtypes)
        return self.evaluator.model.backend is not None and not is_narrow

    def adopted(self, operands: Sequence[Any]) -> list[Any]:
        model = self.evaluator.model
        assert model.backend is not None
        return [model.backend.adopt(f"{model.user}: an array", each) for each in operands]


def _to_numpy(operand: Any) -> Array:
    """Real arrays are widened because NumPy does not count bfloat16 among its numeric types."""
    array = np.asarray(operand)
    return array if array.dtype.kind in "ciub" else array.astype(np.float64, copy=False)


# The rules of the primitive


def _run_now(token: Any, *operands: Any, node: _Node) -> list[Any]:
    """Outside of `jit`, a direct call is quicker than a callback, and an error keeps its type."""
    arrays = _with_shapes(operands)
    outputs = node.evaluate(node.adopted(arrays) if node.can_stay_on_gpu(arrays) else arrays)
    return [
        token,
        *(jnp.from_dlpack(each) if isinstance(each, OnDevice) else jnp.asarray(each) for each in outputs),
    ]


def _with_shapes(operands: Sequence[Any]) -> list[Any]:
    """A constant in a traced function reaches a rule as a Python number."""
    return [each if hasattr(each, "shape") else np.asarray(each, jax.typeof(each).dtype) for each in operands]


def _output_types(token: Any, *operands: Any, node: _Node) -> list[Any]:
    model, values = node.evaluator.model, node.form.term(operands).values
    if node.form.is_gradient:
        return [token, *(values[name].update(weak_type=False) for name in node.form.wrt)]
    batch = model.batch_shape(values)
    pairs = zip(model.outputs, node.output_dtypes(operands), strict=True)
    return [token, *(token.update(shape=batch + output.shape, dtype=dtype) for output, dtype in pairs)]


def _run_in_callback(token: Any, *operands: Any, node: _Node) -> list[Any]:
    """Each array that passes through a callback takes time, so the token does so only where it is needed."""
    term = node.form.term(operands)
    takes_token = bool(term.cotangents) and not term.tangents
    gives_token = term.is_plain_call and bool(term.wrt)

    def callback(_: Any, *arrays: Any) -> tuple[Array | None, list[Array]]:
        return _TOKEN if gives_token else None, node.evaluate(arrays)

    token_type, *types = [
        jax.ShapeDtypeStruct(each.shape, each.dtype)
        for each in _output_types(*map(jax.typeof, (token, *operands)), node=node)
    ]
    given, outputs = jax.pure_callback(
        callback, (token_type if gives_token else None, types), token if takes_token else None, *operands
    )
    return [given if gives_token else token, *outputs]


def _run_in_buffers(token: Any, *operands: Any, node: _Node) -> list[Any]:
    """On a GPU, the program reads and fills XLA's own buffers, in XLA's stream."""
    backend = node.evaluator.model.backend
    if backend is None or not node.can_stay_on_gpu(operands):
        return _run_in_callback(token, *operands, node=node)
    buffer_callback = import_extra("jax.experimental.buffer_callback", "jax").buffer_callback

    def callback(context: Any, targets: Sequence[Any], _: Any, *buffers: Any) -> None:
        with backend.on_stream(_stream_of(context)):
            for target, output in zip(
                node.adopted(targets[1:]), node.evaluate(node.adopted(buffers)), strict=True
            ):
                target[...] = output

    types = _output_types(*map(jax.typeof, (token, *operands)), node=node)
    shapes = [jax.ShapeDtypeStruct(each.shape, each.dtype) for each in types]
    return list(buffer_callback(callback, shapes, input_output_aliases={0: 0})(token, *operands))


def _stream_of(context: Any) -> int:
    return int(context.stream)


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], *, node: _Node) -> tuple[list[Any], list[Any]]:
    term = node.form.term(primals[1:])
    changes = node.form.term([None if _is_zero(each) else each for each in tangents[1:]])
    model = node.evaluator.model
    model.check_differentiable(model.user, changes.values)
    if term.is_plain_call and not term.wrt:  # reverse mode starts here too, and then reuses the states
        term = term._replace(wrt=tuple(changes.values))
    token, *outputs = node.bind(primals[0], term)
    summands = [node.bind(token, each)[1:] for each in jvp_terms(term, changes)]
    sums = [reduce(jnp.add, each) for each in zip(*summands, strict=True)]
    return [token, *outputs], [_zero_like(token), *(sums or map(_zero_like, outputs))]


def _is_zero(tangent: Any) -> bool:
    return isinstance(tangent, ad.Zero) or jax.typeof(tangent).dtype == jax.dtypes.float0


def _zero_like(array: Any) -> Any:
    return ad.Zero(jax.typeof(array).to_tangent_aval())


def _transpose(cotangents: Sequence[Any], token: Any, *operands: Any, node: _Node) -> list[Any]:
    wanted = [ad.is_undefined_primal(each) for each in operands]
    if node.form.term([flag or None for flag in wanted]).values:
        user = node.evaluator.model.user
        raise InvalidValueError(f"{user}: a program is not linear, so it has no transpose; use jax.vjp")
    known = [None if flag else each for each, flag in zip(operands, wanted, strict=True)]
    incoming = [None if _is_zero(each) else each for each in cotangents[1:]]
    return [None, *vjp(node.form, known, incoming, wanted, lambda term: node.bind(token, term)[1:])]


def _batch(
    operands: Sequence[Any], axes: Sequence[int | None], *, node: _Node
) -> tuple[list[Any], list[Any]]:
    operands = _with_shapes(operands)
    token = operands[0] if axes[0] is None else operands[0].any()  # a `cond` or a `while_loop` can map it

    def apply(term: Term) -> list[Any]:
        nonlocal token
        token, *outputs = node.bind(token, term)
        return outputs

    term = node.form.term(operands[1:])
    if all(axis is None for axis in axes[1:]):
        outputs, axis = apply(term), None
    else:
        outputs, axis = vmap(node.evaluator.model, term, axes[1:], apply, batching.bdim_at_front), 0
    return [token, *outputs], [None, *[axis] * len(outputs)]


_primitive = core.Primitive("qcompile")
_primitive.multiple_results = True
_primitive.def_impl(_run_now)
_primitive.def_abstract_eval(_output_types)
mlir.register_lowering(_primitive, mlir.lower_fun(_run_in_callback))
mlir.register_lowering(_primitive, mlir.lower_fun(_run_in_buffers), platform="cuda")
ad.primitive_jvps[_primitive] = _jvp
ad.primitive_transposes[_primitive] = _transpose
batching.primitive_batchers[_primitive] = _batch

"""Programs as differentiable PyTorch functions and modules."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from qcompile._support.arrays import Array, OnDevice, Shape, finite_array, number_array
from qcompile._support.errors import InvalidTypeError, InvalidValueError, QCompileError
from qcompile._support.extras import import_extra
from qcompile._support.states import norm_tolerance
from qcompile._support.validation import INITIAL_STATE, show
from qcompile.interop.autodiff import BroadcastingProgram
from qcompile.interop.evaluation import Evaluator
from qcompile.interop.terms import Form, Term, jvp_terms, vjp, vmap
from qcompile.programs.program import Program

if TYPE_CHECKING:
    import torch
else:
    torch = import_extra("torch", "torch")

__all__ = ["Layer", "function"]

_WIDER = {"f": np.float64, "u": np.int64}


def function(program: Program) -> Callable[..., Any]:
    """The program as a function `f(values=None, *, initial_state=None)` of tensors, with any derivative.

    `values` is a dict by name, or a bare tensor if there is one parameter. Leading axes are a batch, and
    broadcast. The result has the tensors' common dtype and the first one's device.
    """
    return _function(BroadcastingProgram("torch.function", program), normalizes=True)


def _function(model: BroadcastingProgram, *, normalizes: bool) -> Callable[..., Any]:
    """Unless it `normalizes`, its derivatives treat the initial state as a vector of any length."""
    return partial(_call_function, model, normalizes=normalizes)  # a partial can be pickled


def _call_function(
    model: BroadcastingProgram, values: Any = None, *, initial_state: Any = None, normalizes: bool = True
) -> Any:
    named = model.by_name(values, initial_state)
    return _call(model, named, _common_format(*named.values()), normalizes)


class Layer(torch.nn.Module):  # type: ignore[misc]
    """A module whose argument is the parameter named `input`, and whose weights are the other parameters.

    `input` may be "initial_state". `init` is a dict that gives weights their values, or a function such as
    `torch.nn.init.normal_`; one such value or function serves for all. By default they are uniform in
    [0, 2π), and so are both parts of a complex weight. The result has the argument's dtype and device.
    """

    def __init__(self, program: Program, *, input: str, init: Any = None) -> None:
        super().__init__()
        self._model = BroadcastingProgram("Layer", program)
        self._input = input
        self._model.check_names("Layer: input", [input], INITIAL_STATE)
        shapes = {name: shape for name, shape in program.parameters.items() if name != input}
        self._model.check_differentiable("Layer", shapes)
        inits = init if isinstance(init, Mapping) else dict.fromkeys(shapes, init)
        for name in inits:
            if name not in shapes:
                raise InvalidValueError(
                    f"Layer: init names {show(name)}, and the weights are {show(list(shapes))}"
                )
        self._attributes: dict[str, str] = {}
        """Each weight's attribute, which is also its key in `state_dict`. PyTorch allows no dot in it."""
        for name, shape in shapes.items():
            attribute = name.replace(".", "_")
            while hasattr(self, attribute) or (attribute != name and attribute in shapes):
                attribute += "_"
            self._attributes[name] = attribute
            weight = _initial_weight(name, shape, inits.get(name), name in self._model.complex_names)
            self.register_parameter(attribute, torch.nn.Parameter(weight))

    def forward(self, x: Any) -> Any:
        """The program's output for `x` as the input. Leading axes are a batch."""
        weights = {name: getattr(self, attribute) for name, attribute in self._attributes.items()}
        return _call(self._model, weights | {self._input: x}, _common_format(x), normalizes=True)

    def extra_repr(self) -> str:
        """The program and the name of its input, for PyTorch's printout of a model."""
        return f"{self._model.program!r}, input={self._input!r}"


def _initial_weight(name: str, shape: Shape, init: Any, is_complex: bool) -> Any:
    dtype = torch.promote_types(torch.get_default_dtype(), torch.complex64) if is_complex else None
    if init is None:
        return torch.empty(shape, dtype=dtype).uniform_(0, math.tau)
    value = init
    if callable(init):  # the function may fill the tensor in place, or return a new one
        tensor = torch.full(
            shape, math.nan, dtype=dtype
        )  # if it does neither, these entries are refused below
        returned = init(tensor)
        value = tensor if returned is None else returned
    role = f"Layer: the initial value of {name!r}"
    array = finite_array(
        role, _to_numpy(value) if torch.is_tensor(value) else value, allow_complex=is_complex
    )
    if array.shape != shape:
        raise InvalidValueError(f"{role} must have shape {shape}, got {array.shape}")
    like = _common_format(torch.from_numpy(value.copy()) if isinstance(value, np.ndarray) else value)
    return like.tensor(np.array(array, complex if is_complex else float))


class _Format(NamedTuple):
    """The precision and the device that a tensor should have. `dtype` is real even for a complex tensor."""

    dtype: Any
    device: Any

    def tensor(self, array: Array) -> Any:
        dtype = torch.promote_types(self.dtype, torch.complex64) if array.dtype.kind == "c" else self.dtype
        return _from_array(array).to(self.device, dtype)


def _common_format(*values: Any) -> _Format:
    tensors = [value for value in values if torch.is_tensor(value)]
    dtypes = [each.dtype.to_real() for each in tensors if each.is_floating_point() or each.is_complex()]
    return _Format(
        reduce(torch.promote_types, dtypes) if dtypes else torch.get_default_dtype(),
        tensors[0].device if tensors else "cpu",
    )


def _to_numpy(tensor: Any) -> Array:
    if tensor.dtype in (torch.bfloat16, torch.complex32):  # NumPy has no such types
        tensor = tensor.to(torch.promote_types(tensor.dtype, torch.float32))
    array: Array = tensor.numpy(force=True)
    return array.astype(np.float64, copy=False) if array.dtype.kind == "f" else array


def _from_array(array: Any) -> Any:
    return torch.from_dlpack(array) if isinstance(array, OnDevice) else torch.from_numpy(array)


def _is_on_gpu(tensor: Any) -> bool:
    return bool(tensor.is_cuda)


def _to_array(model: BroadcastingProgram, tensor: Any) -> Any:
    """A program on the GPU reads a tensor where it lies."""
    if model.backend is None or not _is_on_gpu(tensor):
        return _to_numpy(tensor)
    if tensor.is_floating_point() or tensor.is_complex():
        tensor = tensor.to(torch.promote_types(tensor.dtype, torch.float32))
    return model.backend.adopt(f"{model.user}: a tensor", tensor.detach())


def _holds_tensor(value: Any) -> bool:
    return any(map(_holds_tensor, value)) if isinstance(value, list | tuple) else torch.is_tensor(value)


def _call(model: BroadcastingProgram, values: dict[str, Any], like: _Format, normalizes: bool) -> Any:
    if torch.compiler.is_dynamo_compiling():  # torch.compile would otherwise trace all of qcompile
        return torch.compiler.disable(_call)(model, values, like, normalizes)
    tensors = {name: _own_tensor(model, name, value) for name, value in values.items()}
    if normalizes and torch.is_tensor(values.get(INITIAL_STATE)):
        tensors[INITIAL_STATE] = _normalized(model, tensors[INITIAL_STATE])
    return model.like_output(_Call(Evaluator(model, always_nan=False), like).apply(Term(tensors, {})))


def _own_tensor(model: BroadcastingProgram, name: str, value: Any) -> Any:
    """A tensor that can be saved for the backward pass, so that the caller's own may change in place."""
    if torch.is_tensor(value):
        model.batch_axes(name, value)  # under vmap, a later error would quote a shape with the mapped axes
        return value.clone() if torch.is_grad_enabled() else value
    role = f"{model.user}: {name!r}"
    if _holds_tensor(value):
        raise InvalidTypeError(
            f"{role} is a list of tensors, which would get no gradients; join them with torch.stack"
        )
    array = number_array(role, value, "fiubc")
    return torch.from_numpy(np.array(array, _WIDER.get(array.dtype.kind), order="C"))


def _normalized(model: BroadcastingProgram, start: Any) -> Any:
    """The program divides a start by its norm. Doing so here too lets autograd follow the division."""
    if not (start.is_floating_point() or start.is_complex()):
        return start
    is_double = start.dtype.to_real() == torch.float64
    tolerance = norm_tolerance(np.float64 if is_double else np.float32, model.dtype)
    norms = (start * start.conj()).real.sum(-1, keepdim=True).sqrt()
    return start / torch.where((norms - 1).abs() <= tolerance, norms, 1)  # the program refuses the others


@dataclass(frozen=True)
class _Call:
    """What a call of a program shares with all of its derivatives."""

    evaluator: Evaluator
    like: _Format

    def apply(self, term: Term) -> tuple[Any, ...]:
        is_transformed = torch._C._are_functorch_transforms_active()
        if not (is_transformed or _is_recording()):  # this saves the cost of a node
            return self.evaluate(term)
        if term.is_plain_call and torch.is_grad_enabled():
            # `vmap` hides that a tensor needs a gradient, so its rule comes back here to look again.
            wrt = [name for name, value in term.values.items() if value.requires_grad or name in term.wrt]
            term = Term(term.values, {}, wrt=tuple(wrt))
        kind = _FuncTermFunction if is_transformed else _TermFunction
        outputs: tuple[Any, ...] = kind.apply(_Node(self, term.form()), *term.arrays())
        return outputs

    def evaluate(self, term: Term) -> tuple[Any, ...]:
        model = self.evaluator.model
        if model.backend is None or not any(map(_is_on_gpu, term.arrays())):
            return self._evaluate(term)
        with model.backend.on_stream(torch.cuda.current_stream(0).cuda_stream):
            return self._evaluate(term)

    def _evaluate(self, term: Term) -> tuple[Any, ...]:
        outputs = self.evaluator(_numbers_of(self.evaluator.model, term))
        if not term.cotangents:
            return tuple(map(self.like.tensor, outputs))
        pairs = zip(term.wrt, outputs, strict=True)
        return tuple([_gradient_tensor(output, term.values[name]) for name, output in pairs])


def _is_recording() -> bool:
    """Whether reverse mode, forward mode or the tracer of `torch.jit` follows operations."""
    return bool(
        torch.is_grad_enabled() or torch.autograd.forward_ad._current_level >= 0 or torch.jit.is_tracing()
    )


@dataclass(frozen=True)
class _Node:
    """All that a term's node in the graph has besides tensors. `torch.func` does not look into this class."""

    call: _Call = field(repr=False)  # `torch.jit.trace` compares the text of two traces
    form: Form


class _TermFunction(torch.autograd.Function):  # type: ignore[misc]
    """Evaluates a term. PyTorch's cotangent is ∂L/∂Re + i·∂L/∂Im, which is the program's convention too."""

    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> tuple[Any, ...]:
        _FuncTermFunction.setup_context(ctx, inputs, None)
        return _FuncTermFunction.forward(*inputs)

    @staticmethod
    def backward(ctx: Any, *incoming: Any) -> tuple[Any, ...]:
        call, form = ctx.node.call, ctx.node.form
        return None, *vjp(form, ctx.saved_tensors, incoming, ctx.needs_input_grad[1:], call.apply)

    @staticmethod
    def jvp(ctx: Any, _: None, *changes: Any) -> tuple[Any, ...]:
        call, form = ctx.node.call, ctx.node.form
        summands = map(call.apply, jvp_terms(form.term(ctx.saved_tensors), form.term(changes)))
        return tuple(reduce(_Add.apply, each) for each in zip(*summands, strict=True))


class _FuncTermFunction(_TermFunction):
    """The same in the form that `torch.func` requires, which takes PyTorch longer to call."""

    @staticmethod
    def forward(node: _Node, *tensors: Any) -> tuple[Any, ...]:
        return node.call.evaluate(node.form.term(tensors))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.node, *tensors = inputs
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*tensors)
        ctx.save_for_forward(*tensors)

    @staticmethod
    def vmap(info: Any, axes: tuple[Any, ...], node: _Node, *tensors: Any) -> tuple[Any, int]:
        model = node.call.evaluator.model
        return tuple(vmap(model, node.form.term(tensors), axes[1:], node.call.apply, _to_front)), 0


class _Add(torch.autograd.Function):  # type: ignore[misc]
    """The sum of two tensors of one shape, for use in a rule for forward mode.

    PyTorch turns forward mode off for plain operations in such a rule, so that an outer `jvp` would silently
    take `+` for a constant. It turns it on again for a Function.
    """

    @staticmethod
    def forward(first: Any, second: Any) -> Any:
        return first + second

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        pass

    @staticmethod
    def backward(ctx: Any, cotangent: Any) -> tuple[Any, Any]:
        return cotangent, cotangent

    @staticmethod
    def jvp(ctx: Any, first: Any, second: Any) -> Any:
        return _Add.apply(first, second)

    @staticmethod
    def vmap(info: Any, axes: tuple[Any, ...], *tensors: Any) -> tuple[Any, int]:
        stacked = [
            _to_front(tensor, axis, info.batch_size) for tensor, axis in zip(tensors, axes, strict=True)
        ]
        return _Add.apply(*stacked), 0


def _to_front(tensor: Any, axis: int | None, size: int) -> Any:
    return tensor.expand(size, *tensor.shape) if axis is None else tensor.movedim(axis, 0)


def _numbers_of(model: BroadcastingProgram, term: Term) -> Term:
    user = model.user
    if torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY) is not None:
        raise InvalidValueError(  # the tracer would silently record the outputs as constants
            f"{user}: a program runs outside of PyTorch, so make_fx and torch.func.linearize cannot record "
            "it; use torch.func.jvp"
        )
    try:
        return term.mapped(lambda _, tensor: _to_array(model, tensor))
    except QCompileError:
        raise
    except (RuntimeError, TypeError) as error:
        raise InvalidTypeError(
            f"{user}: a program runs outside of PyTorch, and cannot read the numbers of this tensor. In "
            "place of torch.export, use torch.save; in place of vectorize=True or is_grads_batched=True, use "
            "torch.func; and make a sparse or meta tensor a dense one"
        ) from error


def _gradient_tensor(gradient: Array, value: Any) -> Any:
    return _from_array(gradient if value.is_complex() else gradient.real).to(value.device, value.dtype)

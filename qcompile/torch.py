"""Programs as differentiable PyTorch functions and modules."""

import math
from collections.abc import Callable, Mapping
from functools import partial, reduce
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import numpy as np

from qcompile._support.arrays import Array, Shape, finite_array
from qcompile._support.errors import InvalidTypeError, InvalidValueError
from qcompile._support.extras import import_extra
from qcompile._support.validation import INITIAL_STATE, show
from qcompile.interop.autodiff import BroadcastingProgram, Pullback
from qcompile.programs.program import Program

if TYPE_CHECKING:
    import torch
else:
    torch = import_extra("torch", "torch")

__all__ = ["Layer", "function"]


def function(program: Program) -> Callable[..., Any]:
    """The program as a function `f(values=None, *, initial_state=None)` of tensors, which autograd follows.

    `values` is a dict by name, or a bare tensor if there is one parameter. Leading axes are a batch, and
    broadcast. The result has the tensors' common dtype and the first one's device.
    """
    return partial(_call_function, BroadcastingProgram("torch.function", program))  # a partial can be pickled


def _call_function(model: BroadcastingProgram, values: Any = None, *, initial_state: Any = None) -> Any:
    named = model.by_name(values, initial_state)
    return _call(model, named, _common_format(*named.values()))


class Layer(torch.nn.Module):  # type: ignore[misc]
    """A module whose argument is the parameter named `input`, and whose weights are the other parameters.

    `input` may be "initial_state". `init` is a dict that gives weights their values, or a function such as
    `torch.nn.init.normal_`; one such value or function serves for all. By default they are uniform in
    [0, 2π). The result has the argument's dtype and device.
    """

    def __init__(self, program: Program, *, input: str, init: Any = None) -> None:
        super().__init__()
        self._model = BroadcastingProgram("Layer", program)
        self._input = input
        self._model.check_names("Layer: input", [input], INITIAL_STATE)
        shapes = {name: shape for name, shape in program.parameters.items() if name != input}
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
            weight = _initial_weight(name, shape, inits.get(name))
            self.register_parameter(attribute, torch.nn.Parameter(weight))

    def forward(self, x: Any) -> Any:
        """The program's output for `x` as the input. Leading axes are a batch."""
        weights = {name: getattr(self, attribute) for name, attribute in self._attributes.items()}
        return _call(self._model, weights | {self._input: x}, _common_format(x))

    def extra_repr(self) -> str:
        return f"{self._model.program!r}, input={self._input!r}"


def _initial_weight(name: str, shape: Shape, init: Any) -> Any:
    if init is None:
        return torch.empty(shape).uniform_(0, math.tau)
    value = init
    if callable(init):  # the function may fill the tensor in place, or return a new one
        tensor = torch.full(shape, math.nan)  # if it does neither, these entries are refused below
        returned = init(tensor)
        value = tensor if returned is None else returned
    role = f"Layer: the initial value of {name!r}"
    array = finite_array(role, _to_numpy(value) if torch.is_tensor(value) else value)
    if array.shape != shape:
        raise InvalidValueError(f"{role} must have shape {shape}, got {array.shape}")
    like = _common_format(torch.from_numpy(value.copy()) if isinstance(value, np.ndarray) else value)
    return like.tensor(array.copy())


class _Format(NamedTuple):
    """The precision and the device that a tensor should have. `dtype` is real even for a complex tensor."""

    dtype: Any
    device: Any

    def tensor(self, array: Array) -> Any:
        dtype = torch.promote_types(self.dtype, torch.complex64) if array.dtype.kind == "c" else self.dtype
        return torch.from_numpy(array).to(self.device, dtype)


def _common_format(*values: Any) -> _Format:
    tensors = [value for value in values if torch.is_tensor(value)]
    dtypes = [each.dtype.to_real() for each in tensors if each.is_floating_point() or each.is_complex()]
    return _Format(
        reduce(torch.promote_types, dtypes) if dtypes else torch.get_default_dtype(),
        tensors[0].device if tensors else "cpu",
    )


def _to_numpy(tensor: Any) -> Array:
    dtype = torch.promote_types(tensor.dtype, torch.complex64) if tensor.is_complex() else torch.float64
    array: Array = tensor.detach().cpu().to(dtype).numpy(force=True)  # not every device has float64
    return array


def _constant_array(role: str, value: Any) -> Array:
    if _holds_tensor(value):
        raise InvalidTypeError(
            f"{role} is a list of tensors, which would get no gradients; join them with torch.stack"
        )
    return finite_array(role, value, allow_complex=True)


def _holds_tensor(value: Any) -> bool:
    return any(map(_holds_tensor, value)) if isinstance(value, list | tuple) else torch.is_tensor(value)


def _call(model: BroadcastingProgram, values: dict[str, Any], like: _Format) -> Any:
    if torch.compiler.is_compiling():  # torch.compile would otherwise trace all of qcompile
        return torch.compiler.disable(_call)(model, values, like)
    wrt = []
    if torch.is_grad_enabled():
        wrt = [name for name, value in values.items() if getattr(value, "requires_grad", False)]
    *results, _ = _Forward.apply(model, list(values), wrt, like, *values.values())
    return model.like_output(results)


class _Forward(torch.autograd.Function):  # type: ignore[misc]
    """Runs the program. The values are not saved, since the pullback has copies, so they may change in place.

    The last output, `link`, is an empty tensor that is passed to `_Backward`. Through it, autograd sees that
    a gradient depends on the values.
    """

    @staticmethod
    def forward(
        ctx: Any, model: BroadcastingProgram, names: list[str], wrt: list[str], like: _Format, *values: Any
    ) -> tuple[Any, ...]:
        named = dict(zip(names, values, strict=True))
        arrays = {
            name: _to_numpy(value)
            if torch.is_tensor(value)
            else _constant_array(f"{model.user}: {name!r}", value)
            for name, value in named.items()
        }
        link = torch.empty(0)
        if wrt:
            results, ctx.pullback = model.linearize(arrays, wrt)
            ctx.names = names
            ctx.formats = {name: _common_format(named[name]) for name in wrt}
            ctx.set_materialize_grads(False)
            ctx.save_for_backward(link)
        else:
            results = model.forward(arrays)
        return *map(like.tensor, results), link

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> tuple[Any, ...]:
        cotangents = cotangents[:-1]  # the last one is the link's
        gradients = {}
        if any(each is not None for each in cotangents):
            tensors = _Backward.apply(ctx.pullback, ctx.formats, *ctx.saved_tensors, *cotangents)
            gradients = dict(zip(ctx.formats, tensors, strict=True))
        return None, None, None, None, *map(gradients.get, ctx.names)


class _Backward(torch.autograd.Function):  # type: ignore[misc]
    """Runs the pullback. It is a node in the gradient's graph so that it can refuse a second derivative.

    `once_differentiable` would not do: if no cotangent needs a gradient, it silently leaves the term out.
    """

    @staticmethod
    def forward(
        ctx: Any, pullback: Pullback, formats: dict[str, _Format], link: Any, *cotangents: Any
    ) -> tuple[Any, ...]:
        # PyTorch's cotangent is ∂L/∂Re + i·∂L/∂Im, which is the program's convention too.
        gradients = pullback([None if each is None else _to_numpy(each) for each in cotangents])
        return tuple(like.tensor(gradients[name]) for name, like in formats.items())

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> NoReturn:
        raise InvalidValueError(
            "a program has first derivatives only, and its gradient is being differentiated (double "
            "backward); detach the gradient, or take differences of gradients"
        )

"""Programs as differentiable PyTorch functions and modules."""

import math
from collections.abc import Callable, Mapping
from functools import reduce
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import numpy as np

from qcompile._support.arrays import Array, Shape, finite_array
from qcompile._support.errors import InvalidTypeError, InvalidValueError
from qcompile._support.extras import import_extra
from qcompile._support.validation import INITIAL_STATE, show
from qcompile.interop.autodiff import Differentiable, Pullback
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
    return _TensorFunction(Differentiable("torch.function", program))


class _TensorFunction:
    def __init__(self, model: Differentiable) -> None:
        self._model = model

    def __call__(self, values: Any = None, *, initial_state: Any = None) -> Any:
        named = self._model.named(values, initial_state)
        return _call(self._model, named, _common_format(*named.values()))


class Layer(torch.nn.Module):  # type: ignore[misc]
    """A module whose argument is the parameter named `input`, and whose weights are the other parameters.

    `input` may be "initial_state". `init` is a dict that gives weights their values, or a function such as
    `torch.nn.init.normal_`; one such value or function serves for all. By default they are uniform in
    [0, 2π). The result has the argument's dtype and device.
    """

    def __init__(self, program: Program, *, input: str, init: Any = None) -> None:
        super().__init__()
        self._model, self._input = Differentiable("Layer", program), input
        program._signature.check_names("Layer: input", [input], INITIAL_STATE)
        shapes = {name: shape for name, shape in program.parameters.items() if name != input}
        starts = init if isinstance(init, Mapping) else dict.fromkeys(shapes, init)
        for name in starts:
            if name not in shapes:
                raise InvalidValueError(
                    f"Layer: init names {show(name)}, and the weights are {show(list(shapes))}"
                )
        self._attributes: dict[str, str] = {}
        for name, shape in shapes.items():
            attribute = name.replace(".", "_")
            while hasattr(self, attribute) or (attribute != name and attribute in shapes):
                attribute += "_"
            self._attributes[name] = attribute
            self.register_parameter(attribute, torch.nn.Parameter(_weight(name, shape, starts.get(name))))

    def forward(self, x: Any) -> Any:
        """The program's output for `x` as the input. Leading axes are a batch."""
        weights = {name: getattr(self, attribute) for name, attribute in self._attributes.items()}
        return _call(self._model, weights | {self._input: x}, _common_format(x))

    def extra_repr(self) -> str:
        return f"{self._model.program!r}, input={self._input!r}"


def _weight(name: str, shape: Shape, start: Any) -> Any:
    if start is None:
        return torch.empty(shape).uniform_(0, math.tau)
    if callable(start):
        blank = torch.full(shape, math.nan)  # a function that gives it no values is refused below
        start = blank if (returned := start(blank)) is None else returned
    role = f"Layer: the initial value of {name!r}"
    array = finite_array(role, _array(start) if torch.is_tensor(start) else start)
    if array.shape != shape:
        raise InvalidValueError(f"{role} must have shape {shape}, got {array.shape}")
    like = _common_format(torch.from_numpy(start.copy()) if isinstance(start, np.ndarray) else start)
    return like.tensor(array.copy())


class _Format(NamedTuple):
    dtype: Any
    """A real one."""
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


def _array(tensor: Any) -> Array:
    dtype = torch.promote_types(tensor.dtype, torch.complex64) if tensor.is_complex() else torch.float64
    array: Array = tensor.detach().cpu().to(dtype).numpy(force=True)  # not every device has float64
    return array


def _constant(role: str, value: Any) -> Array:
    if _holds_tensor(value):
        raise InvalidTypeError(
            f"{role} is a list of tensors, which would get no gradients; join them with torch.stack"
        )
    return finite_array(role, value, allow_complex=True)


def _holds_tensor(value: Any) -> bool:
    return any(map(_holds_tensor, value)) if isinstance(value, list | tuple) else torch.is_tensor(value)


def _call(model: Differentiable, values: dict[str, Any], like: _Format) -> Any:
    if torch.compiler.is_compiling():  # it would trace the whole of qcompile
        return torch.compiler.disable(_call)(model, values, like)
    recording = torch.is_grad_enabled()
    wrt = [name for name, value in values.items() if recording and getattr(value, "requires_grad", False)]
    *results, _ = _Forward.apply(model, list(values), wrt, like, *values.values())
    return model.packed(results)


class _Forward(torch.autograd.Function):  # type: ignore[misc]
    """Its last output is an empty tensor, through which a gradient depends on the values.

    The values themselves are not saved: the pullback has copies, so they may change in place afterwards.
    """

    @staticmethod
    def forward(
        ctx: Any, model: Differentiable, names: list[str], wrt: list[str], like: _Format, *values: Any
    ) -> tuple[Any, ...]:
        named = dict(zip(names, values, strict=True))
        arrays = {
            name: _array(value) if torch.is_tensor(value) else _constant(f"{model.user}: {name!r}", value)
            for name, value in named.items()
        }
        link = torch.empty(0)
        if wrt:
            results, ctx.pullback = model.linearize(arrays, wrt)
            ctx.names, ctx.formats = names, {name: _common_format(named[name]) for name in wrt}
            ctx.set_materialize_grads(False)
            ctx.save_for_backward(link)
        else:
            results = model.forward(arrays)
        return *map(like.tensor, results), link

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> tuple[Any, ...]:
        gradients = {}
        if any(each is not None for each in cotangents[:-1]):
            found = _Backward.apply(ctx.pullback, ctx.formats, *ctx.saved_tensors, *cotangents[:-1])
            gradients = dict(zip(ctx.formats, found, strict=True))
        return None, None, None, None, *map(gradients.get, ctx.names)


class _Backward(torch.autograd.Function):  # type: ignore[misc]
    """It stands in the graph of a gradient, to refuse a second derivative.

    `once_differentiable` would not do: where no cotangent needs a gradient, it leaves the term out silently.
    """

    @staticmethod
    def forward(
        ctx: Any, pullback: Pullback, formats: dict[str, _Format], link: Any, *cotangents: Any
    ) -> tuple[Any, ...]:
        # PyTorch's cotangent is ∂L/∂Re + i·∂L/∂Im, which is the program's convention too.
        gradients = pullback([None if each is None else _array(each) for each in cotangents])
        return tuple(like.tensor(gradients[name]) for name, like in formats.items())

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> NoReturn:
        raise InvalidValueError(
            "a program has first derivatives only, and its gradient is being differentiated (double "
            "backward); detach the gradient, or take differences of gradients"
        )

"""What the device needs from Autograd, PyTorch and JAX, whose arrays may be among a tape's values."""

from collections.abc import Iterable, Sequence
from typing import Any

import autograd.numpy as anp
import numpy as np
import pennylane as qml

from qcompile._support.errors import InvalidValueError

FRAMEWORKS = ("autograd", "torch", "jax")


def is_traced(value: Any) -> bool:
    """Whether a framework follows the value, to differentiate, map or compile what depends on it."""
    if isinstance(value, float | np.ndarray):  # Autograd wraps what it follows, which is then no ndarray
        return False
    if qml.math.requires_grad(value):
        return True
    if qml.math.get_interface(value) != "torch":
        return False
    import torch

    is_transformed = torch._C._functorch.is_functorch_wrapped_tensor(value)  # there is no public test in 2.4
    return is_transformed or torch.autograd.forward_ad.unpack_dual(value).tangent is not None


def is_complex(value: Any) -> bool:
    """Whether the value's type is complex, in any framework."""
    return isinstance(value, complex) or "complex" in str(getattr(value, "dtype", ""))


def framework_of(values: Iterable[Any]) -> str:
    """The framework that the results of these values belong to: "autograd", "torch", "jax" or "numpy"."""
    one_of_each_type = {type(value): value for value in values}
    name = qml.math.get_interface(*one_of_each_type.values())
    return name if name in FRAMEWORKS else "numpy"


def real_vector(values: Sequence[Any], framework: str) -> Any:
    """Stack angles along a last axis, in double precision if the framework has it."""
    if len({getattr(value, "shape", ()) for value in values}) > 1:
        raise InvalidValueError("the broadcast parameters of a tape must all have one length")
    stacked = _stack(values, framework)
    if is_complex(stacked):
        stacked = _checked_real_part(stacked)
    return stacked.T if stacked.ndim == 2 else stacked


def _stack(values: Sequence[Any], framework: str) -> Any:
    if framework == "torch":
        import torch

        device = next((value.device for value in values if torch.is_tensor(value)), None)
        tensors = [value if torch.is_tensor(value) else torch.tensor(np.asarray(value)) for value in values]
        stacked = torch.stack([each.to(device) for each in tensors]) if values else torch.empty(0)
        return stacked.to(torch.promote_types(stacked.dtype, torch.float64))
    if framework == "jax":
        import jax.numpy as jnp

        stacked = jnp.array(values)
        return stacked.astype(jnp.result_type(stacked, jnp.zeros(()).dtype))
    return anp.array(values) if framework == "autograd" else np.array(values)


def _checked_real_part(angles: Any) -> Any:
    real, imaginary = qml.math.real(angles), qml.math.imag(angles)
    if qml.math.is_abstract(angles):  # nothing can be raised, since the values are not known yet
        return qml.math.where(imaginary == 0, real, np.nan)
    if qml.math.any(imaginary != 0):
        known = qml.math.unwrap(angles)
        raise InvalidValueError(f"an angle must be real, got {known[known.imag != 0][0]}")
    return real

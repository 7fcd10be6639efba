"""The arguments and results of a call that lie on a GPU."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from qcompile._support.errors import InvalidTypeError, InvalidValueError
from qcompile._support.validation import check_flag
from qcompile.methods.options import Options


class DeviceData:
    def __init__(self, options: Options) -> None:
        backend = options.backend
        self.backend = backend if backend.has_own_memory else None

    def adopted(self, role: str, value: Any) -> Any:
        """An argument, in which any array that is on the GPU has become an `OnDevice` array."""
        if self.backend is None:
            return value
        if isinstance(value, Mapping):
            return {name: self.backend.adopt(f"{role}[{name!r}]", each) for name, each in value.items()}
        return self.backend.adopt(role, value)

    def adopted_start(self, role: str, value: Any) -> Any:
        if self.backend is None and hasattr(value, "__cuda_array_interface__"):
            raise InvalidTypeError(f"{role} is on a GPU; copy it to the host, or compile with device='cuda'")
        return self.adopted(role, value)

    def check_wanted(self, on_device: object) -> bool:
        if check_flag("program", "on_device", on_device) and self.backend is None:
            raise InvalidValueError("on_device=True keeps results on a GPU, so compile with device='cuda'")
        return bool(on_device)

    def placed(self, result: Any, on_device: bool) -> Any:
        """With `on_device`, the arrays that were finished on the host go back to the GPU."""
        if on_device is False or not self.check_wanted(on_device):
            return result
        if isinstance(result, tuple):
            return tuple(self.placed(each, True) for each in result)
        if isinstance(result, dict):
            return {key: self.placed(each, True) for key, each in result.items()}
        assert self.backend is not None
        return self.backend.to_device(result) if isinstance(result, np.ndarray) else result

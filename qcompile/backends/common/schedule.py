"""What the passes hand to a back end."""

from typing import NamedTuple

from qcompile.codegen.placement import Placer
from qcompile.codegen.shapes import KernelShape
from qcompile.ir.module import Kernel, Module, Sweep
from qcompile.ir.request import Request
from qcompile.ir.transform import sections, walk


class Schedule(NamedTuple):
    """Modules whose operations are grouped into sweeps and kernels."""

    forward: Module
    backward: Module | None
    """The adjoint module, if the request has a gradient."""
    placer: Placer
    request: Request
    is_straight: bool = False
    """See `Limits.is_straight`."""

    def kernel_shapes(self) -> list[KernelShape]:
        """The distinct kernels, in the order of their first use."""
        shapes = (
            self.placer.place(kernel, sweep, two_states).shape
            for module in filter(None, (self.forward, self.backward))
            for body, two_states in sections(module)
            for sweep in walk(body)
            if isinstance(sweep, Sweep)
            for kernel in sweep.body
            if isinstance(kernel, Kernel)
        )
        return list(dict.fromkeys(shapes))

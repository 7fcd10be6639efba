"""A *plan* is a schedule in the form that a back end runs. This is the part that all back ends share."""

from dataclasses import dataclass

from qcompile.backends.common.native.records import ARRAY, ARRAYS_OF_A_READOUT
from qcompile.ir.geometry import Geometry
from qcompile.ir.module import Module
from qcompile.ir.request import Request


@dataclass(frozen=True)
class Plan:
    module: Module
    """The forward module."""
    request: Request
    geometry: Geometry
    real_bytes: int
    evolve: int
    """The entry point of the instructions that start the state, apply the gates and take the snapshots."""
    evolve_only: int
    """The same without the snapshots, which a backward pass takes itself."""
    read: int
    """The entry point of those that take the readouts of the final state."""
    backward: int
    """The entry point of those that seed and run the backward pass, if the request has a gradient."""
    returns_state: bool
    """Whether the last kernel leaves the state in NumPy's layout, so that it is the result, uncopied."""
    copies: int
    """The copies of the state that it holds. With more than one, the backward pass runs forward itself."""

    @property
    def state_bytes(self) -> int:
        return self.geometry.parts * self.real_bytes * self.geometry.amplitudes

    @property
    def state_arrays(self) -> list[int]:
        return state_arrays(self.module, self.request)


def result_array(readout: int) -> int:
    """The number of the array that holds a readout's result."""
    return len(ARRAY) + ARRAYS_OF_A_READOUT * readout


def state_arrays(module: Module, request: Request) -> list[int]:
    """The arrays of the state's size that a call needs."""
    arrays = [ARRAY.state]
    if request.has_gradient:
        arrays.append(ARRAY.cotangent)
    if any(readout.kind == "variance" for readout in module.readouts):
        arrays.append(ARRAY.spare)
    return arrays


def returns_state(module: Module, request: Request) -> bool:
    """Whether the state's own array can be the result."""
    kinds = [(readout.kind, readout.at) for readout in module.readouts]
    in_order = module.layout == tuple(range(len(module.dims)))
    return not request.has_gradient and kinds == [("state", None)] and in_order and not module.fresh

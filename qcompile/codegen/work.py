"""Count the arithmetic that `arithmetic` emits."""

import math

from qcompile.codegen.placement import PlacedStep
from qcompile.codegen.shapes import MatrixStep, RescaleStep
from qcompile.ir.geometry import Geometry
from qcompile.ir.operations import Observe


def flops(step: PlacedStep, geometry: Geometry) -> float:
    """Real additions and multiplications for each amplitude, in a forward run."""
    shape, operation = step.shape, step.operation
    if isinstance(shape, RescaleStep) or operation is None:  # it seldom runs
        return 0
    if isinstance(shape, MatrixStep):
        parts = [part for entry in shape.pattern for part in entry]
        unrolled = sum(4 if part == "loaded" else 2 * abs(part) for part in parts) / step.rows - 2
        count = unrolled if shape.groups else 8 * step.rows * len(shape.shifts)
    elif isinstance(operation, Observe):
        count = 2 if shape.halved else 4
    else:
        count = 4 if shape.signs else 6
    # A control in the lanes only masks the result, so it saves nothing.
    skipping = (wire for wire, _ in operation.controls if not geometry.lane_mask >> wire & 1)
    return count / math.prod(geometry.dims[wire] for wire in skipping)

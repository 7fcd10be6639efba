"""Count the arithmetic that `arithmetic` emits."""

from qcompile.codegen.placement import PlacedStep
from qcompile.codegen.shapes import MatrixStep, RescaleStep
from qcompile.ir.geometry import Geometry
from qcompile.ir.operations import Observation


def flops(step: PlacedStep, geometry: Geometry) -> float:
    """Real additions and multiplications for each amplitude, in a forward run."""
    shape, operation = step.shape, step.operation
    if isinstance(shape, RescaleStep) or operation is None:  # it seldom runs
        return 0
    if isinstance(shape, MatrixStep):
        parts = [part for entry in shape.pattern for part in entry]
        unrolled = sum(4 if part == "loaded" else 2 * abs(part) for part in parts) / step.rows - 2
        count = max(unrolled, 0) if shape.groups else 8 * step.rows * len(shape.shifts)
        if isinstance(operation, Observation):
            count += 4
    elif isinstance(operation, Observation):
        count = 2 if shape.halved else 4
    else:
        count = 4 if shape.omits_cosine else 6
        if shape.raises:
            count = 4 * shape.raises.count(True) / len(shape.raises)
    # A control in the lanes only masks the result, so it saves nothing.
    active = shape.guard.active or (True,)
    tested = step.selectors[-1] if shape.guard.by_iteration else ()
    return count * active.count(True) / len(active) / geometry.size(mask for mask, _ in tested)

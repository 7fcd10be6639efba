"""What `train` returns."""

from dataclasses import dataclass
from typing import Any

from qcompile._support.arrays import Array
from qcompile.frontend.drawing.figures import new_axes
from qcompile.training.convergence import Status


@dataclass(frozen=True, eq=False)
class TrainingResult:
    """How a run of `train` ended. `params` are those after the last update, in the form that was given."""

    params: Any
    best_params: Any
    """Those with the least validation loss or, without validation, the least training loss."""
    losses: Array
    """Entry k was taken before update k."""
    validation_losses: Array | None
    steps: int
    seconds: float
    status: Status

    def __repr__(self) -> str:
        loss = f", last loss {self.losses[-1]:.6g}" if self.steps else ""
        return f"<TrainingResult: {self.status} after {self.steps} steps in {self.seconds:.3g} s{loss}>"

    def plot(self, ax: Any = None) -> Any:
        """Draw the losses against the steps on matplotlib axes, new ones by default, and return those."""
        ax = new_axes() if ax is None else ax
        curves = {"training": self.losses, "validation": self.validation_losses}
        drawn = {label: losses for label, losses in curves.items() if losses is not None}
        for label, losses in drawn.items():
            ax.plot(losses, label=label)
        if self.steps and all(0 < 100 * losses.min() < losses.max() for losses in drawn.values()):
            ax.set_yscale("log")
        ax.set(
            xlabel="step", ylabel="loss", title=f"{self.status.replace('_', ' ')} after {self.steps} steps"
        )
        if len(drawn) > 1:
            ax.legend()
        return ax

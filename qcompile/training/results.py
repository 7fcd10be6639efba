"""What the caller gets from a run: a step at a time, and the result at the end."""

from dataclasses import dataclass
from typing import Any

from qcompile._support.arrays import Array
from qcompile.frontend.drawing.figures import new_axes
from qcompile.training.convergence import Status


@dataclass(frozen=True, eq=False)
class TrainingStep:
    """A run after a chunk of updates, with the losses of that chunk."""

    step: int
    params: Any
    state: dict[str, Array]
    losses: Array
    validation_losses: Array | None


@dataclass(frozen=True, eq=False)
class TrainingResult:
    """How a run of `train` ended. `params` are those after the last update, in the form that was given."""

    params: Any
    best_params: Any
    """The parameters with the least validation loss or, without validation, the least training loss."""
    losses: Array
    """Entry k was taken before update k."""
    validation_losses: Array | None
    """Entry k was taken before update k * `validation_interval`."""
    steps: int
    seconds: float
    status: Status
    validation_interval: int = 1

    def __repr__(self) -> str:
        loss = f", last loss {self.losses[-1]:.6g}" if self.steps else ""
        return f"<TrainingResult: {self.status} after {self.steps} steps in {self.seconds:.3g} s{loss}>"

    def plot(self, ax: Any = None) -> Any:
        """Draw the losses against the steps on matplotlib axes, new ones by default, and return those."""
        ax = new_axes() if ax is None else ax
        curves = [self.losses]
        ax.plot(self.losses, label="training")
        if self.validation_losses is not None:
            curves.append(self.validation_losses)
            ax.plot(
                range(0, self.steps, self.validation_interval), self.validation_losses, label="validation"
            )
            ax.legend()
        if self.steps and all(0 < 100 * losses.min() < losses.max() for losses in curves):
            ax.set_yscale("log")
        title = f"{self.status.replace('_', ' ')} after {self.steps} steps"
        ax.set(xlabel="step", ylabel="loss", title=title)
        return ax

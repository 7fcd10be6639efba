"""The two public training loops: `train`, and the iterator `training_steps`."""

import os
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from qcompile._support.errors import InvalidTypeError, InvalidValueError
from qcompile._support.validation import check_count, check_flag, check_real, show
from qcompile.optimizers.optimizer import Optimizer
from qcompile.training.checkpoint import Checkpoint
from qcompile.training.results import TrainingResult, TrainingStep
from qcompile.training.run import Run

_INFINITE_LOSS = (
    "train: the loss is infinite, since an outcome of the target still has probability 0; start from random "
    "parameters, or use a circuit that can reach every outcome of the target"
)


def training_steps(
    objective: Any,
    params: Any,
    *,
    optimizer: str | Optimizer = "adam",
    stepsize: float | Callable[[int], float] | None = None,
    chunk: int = 1,
    objective_kwargs: Mapping[str, Any] | None = None,
    validation: Any = None,
    validation_kwargs: Mapping[str, Any] | None = None,
    validation_interval: int = 1,
    seed: int = 0,
) -> Iterator[TrainingStep]:
    """Train without end, and give an item after each `chunk` of updates. The arguments are `train`'s."""
    user = "training_steps"
    run = Run(
        user,
        objective,
        params,
        optimizer,
        stepsize,
        objective_kwargs,
        validation,
        validation_kwargs,
        validation_interval,
        seed,
    )
    return _chunks(run, check_count(user, "chunk", chunk, 1))


def _chunks(run: Run, chunk: int) -> Iterator[TrainingStep]:
    while True:
        for _ in range(chunk):
            run.advance()
            if run.position.has_failed:
                raise InvalidValueError(
                    f"training_steps: step {run.position.step - 1} diverged: a loss or the update is not "
                    f"finite (the loss is {run.losses[-1]}); try a smaller stepsize"
                )
        yield run.report_since(run.position.step - chunk)


def train(
    objective: Any,
    params: Any,
    *,
    optimizer: str | Optimizer = "adam",
    stepsize: float | Callable[[int], float] | None = None,
    steps: int = 1000,
    chunk: int = 1,
    objective_kwargs: Mapping[str, Any] | None = None,
    validation: Any = None,
    validation_kwargs: Mapping[str, Any] | None = None,
    validation_interval: int = 1,
    convergence_interval: int | None = 100,
    tolerance: float = 1e-8,
    seed: int = 0,
    progress: bool | None = None,
    callback: Callable[[TrainingStep], object] | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
) -> TrainingResult:
    """Minimize an objective over `params`, an array or a dict of arrays, with at most `steps` updates.

    The objective is a Program with a scalar output, an object with `value_and_grad(params)`, or a function
    that returns `(value, gradient)`. If it takes a `seed`, it gets a fresh one at every step. `stepsize` is
    a number, or a function of the step's number from 0. `callback` is called after each `chunk` of updates,
    and ends the run by returning True. A `checkpoint` file is resumed if it exists. Ctrl-C returns the result
    so far.
    """
    run = Run(
        "train",
        objective,
        params,
        optimizer,
        stepsize,
        objective_kwargs,
        validation,
        validation_kwargs,
        validation_interval,
        seed,
    )
    steps = check_count("train", "steps", steps, 0)
    chunk = check_count("train", "chunk", chunk, 1)
    if convergence_interval is not None:
        convergence_interval = check_count("train", "convergence_interval", convergence_interval, 2)
    tolerance = check_real("train", "tolerance", tolerance)
    if tolerance < 0:
        raise InvalidValueError(f"train: tolerance must not be negative, got {tolerance}")
    if not (callback is None or callable(callback)):
        raise InvalidTypeError(f"train: callback must be a function, got {show(callback)}")
    shows_progress = _is_interactive() if progress is None else check_flag("train", "progress", progress)

    file = None if checkpoint is None else Checkpoint(checkpoint, run)
    if file:
        file.resume()
        if run.position.step > steps:
            raise InvalidValueError(f"{checkpoint}: has {run.position.step} steps, more than steps={steps}")
        file.save()  # so that a path that cannot be written fails before any work

    bar = _progress_bar(run.position.step, steps) if shows_progress else None
    chunk_start = run.position.step
    status = None
    try:
        status = run.status(steps, convergence_interval, tolerance)
        while status is None:
            run.advance()
            if bar is not None:
                bar.set_postfix_str(f"loss {run.losses[-1]:.6g}", refresh=False)
                bar.update()
            if file:
                file.record_visit()
            status = run.status(steps, convergence_interval, tolerance)
            if file and status is None and file.is_due():
                file.save()
            if callback and (status or run.position.step % chunk == 0):
                answer = callback(run.report_since(chunk_start))
                chunk_start = run.position.step
                if status is None and isinstance(answer, bool | np.bool_) and answer:
                    status = "early_stopped"
        if run.position.step and run.objective.is_infinite(run.position.vector):
            status = "diverged"
            warnings.warn(_INFINITE_LOSS, RuntimeWarning, stacklevel=2)
        best = run.best_vector(may_call=True)
    except KeyboardInterrupt:
        status = status or "interrupted"
        best = run.best_vector(may_call=False)
    finally:
        if bar is not None:
            bar.close()
        if file:
            file.save_at_end()
    return run.result(status, best)


def _is_interactive() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


def _progress_bar(done: int, steps: int) -> Any:
    from tqdm.auto import tqdm

    return tqdm(initial=done, total=steps, unit="step", dynamic_ncols=True)

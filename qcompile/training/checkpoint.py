"""Save a run to a file and resume it. The file is NumPy's .npz, with a header in JSON and no pickles."""

import json
import math
import time
import warnings
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from qcompile._support.arrays import Array
from qcompile._support.errors import FileError, InvalidValueError
from qcompile._support.files import check_path, replacing
from qcompile.training import version_1
from qcompile.training.best import Candidates
from qcompile.training.identity import Identity
from qcompile.training.run import Position, Run
from qcompile.training.visits import Visit, add_visit, run_mismatch, visits_to_check

_FORMAT = "qcompile-checkpoint"
_VERSION = 2
_VECTORS = "start", "params", "previous_params", "previous_gradient", "best_params", "best_params_on_average"
_LEAST_SECONDS_BETWEEN_WRITES = 1.0
_MOST_TIME_WRITING = 0.05
"""The fraction of a run's time that writing may take."""
_DAMAGED = "is damaged, or is not a checkpoint"


class Checkpoint:
    """The file of one run. It resumes only a run with the same settings, objectives and start."""

    def __init__(self, path: Any, run: Run) -> None:
        self._path = Path(check_path(path)).absolute()
        self._run = run
        optimizer_settings = asdict(run.optimizer)
        if run.schedule is not None:
            optimizer_settings["stepsize"] = "schedule"
        self._settings = {
            "parameters": {name: list(shape) for name, shape in run.layout.shapes.items()},
            "optimizer": type(run.optimizer).__name__,
            "optimizer settings": optimizer_settings,
            "seed": run.seed,
            "validation": run.validation is not None,
            "validation interval": run.validation_interval,
        }
        self._identities = {objective.role: Identity(objective) for objective in run.objectives}
        self._visits: list[Visit] = []
        self._next_write = 0.0
        self._saved_step: int | None = None
        self._write_has_failed = False

    def record_visit(self) -> None:
        """Remember the last step, if the digests alone cannot identify the objectives."""
        run = self._run
        position = run.position
        if not position.successful_steps or all(each.is_complete for each in self._identities.values()):
            return
        gradient = position.previous_gradient if run.optimizer._uses_gradient else None
        visit = Visit(position.successful_steps - 1, position.previous_vector, gradient)
        takes_seed = any(each.takes_seed for each in run.objectives)
        self._visits = add_visit(self._visits, visit, takes_seed, run.validation_interval)

    def is_due(self) -> bool:
        return time.monotonic() >= self._next_write

    def save(self) -> None:
        began = time.monotonic()
        self.record_visit()  # an interruption may have come before the loop's own call
        try:
            with replacing(self._path) as file:
                np.savez(file, **self._entries())
        except FileError as error:
            self._write_has_failed = True
            if self._saved_step is None:
                raise
            message = f"{error}; it holds step {self._saved_step}, from which the run can resume"
            raise FileError(message) from None
        self._saved_step = self._run.position.successful_steps
        duration = time.monotonic() - began
        self._next_write = began + max(_LEAST_SECONDS_BETWEEN_WRITES, duration / _MOST_TIME_WRITING)

    def save_at_end(self) -> None:
        """Only warn if this write fails: an error would lose the result, or hide why the run ended."""
        if self._write_has_failed:
            return
        try:
            with suppress(KeyboardInterrupt):  # a second Ctrl-C gives up the write
                self.save()
        except FileError as error:
            warnings.warn(str(error), RuntimeWarning, stacklevel=3)

    def _entries(self) -> dict[str, Any]:
        run = self._run
        position = run.position
        steps = position.successful_steps  # a step that failed is left out, and so is tried again
        digests = {role: identity.digests for role, identity in self._identities.items()}
        header = {"format": _FORMAT, "version": _VERSION, **self._settings, "digests": digests}
        return {
            "header": json.dumps(header | {"seconds": run.seconds}),
            "start": run.start,
            "params": position.vector,
            "previous_params": position.previous_vector,
            "previous_gradient": position.previous_gradient,
            "best_params": position.candidates.best,
            "least_loss": position.candidates.least_loss,
            "best_params_on_average": position.candidates.best_on_average,
            "least_mean_loss": position.candidates.least_mean,
            "losses": run.losses[:steps],
            "validation_losses": run.validation_losses[: run.validations_before(steps)],
            "stepsizes": run.stepsizes[:steps],
            "visited_steps": np.array([visit.step for visit in self._visits], np.int64),
            "visited_params": [visit.vector for visit in self._visits],
            "visited_gradients": [[] if each.gradient is None else each.gradient for each in self._visits],
            **{f"state_{name}": array for name, array in position.state.items()},
        }

    def resume(self) -> None:
        """Bring the run to where the file has it, if there is a file."""
        run = self._run
        arrays = self._load()
        if arrays is None:
            return
        try:
            header = {"validation interval": 1} | json.loads(arrays["header"].item())  # older files lack it
            self._check_header(header)
            if header["version"] == 1:
                arrays = version_1.with_missing_entries(arrays, run.start)
            else:
                self._check_digests(header["digests"])
            position = _stored_position(arrays, run)
            visits = _stored_visits(arrays)
            seconds = float(header["seconds"])
        except InvalidValueError:
            raise
        except (AttributeError, KeyError, RecursionError, TypeError, ValueError) as error:
            raise self._refusal(f"{_DAMAGED} ({error})") from None
        if not np.allclose(arrays["start"], run.start, rtol=1e-13, atol=0):
            raise self._refusal(
                "is from another start: to resume it, give the params that its run began with"
            )
        run.start_time -= seconds
        losses = arrays["losses"].tolist()
        validation_losses = arrays["validation_losses"].tolist()
        if not losses:  # nothing was done yet, and a file of version 1 may hold another start
            return
        if run.schedule is not None:
            run.stepsizes = arrays["stepsizes"].tolist()
            self._check_schedule()
        if header["version"] == 1:
            with version_1.old_floor(run):
                reason = version_1.replay_mismatch(
                    run, position, losses, validation_losses, self.record_visit
                )
        else:
            reason = run_mismatch(run, visits_to_check(visits, seconds), losses, validation_losses)
            self._visits = visits
        if reason:
            raise self._refusal(
                f"is from another model, data or start: {reason}; an objective that draws random numbers "
                "can be resumed only if it draws them from its argument `seed`"
            )
        run.position = version_1.with_previous_gradient(run, position) if header["version"] == 1 else position
        run.losses = losses
        run.validation_losses = validation_losses

    def _load(self) -> dict[str, Array] | None:
        """Return the file's entries, or None if it is missing or as empty as `tempfile` leaves it."""
        try:
            if not self._path.exists():
                return None
            if not self._path.is_file():  # opening a pipe would wait for a writer
                raise OSError("a checkpoint must be a regular file")
            if not self._path.stat().st_size:
                return None
            with self._path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
                return dict(archive)
        except OSError as error:
            raise FileError(f"{self._path}: cannot be read: {error.strerror or error}") from None
        except Exception:  # NumPy, zipfile and zlib each have errors of their own for a damaged file
            raise self._refusal(_DAMAGED) from None

    def _check_header(self, header: Any) -> None:
        if header["format"] != _FORMAT:
            raise ValueError(f"its format is {header['format']!r}")
        version = header["version"]
        if version not in (1, _VERSION):
            raise self._refusal(f"has version {version}, and this qcompile reads versions 1 and {_VERSION}")
        for key, current in self._settings.items():
            stored = header[key]
            if json.dumps(stored) != json.dumps(current):  # as text, since the order of names matters
                raise self._refusal(f"is from another run: it has {key} {stored}, and this one has {current}")

    def _check_digests(self, digests: Any) -> None:
        for role, identity in self._identities.items():
            stored = digests[role]
            if stored.keys() != identity.digests.keys():
                raise self._refusal(f"is from another problem: its {role} was of another kind")
            changed = " and ".join(
                part for part, digest in identity.digests.items() if stored[part] != digest
            )
            if changed:
                raise self._refusal(f"is from another problem: its {role} differs in the {changed}")

    def _check_schedule(self) -> None:
        """The steps that were taken must have the same sizes. Those still to come may change."""
        for step, stored in enumerate(self._run.stepsizes):
            stepsize = self._run.scheduled_stepsize(step)
            if not math.isclose(stepsize, stored, rel_tol=1e-6):
                raise self._refusal(
                    f"is from another schedule: step {step} had the stepsize {stored:.9g}, and this one "
                    f"gives {stepsize:.9g}"
                )

    def _refusal(self, reason: str) -> InvalidValueError:
        return InvalidValueError(f"{self._path}: {reason}; to start afresh, remove it or give another path")


def _stored_position(arrays: dict[str, Array], run: Run) -> Position:
    steps = len(arrays["losses"])
    shapes = dict.fromkeys(_VECTORS, run.start.shape)
    shapes |= {f"state_{name}": array.shape for name, array in run.position.state.items()}
    shapes |= {"losses": (steps,), "validation_losses": (run.validations_before(steps),)}
    if run.schedule is not None:
        shapes["stepsizes"] = (steps,)
    for name, shape in shapes.items():
        if arrays[name].shape != shape or arrays[name].dtype != np.float64:
            raise ValueError(f"{name} is not a float64 array of shape {shape}")
    state = {name: arrays[f"state_{name}"] for name in run.position.state}
    least = float(arrays["least_loss"]), float(arrays["least_mean_loss"])
    candidates = Candidates(arrays["best_params"], arrays["best_params_on_average"], *least)
    previous = arrays["previous_params"], arrays["previous_gradient"]
    return Position(steps, arrays["params"], state, *previous, candidates)


def _stored_visits(arrays: dict[str, Array]) -> list[Visit]:
    columns = arrays["visited_steps"].tolist(), arrays["visited_params"], arrays["visited_gradients"]
    shape = arrays["params"].shape
    visits = []
    for step, vector, gradient in zip(*columns, strict=True):
        is_in_run = step in range(len(arrays["losses"]))
        if not (is_in_run and vector.shape == shape and gradient.shape in (shape, (0,))):
            raise ValueError("the visited steps do not fit the run")
        visits.append(Visit(step, vector, gradient if gradient.size else None))
    return visits

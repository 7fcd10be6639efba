"""Keep a run in a file: NumPy's .npz, with a header in JSON and no pickle."""

import json
import time
import warnings
import zipfile
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from qcompile._support.arrays import Array
from qcompile._support.errors import FileError, InvalidValueError
from qcompile._support.files import check_path, replacing
from qcompile.training import version_1
from qcompile.training.best import Records
from qcompile.training.identity import Identity
from qcompile.training.run import Position, Run
from qcompile.training.visits import NO_GRADIENT, Visit, affordable, run_difference, thinned

_FORMAT, _VERSION = "qcompile-checkpoint", 2
_LEAST_SECONDS, _MOST_SHARE = 1.0, 0.05
"""Between two writes; and the part of the run's time that writing may take."""


class Checkpoint:
    def __init__(self, path: Any, run: Run) -> None:
        self._path, self._run, self._due = Path(check_path(path)).absolute(), run, 0.0
        self._settings = {
            "parameters": {name: list(shape) for name, shape in run.layout.shapes.items()},
            "optimizer": type(run.optimizer).__name__,
            "optimizer settings": asdict(run.optimizer),
            "seed": run.seed,
            "validation": run.validation is not None,
        }
        self._identities = {each.role: Identity(each) for each in (run.objective, run.validation) if each}
        self._visits: list[Visit] = []
        """They stand in for the digests that an objective lacks."""
        self._saved_step: int | None = None
        self._has_failed = False

    def note_step(self) -> None:
        """Call this after each step."""
        run, position = self._run, self._run.position
        if not position.whole_steps or all(each.is_complete for each in self._identities.values()):
            return
        is_seeded = any(each.is_seeded for each in (run.objective, run.validation) if each)
        gradient = position.gradient if run.optimizer._takes_gradients else NO_GRADIENT
        visit = Visit(position.whole_steps - 1, position.previous, gradient)
        self._visits = thinned([*self._visits, visit], is_seeded)

    def is_due(self) -> bool:
        return time.monotonic() >= self._due

    def save(self, seconds: float) -> None:
        start, run, position = time.monotonic(), self._run, self._run.position
        self.note_step()  # in case an interruption came just before that call
        digests = {role: identity.digests for role, identity in self._identities.items()}
        header = {"format": _FORMAT, "version": _VERSION, **self._settings, "digests": digests}
        steps = position.whole_steps  # a step that failed is tried again
        arrays: dict[str, Any] = {
            "header": json.dumps(header | {"seconds": seconds}),
            "start": run.layout.start,
            "params": position.vector,
            "previous_params": position.previous,
            "previous_gradient": position.gradient,
            "best_params": position.records.best,
            "least_loss": position.records.least_loss,
            "best_params_on_average": position.records.best_on_average,
            "least_mean_loss": position.records.least_mean,
            "losses": run.losses[:steps],
            "validation_losses": run.validation_losses[:steps],
            "visited_steps": np.array([visit.step for visit in self._visits], np.int64),
            "visited_params": [visit.vector for visit in self._visits],
            "visited_gradients": [visit.gradient for visit in self._visits],
        }
        arrays |= {f"state_{name}": array for name, array in position.state.items()}
        try:
            with replacing(self._path) as file:
                np.savez(file, **arrays)
        except FileError as error:
            self._has_failed = True
            if self._saved_step is None:
                raise
            raise FileError(
                f"{error}; it holds step {self._saved_step}, from which the run can resume"
            ) from None
        self._saved_step = steps
        self._due = start + max(_LEAST_SECONDS, (time.monotonic() - start) / _MOST_SHARE)

    def save_at_end(self, seconds: float) -> None:
        """A failure here must not cost the caller the result, or hide the error that ended the run."""
        if self._has_failed:
            return
        try:
            with suppress(KeyboardInterrupt):  # a second Ctrl-C gives up the write
                self.save(seconds)
        except FileError as error:
            warnings.warn(str(error), RuntimeWarning, stacklevel=3)

    def resume(self) -> float:
        """Bring the run to where the file has it, if there is one, and give the seconds that it had taken."""
        try:
            arrays = self._read()
            if arrays is None:
                return 0.0
            header = json.loads(arrays["header"].item())
            self._check_header(header)
            if header["version"] == 1:
                arrays = version_1.completed(arrays, self._run.layout.start)
            position, visits = self._position(arrays), self._stored_visits(arrays)
            seconds = float(header["seconds"])
        except InvalidValueError:
            raise
        except OSError as error:
            raise FileError(f"{self._path}: cannot be read: {error.strerror or error}") from None
        except (zipfile.BadZipFile, EOFError, KeyError, RuntimeError, TypeError, ValueError) as error:
            raise self._refusal(f"is damaged, or is not a checkpoint ({error})") from None
        run = self._run
        if not np.allclose(arrays["start"], run.layout.start, rtol=1e-13, atol=0):
            raise self._refusal(
                "is from another start: to resume it, give the params that its run began with"
            )
        losses, validation_losses = arrays["losses"].tolist(), arrays["validation_losses"].tolist()
        if not losses:  # nothing was done yet, and a file of version 1 may hold another start
            return seconds
        if header["version"] == 1:
            with version_1.released_losses(run):
                reason = version_1.replay_difference(run, position, losses, validation_losses, self.note_step)
            self._refuse_for(reason)
            position = version_1.with_gradient(run, position)
        else:
            self._refuse_for(run_difference(run, affordable(visits, seconds), losses, validation_losses))
            self._visits = visits
        run.position, run.losses, run.validation_losses = position, losses, validation_losses
        return seconds

    def _read(self) -> dict[str, Array] | None:
        if not self._path.exists():
            return None
        if not self._path.is_file():  # opening a pipe would wait for a writer
            raise OSError("a checkpoint must be a regular file")
        if not self._path.stat().st_size:  # as `tempfile` leaves it
            return None
        with zipfile.ZipFile(self._path) as archive:
            return {
                name.removesuffix(".npy"): np.lib.format.read_array(archive.open(name), allow_pickle=False)
                for name in archive.namelist()
            }

    def _refusal(self, reason: str) -> InvalidValueError:
        return InvalidValueError(f"{self._path}: {reason}; to start afresh, remove it or give another path")

    def _check_header(self, header: Any) -> None:
        if header["format"] != _FORMAT:
            raise ValueError(f"its format is {header['format']!r}")
        if header["version"] not in (1, _VERSION):
            raise self._refusal(
                f"has version {header['version']}, and this qcompile reads versions 1 and {_VERSION}"
            )
        for key, ours in self._settings.items():
            if json.dumps(header[key]) != json.dumps(ours):  # as text, since the order of names matters
                raise self._refusal(
                    f"is from another run: it has {key} {header[key]}, and this one has {ours}"
                )
        if header["version"] == 1:
            return
        for role, identity in self._identities.items():
            stored, current = dict(header["digests"][role]), identity.digests
            if stored.keys() != current.keys():
                raise self._refusal(f"is from another problem: its {role} was of another kind")
            if parts := [part for part in current if stored[part] != current[part]]:
                raise self._refusal(
                    f"is from another problem: its {role} differs in the {' and '.join(parts)}"
                )

    def _position(self, arrays: dict[str, Array]) -> Position:
        fresh, step = self._run.position, len(arrays["losses"])
        vectors = (
            "start",
            "params",
            "previous_params",
            "previous_gradient",
            "best_params",
            "best_params_on_average",
        )
        shapes = dict.fromkeys(vectors, fresh.vector.shape)
        shapes |= {f"state_{name}": array.shape for name, array in fresh.state.items()}
        shapes |= {"losses": (step,), "validation_losses": (step if self._run.validation else 0,)}
        for name, shape in shapes.items():
            if arrays[name].shape != shape or arrays[name].dtype != np.float64:
                raise ValueError(f"{name} is not a float64 array of shape {shape}")
        state = {name: arrays[f"state_{name}"] for name in fresh.state}
        least = float(arrays["least_loss"]), float(arrays["least_mean_loss"])
        records = Records(arrays["best_params"], arrays["best_params_on_average"], *least)
        previous = arrays["previous_params"], arrays["previous_gradient"]
        return Position(step, arrays["params"], state, *previous, records)

    def _stored_visits(self, arrays: dict[str, Array]) -> list[Visit]:
        columns = arrays["visited_steps"].tolist(), arrays["visited_params"], arrays["visited_gradients"]
        visits, shape = [Visit(*row) for row in zip(*columns, strict=True)], arrays["params"].shape
        for step, vector, gradient in visits:
            if (
                step not in range(len(arrays["losses"]))
                or vector.shape != shape
                or gradient.shape not in (shape, (0,))
            ):
                raise ValueError("the visited steps do not fit the run")
        return visits

    def _refuse_for(self, reason: str | None) -> None:
        if reason:
            raise self._refusal(
                f"is from another model, data or start: {reason}; an objective that draws random numbers "
                "can be resumed only if it draws them from its argument `seed`"
            )

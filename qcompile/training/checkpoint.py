"""Keep a run in a file: NumPy's .npz, with a header in JSON and no pickle."""

import json
import os
import time
import warnings
import zipfile
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from qcompile.errors import FileError, InvalidValueError
from qcompile.files import check_path, replacing
from qcompile.training.objective import Objective
from qcompile.training.run import Position, Run

_FORMAT, _VERSION = "qcompile-checkpoint", 1
_LEAST_SECONDS, _MOST_SHARE = 1.0, 0.05
"""Between two writes; and the part of the run's time that writing may take."""


class Checkpoint:
    def __init__(self, path: Any, run: Run) -> None:
        self._path, self._run, self._due = Path(check_path(path)).absolute(), run, 0.0
        self._identity = {
            "parameters": {name: list(shape) for name, shape in run.layout.shapes.items()},
            "optimizer": type(run.optimizer).__name__,
            "optimizer settings": asdict(run.optimizer),
            "seed": run.seed,
            "validation": run.validation is not None,
        }

    def is_due(self) -> bool:
        return time.monotonic() >= self._due

    def save(self, seconds: float) -> None:
        start, position = time.monotonic(), self._run.position
        header = {"format": _FORMAT, "version": _VERSION, **self._identity, "seconds": seconds}
        steps = position.step - position.has_failed  # a step that failed is tried again
        arrays: dict[str, Any] = {
            "header": json.dumps(header),
            "params": position.vector,
            "previous_params": position.previous,
            "best_params": position.best,
            "least_loss": position.least_loss,
            "losses": self._run.losses[:steps],
            "validation_losses": self._run.validation_losses[:steps],
        }
        arrays |= {f"state_{name}": array for name, array in position.state.items()}
        try:
            with replacing(self._path) as file:
                np.savez(file, **arrays)
        except FileError as error:
            if not self._due:  # the first write, before any work
                raise
            warnings.warn(f"{error}; the run goes on, and the file has an earlier step", RuntimeWarning, 3)
        self._due = start + max(_LEAST_SECONDS, (time.monotonic() - start) / _MOST_SHARE)

    def resume(self) -> float:
        """Bring the run to where the file has it, if there is one, and give the seconds that it had taken."""
        run = self._run
        try:
            if not self._path.exists() or not os.path.getsize(self._path):  # as `tempfile` leaves it
                return 0.0
            with zipfile.ZipFile(self._path) as archive:
                arrays = {
                    name.removesuffix(".npy"): np.lib.format.read_array(
                        archive.open(name), allow_pickle=False
                    )
                    for name in archive.namelist()
                }
            header = json.loads(arrays["header"].item())
            self._check_header(header)
            position = self._position(arrays)
            seconds = float(header["seconds"])
        except InvalidValueError:
            raise
        except OSError as error:
            raise FileError(f"{self._path}: cannot be read: {error.strerror or error}") from None
        except (zipfile.BadZipFile, EOFError, KeyError, RuntimeError, TypeError, ValueError) as error:
            raise self._refusal(f"is damaged, or is not a checkpoint ({error})") from None
        run.losses, run.validation_losses = arrays["losses"].tolist(), arrays["validation_losses"].tolist()
        run.position = position
        self._check_loss("loss", run.objective, run.losses, run.optimizer._takes_gradients)
        if run.validation:
            self._check_loss("validation loss", run.validation, run.validation_losses, False)
        return seconds

    def _refusal(self, reason: str) -> InvalidValueError:
        return InvalidValueError(f"{self._path}: {reason}; to start afresh, remove it or give another path")

    def _check_header(self, header: Any) -> None:
        if header["format"] != _FORMAT:
            raise ValueError(f"its format is {header['format']!r}")
        if header["version"] != _VERSION:
            raise self._refusal(
                f"has version {header['version']}, and this qcompile reads version {_VERSION}"
            )
        for key, ours in self._identity.items():
            if json.dumps(header[key]) != json.dumps(ours):  # as text, since the order of names matters
                raise self._refusal(
                    f"is from another run: it has {key} {header[key]}, and this one has {ours}"
                )

    def _position(self, arrays: dict[str, Any]) -> Position:
        fresh, step = self._run.position, len(arrays["losses"])
        shapes = dict.fromkeys(("params", "previous_params", "best_params"), fresh.vector.shape)
        shapes |= {f"state_{name}": array.shape for name, array in fresh.state.items()}
        shapes |= {"losses": (step,), "validation_losses": (step * bool(self._run.validation),)}
        for name, shape in shapes.items():
            if arrays[name].shape != shape or arrays[name].dtype != np.float64:
                raise ValueError(f"{name} is not a float64 array of shape {shape}")
        state = {name: arrays[f"state_{name}"] for name in fresh.state}
        vectors = arrays["previous_params"], arrays["best_params"]
        return Position(step, arrays["params"], state, *vectors, float(arrays["least_loss"]))

    def _check_loss(self, role: str, objective: Objective, losses: list[float], with_gradient: bool) -> None:
        """The same model gives the last loss again. One that cannot repeat itself cannot be told apart."""

        def again() -> float:
            objective.begin(len(losses) - 1)
            vector = self._run.position.previous
            return objective.value_and_gradient(vector)[0] if with_gradient else objective.value(vector)

        if not losses:
            return
        # Measured against how far the loss has moved, since a large constant in it would hide a difference.
        size, found = abs(losses[-1]), again()
        allowed = 1e-5 * min(max(losses) - min(losses), max(size, 1)) + 1e-12 * size
        if not abs(found - losses[-1]) <= allowed and not abs(again() - found) > allowed / 1000:
            raise self._refusal(
                f"is from another model: its last {role} was {losses[-1]:.9g}, and with the same parameters "
                f"this one's is {found:.9g}"
            )

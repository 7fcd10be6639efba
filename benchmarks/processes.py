"""The child processes, with their environment and their kernel caches."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile, mkdtemp
from typing import IO, Any

from benchmarks.worker import Job

ROOT = Path(__file__).resolve().parent.parent
THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "QULACS_NUM_THREADS")


@dataclass
class Worker:
    process: subprocess.Popen[bytes]
    log: IO[bytes]

    def ask(self, job: Job, form: str, cutoff: float | None, time_limit: float) -> dict[str, Any]:
        with suppress(BrokenPipeError):  # the log says why it has gone
            self.process.stdin.write(json.dumps([asdict(job), form, cutoff, time_limit]).encode() + b"\n")
        answer = json.loads(self.process.stdout.readline() or '{"outcome": "the worker has ended"}')
        self.log.seek(0)
        log = self.log.read().decode(errors="replace")
        self.log.seek(0)
        self.log.truncate()
        return answer | {"log": log}


class Processes(ExitStack):
    """Leaving its `with` block ends the workers and removes the caches."""

    def __init__(self, threads: int) -> None:
        super().__init__()
        self.threads = threads
        self._folder = self.enter_context(TemporaryDirectory(prefix="qcompile-benchmark-"))
        self._peers: dict[str, Worker] = {}
        self._environment = (
            os.environ | dict.fromkeys(THREAD_VARIABLES, str(threads)) | {"JAX_PLATFORMS": "cpu"}
        )
        # Without bytecode, imports take longer than what is timed. Keep it away from the sources.
        if self._environment.pop("PYTHONDONTWRITEBYTECODE", None):
            self._environment.setdefault("PYTHONPYCACHEPREFIX", mkdtemp(dir=self._folder))

    def new_cache(self, *, drivers: bool) -> str:
        """An empty kernel cache, or one as a 2-qubit circuit leaves it: with the drivers and little else."""
        folder = mkdtemp(dir=self._folder)
        return shutil.copytree(self._drivers, folder, dirs_exist_ok=True) if drivers else folder

    @cached_property
    def _drivers(self) -> str:
        cache = self.new_cache(drivers=False)
        with suppress(subprocess.CalledProcessError):  # the jobs will report it
            self.probe("warm_up", cache)
        return cache

    def run(self, *arguments: str, cache: str = "off") -> Any:
        """What Python prints last, as JSON, when it is run with these arguments."""
        child = subprocess.run(
            [sys.executable, *arguments], capture_output=True, text=True, check=True, **self._place(cache)
        )
        return json.loads(child.stdout.splitlines()[-1])

    def probe(self, name: str, cache: str, *arguments: Any) -> Any:
        """What a function of `probes` returns in a new process."""
        return self.run("-m", "benchmarks.probes", json.dumps([name, self.threads, *arguments]), cache=cache)

    @contextmanager
    def worker(self, module: str, threads: int, cache: str = "off") -> Iterator[Worker]:
        command = [sys.executable, "-m", "benchmarks.worker", module, str(threads)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        with (
            TemporaryFile(buffering=0) as log,
            subprocess.Popen(command, stderr=log, **pipes, **self._place(cache)) as process,
        ):
            yield Worker(process, log)

    def peer(self, module: str) -> Worker:
        if module not in self._peers:
            self._peers[module] = self.enter_context(self.worker(module, self.threads))
        return self._peers[module]

    def _place(self, cache: str) -> dict[str, Any]:
        return {"cwd": ROOT, "env": self._environment | {"QCOMPILE_CACHE_DIR": cache}}

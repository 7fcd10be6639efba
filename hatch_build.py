"""Translate the CPU's routines while the package is built, so that a first run does not wait for numba."""

import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class PrebuildRoutines(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        # The routines are for users who have none of the builder's settings.
        for name in [name for name in os.environ if name.startswith("NUMBA_")]:
            del os.environ[name]
        sys.path.insert(0, self.root)
        from qcompile.backends.cpu.prebuilding import prebuild, routine_paths
        from qcompile.backends.cpu.routines import PACKAGE, PREBUILT

        if version == "editable":  # it runs from the checkout, where git ignores this folder
            prebuild(PREBUILT, routine_paths())
        else:
            self._folder = TemporaryDirectory()  # it is removed when the build ends
            prebuild(Path(self._folder.name), routine_paths())
            build_data["force_include"][self._folder.name] = PREBUILT.relative_to(PACKAGE.parent).as_posix()

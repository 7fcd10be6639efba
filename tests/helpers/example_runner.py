"""Run an example's script in this process, so that the tests share compiled kernels and the emulator."""

import runpy
import sys

import pytest

from tests.helpers.paths import ROOT

FOLDER = ROOT / "examples"


def run_example(name, *options, folder=FOLDER):
    """What the script gave to `sys.exit`, or 0."""
    script = str(folder / f"{name}.py")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", [script, *map(str, options)])
        patch.setattr(sys, "path", [str(FOLDER), *sys.path])
        try:
            runpy.run_path(script, run_name="__main__")
        except SystemExit as stop:
            return stop.code
    return 0

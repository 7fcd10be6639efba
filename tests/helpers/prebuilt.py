"""The tests run on an install, which has its routines prebuilt, and on a plain checkout, which has not."""

from qcompile.backends.cpu import routines
from qcompile.codegen.cache import read_entry

_DRIVER = "cpu.native.driver.run"
IS_PREBUILT = bool(
    read_entry(routines.prebuilt_file(routines.PREBUILT, _DRIVER), routines.routine_key(_DRIVER))
)
HIDE_PREBUILT = "from qcompile.backends.cpu import routines; routines.PREBUILT /= 'absent'"
"""A line for a script that is to compile its routines with numba."""

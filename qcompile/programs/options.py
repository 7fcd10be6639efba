"""Check the options of `compile`."""

from collections.abc import Iterable
from typing import Any, cast, get_args

import numpy as np

from qcompile._support.errors import InvalidTypeError, InvalidValueError
from qcompile._support.validation import check_choice, check_flag, check_integer, check_real, show
from qcompile.backends import BACKENDS
from qcompile.ir.limits import Tier
from qcompile.methods.choice import METHODS
from qcompile.methods.options import DEFAULT_CUTOFF, MOST_TRAJECTORIES, Options
from qcompile.passes.pipeline import FUSING_PASSES, OPTIONAL_PASSES

_MOST_THREADS, _LARGEST_BOND = 1024, 1 << 40


def check_options(
    *,
    dtype: Any,
    device: object,
    threads: object,
    fusion: object = True,
    disable: object = (),
    method: object = None,
    trajectories: object = None,
    max_bond: object = None,
    cutoff: object = DEFAULT_CUTOFF,
    passes: object = (),
    tier: object = None,
) -> Options:
    runs = _count("trajectories", trajectories, MOST_TRAJECTORIES)
    disabled = _disabled(disable, check_flag("compile", "fusion", fusion))
    if _method(method, runs) == "sector":  # it could drop the last of some gates that conserve only together
        disabled |= {"prune_light_cone"}
    if method != "mps" and (max_bond is not None or _cutoff(cutoff) != DEFAULT_CUTOFF):
        raise InvalidValueError("compile: max_bond and cutoff need method='mps'; no other method truncates")
    return Options(
        real_bytes=_real_bytes(dtype),
        device=check_choice("compile", "device", device, BACKENDS),
        method=_method(method, runs),
        trajectories=runs,
        max_bond=_count("max_bond", max_bond, _LARGEST_BOND),
        cutoff=_cutoff(cutoff),
        tier=None if tier is None else cast(Tier, check_choice("compile", "tier", tier, get_args(Tier))),
        threads=_count("threads", threads, _MOST_THREADS),
        disabled=disabled,
        passes=_passes(passes),
    )


def _real_bytes(dtype: Any) -> int:
    try:
        name = None if dtype is None else np.dtype(dtype).name  # NumPy would take None for float64
    except (TypeError, ValueError):
        name = dtype
    return 4 if check_choice("compile", "dtype", name, ("complex64", "complex128")) == "complex64" else 8


def _count(role: str, value: object, most: int) -> int | None:
    if value is None:
        return None
    count = check_integer("compile", role, value)
    if not 1 <= count <= most:
        raise InvalidValueError(f"compile: {role} must be from 1 to {most:,}, got {show(count)}")
    return count


def _cutoff(value: object) -> float:
    cutoff = check_real("compile", "cutoff", value)
    if not 0 <= cutoff < 1:
        raise InvalidValueError(f"compile: cutoff must be at least 0 and below 1, got {show(value)}")
    return cutoff


def _method(method: object, trajectories: int | None) -> str | None:
    if method is None:
        return "trajectories" if trajectories else None
    name = check_choice("compile", "method", method, [each.name for each in METHODS])
    if trajectories and name != "trajectories":
        raise InvalidValueError(
            f"compile: trajectories={trajectories} needs method='trajectories', not {name!r}"
        )
    return name


def _listed(value: object) -> list[Any]:
    """One item may stand for a list of one."""
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def _disabled(disable: object, fusion: bool) -> frozenset[str]:
    names = frozenset(
        check_choice("compile", "a pass to disable", name, OPTIONAL_PASSES) for name in _listed(disable)
    )
    return names if fusion else names | FUSING_PASSES


def _passes(passes: object) -> tuple[Any, ...]:
    functions = tuple(_listed(passes))
    for function in functions:
        if not callable(function):
            raise InvalidTypeError(
                f"compile: each of the passes must be a function from Module to Module, got {show(function)}"
            )
    return functions

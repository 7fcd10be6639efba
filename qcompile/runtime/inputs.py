"""What a call hands to the runtime."""

from typing import Any, NamedTuple

from numpy.typing import NDArray

Array = NDArray[Any]


class Inputs(NamedTuple):
    """What a call computes from. Native code trusts the sizes, so they are checked before this is made."""

    values: Array
    """Every parameter's entries, in one float64 array."""
    positions: Array
    """For each parameter, where it starts in `values` and how far apart its rows are."""
    rows: int
    initial_state: Array | None = None
    """In the plan's precision, with one row or with `rows`."""

"""Lengths of time. An idle qubit keeps its state, so a length matters only in a ratio or a comparison."""

from dataclasses import dataclass
from fractions import Fraction

from qcompile._support.errors import InvalidValueError

_NANOSECONDS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9}


@dataclass(frozen=True)
class Duration:
    nanoseconds: Fraction = Fraction(0)
    samples: Fraction = Fraction(0)
    """The part that is given in `dt`, whose length only a device knows."""
    is_known: bool = True
    """False for a `stretch`, a `durationof`, or a multiple by an input."""

    def plus(self, other: "Duration") -> "Duration":
        is_known = self.is_known and other.is_known
        return Duration(self.nanoseconds + other.nanoseconds, self.samples + other.samples, is_known)

    def times(self, factor: Fraction) -> "Duration":
        # Rounding to doubles keeps the fractions small in a loop.
        parts = (Fraction(repr(float(part * factor))) for part in (self.nanoseconds, self.samples))
        return Duration(next(parts), next(parts), self.is_known)


UNKNOWN = Duration(is_known=False)


def of_literal(length: float, unit: str) -> Duration:
    exact = Fraction(repr(length))  # so that 0.1us is 100ns
    return Duration(samples=exact) if unit == "dt" else Duration(exact * _NANOSECONDS[unit])


def in_one_unit(left: Duration, right: Duration) -> tuple[Fraction, Fraction]:
    if left.is_known and right.is_known:
        if not (left.samples or right.samples):
            return left.nanoseconds, right.nanoseconds
        if not (left.nanoseconds or right.nanoseconds):
            return left.samples, right.samples
    raise InvalidValueError(
        "this needs a device's timing: a ratio or a comparison of durations cannot mix dt with seconds, "
        "or use a stretch, durationof or an input"
    )

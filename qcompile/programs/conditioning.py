"""Divide readings by the chance of a postselection, and report a loop that has not ended.

The methods know neither. They run a postselection as a projector and a loop to its limit. A few more readouts
tell what came of that. Readings come as a jet (`_support.jets`), since a quotient's derivatives need it all.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from qcompile._support import jets
from qcompile._support.arrays import Array
from qcompile._support.errors import InvalidValueError
from qcompile.backends.common.readings import Readings
from qcompile.ir.module import Module, Readout
from qcompile.ir.operations import Assign, Observe, Term
from qcompile.ir.transform import has_postselection, operations
from qcompile.methods.method import Seeds

_IMPOSSIBLE = {4: 1e-12, 8: 1e-28}
"""A chance that is only the square of rounding errors, by the bytes of a real number."""
_UNFINISHED = 1e-12
"""Up to this chance, the histories in which a loop has not ended make no more difference than rounding."""
_POWERS = {"state": -0.5, "samples": 0.0, "values": 0.0}
"""The power of the chance that a kind of reading is multiplied by, if it is not -1."""


def conditioning_of(module: Module, real_bytes: int) -> "Conditioning | None":
    limits = [
        each
        for each in operations(module.body if module.has(Assign) else ())
        if isinstance(each, Assign) and each.limit
    ]
    return Conditioning(module, limits, real_bytes) if limits or has_postselection(module) else None


class Conditioning:
    def __init__(self, module: Module, limits: Sequence[Assign], real_bytes: int) -> None:
        self._own, self._impossible = module.readouts, _IMPOSSIBLE[real_bytes]
        self._limits = sorted({each.limit for each in limits})
        places = dict.fromkeys(
            [None, *(each.at for each in module.readouts)] if has_postselection(module) else []
        )
        self._norms = {at: number for number, at in enumerate(places, len(module.readouts))}
        """For the end and for each snapshot, the number of the readout of the squared norm there."""
        identity = Observe(0, (Term(1.0, 0),))
        self.readouts = (
            *(Readout("expval", size=1, body=(identity,), at=at, is_check=True) for at in places),
            *(Readout("probabilities", (bit,), is_check=True) for bit in {each.bit for each in limits}),
        )

    def readings(self, jet: Sequence[Readings]) -> Readings:
        """The highest derivative of each of the module's own readings."""
        self._check(jet[0])
        readings = list(jet[-1][: len(self._own)])
        for number, readout in enumerate(self._own):
            if self._norms and (power := _POWERS.get(readout.kind, -1.0)):
                factors, own = self._power(jet, readout, power), [each[number] for each in jet]
                product = jets.derivative_of_product(np.multiply, own, factors, len(jet) - 1)
                readings[number] = product.astype(own[0].dtype, copy=False)
        return readings

    def seeds(self, jet: Sequence[Readings], seeds: Seeds) -> list[Seeds]:
        """From the seeds of `readings`, those of each item of the jet."""
        self._check(jet[0])
        blank = [np.zeros_like(each) for each in jet[0][len(self._own) :]]
        found: list[list[Any]] = [
            [*(None if each is None else 0 * each for each in seeds), *blank] for _ in jet
        ]
        found[-1][: len(seeds)] = seeds
        for number, (readout, seed) in enumerate(zip(self._own, seeds, strict=True)):
            if seed is None or not self._norms or not (power := _POWERS.get(readout.kind, -1.0)):
                continue
            share = (
                0.5 if readout.kind == "density" else 1.0
            )  # its seed is the cotangent plus that one's adjoint
            products = [share * np.vecdot(seed, each[number]).real[:, None] for each in jet]
            by_norm = jets.product(np.multiply, products, self._power(jet, readout, power - 1))
            factors, norm = self._power(jet, readout, power), self._norms[readout.at]
            for item, factor, part in zip(found, factors[::-1], by_norm[::-1], strict=True):
                item[number] = (seed * factor).astype(seed.dtype)
                item[norm] = item[norm] + power * part
        return list(found)

    def _power(self, jet: Sequence[Readings], readout: Readout, power: float) -> list[Array]:
        """The jet of a power of the squared norm, by the binomial series, which ends with the jet's order."""
        norm, *changes = (each[self._norms[readout.at]] for each in jet)
        relative = [0 * norm, *(change / norm for change in changes)]
        term = total = [norm**power, *(0 * change for change in changes)]
        for order in range(1, len(jet).bit_length()):
            term = [(power - order + 1) / order * each for each in jets.product(np.multiply, term, relative)]
            total = [earlier + later for earlier, later in zip(total, term, strict=True)]
        return total

    def _check(self, readings: Readings) -> None:
        norm = readings[self._norms[None]][:, 0] if self._norms else 1.0
        if np.any(norm < self._impossible):
            raise InvalidValueError(
                "measure: the postselected outcomes cannot occur at these values, or their chance is below "
                f"{self._impossible:g}, which rounding hides"
            )
        for chances in readings[len(self._own) + len(self._norms) :]:
            if (chance := np.max(chances[:, 1] / norm, initial=0)) > _UNFINISHED:
                limits = " or ".join(map(str, self._limits))
                raise InvalidValueError(
                    f"a loop has not ended within its limit of {limits} iterations, with a chance of "
                    f"{chance:.2g}; make sure that it can end, or give repeat_until a larger `most`"
                )

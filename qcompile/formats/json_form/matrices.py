"""The table of constant arrays. One that many steps use, as noise does, is written and checked once."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from qcompile.formats.json_form.document import Field
from qcompile.ir.operations import Constant

Array: TypeAlias = NDArray[np.complex128]

_MOST_AXES = 3  # a list of Kraus operators
_ROUNDING = 1e-12


class MatrixWriter:
    def __init__(self) -> None:
        self.rows: list[dict[str, Any]] = []
        self._numbers: dict[Constant, int] = {}

    def number(self, matrix: Constant) -> int:
        if matrix not in self._numbers:
            self._numbers[matrix] = len(self.rows)
            real, imaginary = matrix.array.real, matrix.array.imag
            self.rows.append(
                {"real": real.tolist()} | ({"imag": imaginary.tolist()} if imaginary.any() else {})
            )
        return self._numbers[matrix]


class MatrixReader:
    def __init__(self, rows: Iterable[Field]) -> None:
        self._arrays = [_complex_array(row) for row in rows]
        self._passed: dict[tuple[int, Hashable], Constant] = {}

    def checked(self, field: Field, use: Hashable, check: Callable[[Array], Array]) -> Constant:
        """The array that a field refers to, after the builder's `check`, which `use` identifies."""
        key = field.index(len(self._arrays), "matrices"), use
        if key not in self._passed:
            array = self._arrays[key[0]]
            with field.blamed(), np.errstate(all="ignore"):
                self._passed[key] = unless_corrected(array, check(array))
        return self._passed[key]


def unless_corrected(given: NDArray[Any], checked: NDArray[Any]) -> Constant:
    """The builder corrects small errors. To correct a saved array again would only move its last bits."""
    return Constant(given if np.abs(checked - given).max() <= _ROUNDING else checked)


def real_array(field: Field, axes: int = _MOST_AXES) -> NDArray[np.float64]:
    if axes == 1 or not (isinstance(field.value, list) and field.value and isinstance(field.value[0], list)):
        return np.array(field.numbers())
    rows: list[NDArray[np.float64]] = []
    for item in field.items():
        rows.append(real_array(item, axes - 1))
        if rows[-1].shape != rows[0].shape:
            raise item.error(f"this row has the shape {rows[-1].shape}, and the first has {rows[0].shape}")
    return np.array(rows)


def _complex_array(row: Field) -> Array:
    record = row.record(("real",), ("imag",))
    array = real_array(record["real"]).astype(np.complex128)
    if "imag" in record:
        imaginary = real_array(record["imag"])
        if imaginary.shape != array.shape:
            raise record["imag"].error(f"the shape is {imaginary.shape}, and that of real is {array.shape}")
        array.imag = imaginary
    return array

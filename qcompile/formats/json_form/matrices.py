"""The table of constant arrays. An array that many steps use is written and checked only once."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from qcompile.formats.json_form.document import Field
from qcompile.ir.operations import Constant

Array: TypeAlias = NDArray[np.complex128]

_MAX_AXES = 3  # A list of Kraus operators has three.
_ROUNDING = 1e-12


class MatrixWriter:
    def __init__(self) -> None:
        self.rows: list[dict[str, Any]] = []
        self._numbers: dict[Constant, int] = {}

    def number(self, matrix: Constant) -> int:
        if matrix not in self._numbers:
            self._numbers[matrix] = len(self.rows)
            row = {"real": matrix.array.real.tolist()}
            if matrix.array.imag.any():
                row["imag"] = matrix.array.imag.tolist()
            self.rows.append(row)
        return self._numbers[matrix]


class MatrixReader:
    def __init__(self, rows: Iterable[Field]) -> None:
        self._arrays = [_complex_array(row) for row in rows]
        self._passed: dict[tuple[int, Hashable], Constant] = {}

    def checked(self, field: Field, use: Hashable, check: Callable[[Array], Array]) -> Constant:
        """The array that a field refers to, once it has passed `check`. Equal checks have an equal `use`."""
        position = field.index(len(self._arrays), "matrices")
        key = (position, use)
        if key not in self._passed:
            array = self._arrays[position]
            with field.locating_errors(), np.errstate(all="ignore"):
                self._passed[key] = given_if_close(array, check(array))
        return self._passed[key]


def given_if_close(given: NDArray[Any], checked: NDArray[Any]) -> Constant:
    """The checks correct small errors. A saved array is kept as given, so that its last bits do not move."""
    return Constant(given if np.abs(checked - given).max() <= _ROUNDING else checked)


def real_array(field: Field, axes: int = _MAX_AXES) -> NDArray[np.float64]:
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

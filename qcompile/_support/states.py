"""Check the states and density matrices that users give, and take the rounding out of their norms."""

from typing import Any

import numpy as np

from qcompile._support.arrays import Array, Shape, finite_array, number_array
from qcompile._support.errors import InvalidValueError
from qcompile._support.memory import require
from qcompile._support.validation import show

_DOUBLE_TOLERANCE = 1e-5
"""How far a norm may be from 1. It admits five printed digits."""
_SINGLE_TOLERANCE = 5e-3
"""The same in single precision, where a circuit's own result drifts by about 2e-9 with each gate."""
_SINGLE_ASYMMETRY = 1e-4
"""How far a `complex64` density matrix may be from Hermitian and positive. Only its trace drifts fast."""
_NEGLIGIBLE = {np.dtype(np.complex64): 3e-7, np.dtype(np.complex128): 1e-13}
"""A norm so close to 1 is not worth a copy of the state."""


def norm_tolerance(*dtypes: Any) -> float:
    """For an array that is given or used in these types."""
    is_single = any(np.dtype(dtype) in (np.float32, np.complex64) for dtype in dtypes)
    return _SINGLE_TOLERANCE if is_single else _DOUBLE_TOLERANCE


def unit_vectors(role: str, value: Any, size: int, dtype: Any, *, batch: bool) -> Array:
    """A state of the given size, or a batch of them, as a C-contiguous array that may be the value itself."""
    array, squares, tolerance = vectors_and_squares(role, value, size, dtype, batch=batch)
    result: Array = normalized(role, array, np.sqrt(squares), tolerance)
    return result


def vectors_and_squares(
    role: str, value: Any, size: int, dtype: Any, *, batch: bool
) -> tuple[Array, Array, float]:
    """The vectors as they are given, their squared norms, and the tolerance for those norms."""
    array = number_array(role, value, "fiubc")
    check_state_shape(role, array.shape, size, batch=batch)
    tolerance = norm_tolerance(array.dtype, dtype)
    if array.dtype != dtype or not array.flags.c_contiguous:
        require(array.size * np.dtype(dtype).itemsize, f"a copy of {role} as {np.dtype(dtype)}")
    with np.errstate(all="ignore"):
        array = np.ascontiguousarray(array, dtype)
        parts = array.view(array.real.dtype)
        return array, np.einsum("...i,...i->...", parts, parts, dtype=np.float64).reshape(-1), tolerance


def check_state_shape(role: str, shape: Shape, size: int, *, batch: bool) -> None:
    if shape[-1:] != (size,) or len(shape) > (2 if batch else 1):
        length = f"2^{size.bit_length() - 1}" if size > 1 << 64 else size
        shapes = f"({length},), or (rows, {length}) for a batch" if batch else f"({length},)"
        raise InvalidValueError(f"{role} must have shape {shapes}, got {shape}")


def normalized(role: str, states: Any, norms: Array, tolerance: float) -> Any:
    """The states divided by their norms, which have to be close to 1. The given array is left unchanged."""
    errors = np.abs(norms - 1)
    if errors.max(initial=0) <= _NEGLIGIBLE[states.dtype]:
        return states
    for row in np.flatnonzero(~(errors <= tolerance))[:1]:
        where = f" in row {row}" if states.ndim > 1 else ""
        is_usable = 0 < norms[row] < np.inf
        advice = "divide it by its norm" if is_usable else "its entries must be finite and not all zero"
        raise InvalidValueError(f"{role} must have norm 1, got {norms[row]:.8g}{where}; {advice}")
    require(states.nbytes, f"a normalised copy of {role}")
    return states / norms.astype(states.real.dtype).reshape(*states.shape[:-1], 1)


def density_matrices(value: Any, size: int, dtype: Any) -> Array:
    """A density matrix of the given size, or a batch of them, each flattened and of trace 1."""
    role = "initial_density"
    given = number_array(role, value, "fiubc")
    if given.shape[-2:] != (size, size) or given.ndim > 3:
        shape = f"{show(size)}, {show(size)}"
        raise InvalidValueError(
            f"{role} must have shape ({shape}), or (rows, {shape}) for a batch, got {given.shape}"
        )
    array = finite_array(role, given, allow_complex=True)
    require(3 * array.itemsize * size**2 + array.size * np.dtype(dtype).itemsize, f"checking {role}")
    for row, matrix in enumerate(array.reshape(-1, size, size)):
        if fault := _density_fault(matrix, norm_tolerance(given.dtype, dtype)):
            raise InvalidValueError(f"{role} must {fault}" + (f" in row {row}" if array.ndim > 2 else ""))
    result = np.array(array, dtype, order="C")
    result /= np.trace(array, axis1=-2, axis2=-1, dtype=np.complex128).real[..., None, None]
    return result.reshape(*array.shape[:-2], size * size)


def _density_fault(matrix: Array, trace_tolerance: float) -> str | None:
    tolerance = _SINGLE_ASYMMETRY if matrix.dtype == np.complex64 else _DOUBLE_TOLERANCE
    if not (error := np.abs(matrix - matrix.conj().T).max()) <= tolerance:
        return f"be Hermitian, but it differs from its adjoint by {error:.3g}"
    if not abs((trace := np.trace(matrix, dtype=np.complex128).real) - 1) <= trace_tolerance:
        return f"have trace 1, so divide it by its trace, which is {trace:.8g}"
    shifted = matrix.copy()
    shifted[np.diag_indices(len(matrix))] += tolerance
    try:
        np.linalg.cholesky(shifted)  # it takes a tenth of the time of the eigenvalues
    except np.linalg.LinAlgError:
        return f"have no negative eigenvalue, but has one of {np.linalg.eigvalsh(matrix).min():.3g}"
    return None

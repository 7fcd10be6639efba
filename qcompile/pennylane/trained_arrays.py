"""States and matrices that are being differentiated.

Without shots, most of them become parameters of the program. The parameter shift needs angles instead.
PennyLane can decompose such arrays into angles, but the derivative is singular wherever an entry is zero.
Where that decomposition cannot be avoided, this module refuses the singular cases.
"""

from collections.abc import Hashable, Sequence
from functools import cache, partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pennylane as qml

from qcompile.frontend.gates.matrices import MOST_MATRIX_LEVELS, MOST_VECTOR_LEVELS
from qcompile.pennylane.errors import UnsupportedError
from qcompile.pennylane.frameworks import is_traced

_MAX_TRAINED_UNITARY_WIRES = 4
"""A trained unitary on n wires takes 4ⁿ rotations."""
DECOMPOSED_ARRAYS = (qml.MottonenStatePreparation, qml.QubitUnitary, qml.BasisRotation)
"""The operations whose array PennyLane decomposes into angles."""
_MOST_KRAUS_LEVELS = 4
_ZERO_ENTRY = 1e-7


class TracedArray(NamedTuple):
    """A matrix or a state that a framework follows. It becomes a complex parameter of the program."""

    value: Any
    shape: tuple[int, ...]
    """The shape in one row of a batch."""


def traced_matrix(
    name: str, labels: Sequence[Hashable], array: Any, is_broadcast: bool = False
) -> TracedArray:
    shape = tuple(array.shape[1:] if is_broadcast else array.shape)
    most_levels = MOST_MATRIX_LEVELS if len(shape) > 1 else MOST_VECTOR_LEVELS
    if shape[-1] > most_levels:
        raise UnsupportedError(
            f"the matrix of {name} on wires {list(labels)} cannot be trained, since it acts on more than "
            f"{most_levels.bit_length() - 1} wires; mark it as not trainable"
        )
    return TracedArray(array, shape)


def holds_wide_traced_matrix(operator: Any) -> bool:
    """Whether the operator, or a part of it, has a traced array that is too wide to be a parameter."""
    if isinstance(operator, qml.ops.SymbolicOp):
        return holds_wide_traced_matrix(operator.base)
    if isinstance(operator, qml.ops.CompositeOp):
        return any(map(holds_wide_traced_matrix, operator.operands))
    if isinstance(operator, qml.DiagonalQubitUnitary):
        most_levels = MOST_VECTOR_LEVELS
    elif isinstance(operator, qml.QubitUnitary | qml.BlockEncode | qml.SpecialUnitary | qml.Hermitian):
        most_levels = MOST_MATRIX_LEVELS
    elif isinstance(operator, qml.operation.Channel):
        most_levels = _MOST_KRAUS_LEVELS
    else:
        return False
    return 2 ** len(operator.wires) > most_levels and any(map(is_traced, operator.data))


class FixedUnitary(qml.QubitUnitary):  # type: ignore[misc]
    """A matrix that is taken as a constant even under `jax.jit`, where every array looks trained."""


def linearized(unitary: Any) -> list[Any]:
    """Write U as U₀·Π exp(-iθP/2) over all Pauli words P, where the constant U₀ is U's current value.

    Every θ has the value zero, and its derivative is that of U along P. So the product has U's first
    derivative, but not its higher ones.
    """
    matrix, wires = unitary.data[0], unitary.wires
    if len(wires) > _MAX_TRAINED_UNITARY_WIRES:
        return [FixedUnitary(matrix, wires)]  # a derivative by this constant is refused later
    matrix = matrix * (1 + 0j)
    current = qml.math.detach(matrix)
    change = qml.math.matmul(qml.math.swapaxes(qml.math.conj(current), -1, -2), matrix)
    words, paulis = _pauli_basis(len(wires))
    traces = qml.math.tensordot(qml.math.cast_like(paulis, change), change, [[2, 1], [-2, -1]])
    angles = -2 * qml.math.imag(traces) / 2 ** len(wires)
    rotations = [qml.PauliRot(angle, word, wires) for angle, word in zip(angles, words, strict=True)]
    return [*rotations, FixedUnitary(current, wires)]


@cache
def _pauli_basis(num_wires: int) -> tuple[list[str], Any]:
    words = ["".join(letters) for letters in product("IXYZ", repeat=num_wires)]
    matrices = [qml.pauli.PauliWord(dict(enumerate(word))).to_mat(range(num_wires)) for word in words]
    return words, np.array(matrices, complex)


def checked_for_decomposition(operation: Any) -> Any:
    """Refuse a trained state or matrix whose decomposition would give a derivative that is NaN or wrong."""
    if not isinstance(operation, DECOMPOSED_ARRAYS) or not is_traced(operation.data[0]):
        return operation
    array = operation.data[0]
    if isinstance(operation, qml.BasisRotation) and qml.math.get_interface(array) != "jax":
        raise _no_derivative(operation, "except under JAX")
    if qml.math.is_abstract(array):
        return qml.ops.functions.bind_new_parameters(operation, [_checked_by_jax(operation)])
    if isinstance(operation, qml.MottonenStatePreparation) and qml.math.get_interface(array) == "torch":
        return qml.ops.functions.bind_new_parameters(operation, [_checked_by_torch(operation)])
    _check_is_smooth(operation, qml.math.unwrap(array))
    return operation


def _checked_by_torch(operation: Any) -> Any:
    """Return the array with a check in its backward pass, since a forward pass alone needs no derivative."""
    array = operation.data[0].clone()  # the hook must not stay on the user's tensor
    if array.requires_grad:  # a copy made under torch.no_grad() does not
        entries = array.numpy(force=True)
        array.register_hook(lambda _: _check_is_smooth(operation, entries))
    return array


def _checked_by_jax(operation: Any) -> Any:
    """Return the array with a check in its derivative, since `jax.jit` hides the entries while it traces."""
    import jax

    def derivative(arrays: Any, tangents: Any) -> tuple[Any, Any]:
        jax.debug.callback(partial(_check_is_smooth, operation), arrays[0])
        return arrays[0], tangents[0]

    identity = jax.custom_jvp(lambda array: array)
    identity.defjvp(derivative)
    return identity(operation.data[0])


def _check_is_smooth(operation: Any, array: Any) -> None:
    if isinstance(operation, qml.QubitUnitary) and len(operation.wires) > 1:
        raise _no_derivative(operation, "on several wires")
    if np.abs(array).min() < _ZERO_ENTRY:
        raise _no_derivative(operation, "where an entry is zero")


def _no_derivative(operation: Any, where: str) -> UnsupportedError:
    return UnsupportedError(
        f"PennyLane's decomposition of {operation.name} on wires {operation.wires.tolist()} has no "
        f"derivative {where}; mark its array as not trainable. With the default diff_method and "
        "no shots, a QubitUnitary needs no decomposition, nor does a StatePrep that starts the circuit"
    )

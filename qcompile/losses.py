"""Built-in losses for `qx.train`. Calling one gives the loss, and `value_and_grad` its gradient too."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from qcompile._support.arrays import Array, Shape, all_finite, finite_array
from qcompile._support.errors import InvalidTypeError, InvalidValueError
from qcompile._support.validation import INITIAL_STATE, check_count, check_flag, check_real, show
from qcompile.frontend.circuits.circuit import Circuit
from qcompile.frontend.observables.matrix_free import diagonal_on_wires
from qcompile.frontend.observables.matrix_terms import MAX_TERM_LEVELS, hermitian_matrices
from qcompile.frontend.observables.pauli_sum import PauliSum, as_observable, hermitian_terms
from qcompile.frontend.observables.words import word_text
from qcompile.ir.masks import mask_of, wires_of
from qcompile.programs.lowering.measured import wires_of_output
from qcompile.programs.program import Program

__all__ = ["KL", "MSE", "CVaR", "CrossEntropy"]

_TRAINING_FLOOR = 1e-100
"""In training, this is added to each probability under a logarithm, so that the loss stays finite."""
_STEEPEST = 1e6
"""A larger gradient comes from a probability that is 0 but for rounding, as after `ry(pi)`."""


class _Loss(ABC):
    """A comparison of a program's output with a target, over rows of data.

    The inputs feed some of the program's parameters. The others are trained, and `parameters` lists them.
    """

    _targets: Array
    _takes_softmax = False
    _can_be_infinite = False
    _floor = 0.0

    def __init__(self, program: Program, inputs: dict[str, Array], batch_size: Any) -> None:
        self._program = program
        self._inputs = inputs
        self._rows = len(next(iter(inputs.values()))) if inputs else 1
        self._batch_size = self._rows
        if batch_size is not None:
            self._batch_size = check_count(type(self).__name__, "batch_size", batch_size, 1)
        self.parameters = {name: shape for name, shape in program.parameters.items() if name not in inputs}
        self._signature = program._signature.only(self.parameters)
        self._is_random = program._engine.draws or self._batch_size < self._rows

    def _identity(self) -> dict[str, Any]:
        """List all that decides the loss, for a checkpoint's digests."""
        settings = type(self).__name__, min(self._batch_size, self._rows), self._takes_softmax
        return self._program._identity() | {"data": (self._inputs, self._targets), "loss settings": settings}

    def _with_floor(self) -> Self:
        """Return a copy that is always finite, so that training can start where an outcome is impossible."""
        floored = copy.copy(self)
        floored._floor = _TRAINING_FLOOR
        return floored

    @abstractmethod
    def _compare(self, outputs: Array, rows: Any) -> tuple[float, Array]:
        """Return the loss of the given rows, and its derivative by their outputs."""

    def _arguments(self, params: Any, seed: Any) -> tuple[Any, dict[str, Array], Array | None]:
        """Pick the rows of a minibatch, and return them with the program's values and initial states."""
        weights = self._signature.checked(f"{type(self).__name__}: params", params)
        for name, array in weights.items():
            if array.shape != self.parameters[name]:
                raise InvalidValueError(
                    f"parameter {name!r} has shape {self.parameters[name]}, got {array.shape}"
                )
        rows: Any = slice(None)
        if seed is not None and self._batch_size < self._rows:
            random = np.random.default_rng(self._program._random(seed))  # the program names a bad seed
            rows = random.choice(self._rows, self._batch_size, replace=False)
        values = weights | {name: array[rows] for name, array in self._inputs.items()}
        initial_state = values.pop(INITIAL_STATE, None)
        return rows, values, initial_state

    def __call__(self, params: Any, *, seed: int | None = None) -> float:
        """The loss of the minibatch that `seed` picks, or without one of all rows."""
        rows, values, start = self._arguments(params, seed)
        return self._compare(self._program(values, initial_state=start, seed=seed), rows)[0]

    def value_and_grad(self, params: Any, *, seed: int | None = None) -> tuple[float, Any]:
        """The loss, and its gradient in the form of `params`."""
        rows, values, start = self._arguments(params, seed)
        outputs, pullback = self._program.linearize(values, wrt=self.parameters, initial_state=start)
        loss, slope = self._compare(outputs, rows)
        if not all_finite(slope):
            raise InvalidValueError(
                f"{type(self).__name__}: an outcome of the target has probability 0 here, so the loss "
                "is infinite and has no gradient; start from other parameters, such as random ones, "
                "or use a circuit that can reach every outcome of the target"
            )
        if self._floor:
            gradient = _rescaled_if_huge(pullback(np.where(outputs > _TRAINING_FLOOR, slope, 0)))
        else:
            gradient = pullback(slope)
        if params is None or isinstance(params, Mapping):
            return loss, gradient
        return loss, next(iter(gradient.values()))

    def metric_tensor(self, params: Any, *, seed: int | None = None) -> Array:
        """The mean of the rows' metric tensors, which the natural gradient needs."""
        _, values, start = self._arguments(params, seed)
        metric: Array = self._program.metric_tensor(values, wrt=self.parameters, initial_state=start)
        return metric.mean(axis=0) if self._inputs else metric

    def fidelity(self, params: Any, other: Any, *, seed: int | None = None) -> float:
        """The mean over the rows of the fidelity between two sets of parameters, which QN-SPSA needs."""
        _, left, start = self._arguments(params, seed)
        _, right, _ = self._arguments(other, seed)
        return float(np.mean(self._program._fidelities(left, right, start)))


def _output(user: str, program: Any) -> tuple[str, Shape]:
    """Return the name and the shape of the program's output, which must be one real number or array."""
    if not isinstance(program, Program):
        raise InvalidTypeError(f"{user}: expected a Program from qx.compile, got {show(program)}")
    result = program._engine.results[0]
    if program._is_tuple or result.is_complex or result.with_error or result.name in ("samples", "counts"):
        found = "a tuple" if program._is_tuple or result.with_error else result.name
        raise InvalidValueError(f"{user}: the program's output must be one real number or array, not {found}")
    return result.name, result.shape


def _checked_inputs(user: str, program: Program, inputs: Any) -> dict[str, Array]:
    """Copy the inputs by name. A bare array is for the first parameter, provided that it fits no other."""
    shapes = program.parameters | {INITIAL_STATE: (program._engine.amplitudes,)}
    is_bare = not isinstance(inputs, Mapping)
    if is_bare:
        inputs = {next(iter(shapes)): inputs}
    arrays = {}
    for name, value in inputs.items():
        program._signature.check_names(f"{user}: inputs", [name], INITIAL_STATE)
        is_complex = name == INITIAL_STATE or program._signature.dtypes[name] is complex
        array = finite_array(f"{user}: the inputs for {name!r}", value, allow_complex=is_complex)
        if not array.ndim or not len(array) or array.shape[1:] != shapes[name]:
            hint = "; to feed another parameter, give {name: rows}" if is_bare else ""
            raise InvalidValueError(
                f"{user}: the inputs for {name!r} must be one or more rows of shape {shapes[name]}, "
                f"got shape {array.shape}{hint}"
            )
        fitting = [other for other, shape in program.parameters.items() if shape == shapes[name]]
        if is_bare and len(fitting) > 1:
            raise InvalidValueError(
                f"{user}: the rows fit each of the parameters {show(fitting)}; say which one takes them, as "
                "in {name: rows}"
            )
        arrays[name] = array.copy()
    if not arrays:
        raise InvalidValueError(f"{user}: inputs is empty; give the data as {{name: rows}}")
    counts = {len(array) for array in arrays.values()}
    if len(counts) != 1:
        raise InvalidValueError(f"{user}: the inputs must have one number of rows, got {sorted(counts)}")
    return arrays


def _distributions(role: str, array: Array) -> Array:
    sums = array.sum(axis=-1, keepdims=True)
    if array.min() < 0 or np.abs(sums - 1).max() > 1e-5:
        raise InvalidValueError(
            f"{role} must be probabilities that sum to 1, got a least entry of {array.min():g} and a sum of "
            f"{sums.flat[np.abs(sums - 1).argmax()]:g}"
        )
    return np.asarray(array / sums)


def _cross_entropy(targets: Array, chances: Array, floor: float = 0.0) -> tuple[float, Array]:
    """Return -Σ target·log(chance) and its derivative. An impossible outcome makes both infinite."""
    chances = np.where(targets > 0, np.maximum(chances, 0, dtype=float) + floor, 1)
    with np.errstate(divide="ignore", over="ignore"):
        return float(-np.sum(targets * np.log(chances))), -targets / chances


def _rescaled_if_huge(gradient: dict[str, Array]) -> dict[str, Array]:
    """Keep only the direction of a huge gradient. Adam would remember its size, and stall for long."""
    steepest = max((np.abs(part).max(initial=0) for part in gradient.values()), default=0)
    return {name: part / steepest for name, part in gradient.items()} if steepest > _STEEPEST else gradient


def _sum_to_one(program: Program) -> bool:
    """Whether the output's observables add up to the identity, as the projectors of a measurement do."""
    if not program._source.outputs:
        raise InvalidValueError(
            "CrossEntropy: a module's expval may be logits or probabilities; compile a circuit"
        )
    (output,), dims = program._source.outputs, program._source.circuit.dims
    rest = sum(output._observables, PauliSum()) - 1
    if not rest._matrices:
        return all(abs(weight) < 1e-9 for weight in rest._weights().values())
    terms = rest._as_matrices()
    wires = sorted({wire for term in terms for wire in term.wires})
    if math.prod(dims[wire] for wire in wires) > MAX_TERM_LEVELS:
        return False
    return bool(np.abs(sum(term.matrix("CrossEntropy", wires, dims) for term in terms)).max() < 1e-9)


def _takes_softmax(program: Program, name: str, softmax: object) -> bool:
    """Decide whether the outputs are logits, from the caller's `softmax` or else from their kind."""
    is_expval = name.startswith("expval")
    is_distribution = name == "probabilities" or (is_expval and _sum_to_one(program))
    if softmax is not None:
        if not (check_flag("CrossEntropy", "softmax", softmax) or is_distribution):
            raise InvalidValueError("CrossEntropy: softmax=False needs outputs that always sum to 1")
        return bool(softmax)
    if is_expval and is_distribution:
        raise InvalidValueError(
            "CrossEntropy: the observables add up to 1, so their means may be the classes' probabilities; "
            "pass softmax=False if they are, or softmax=True if they are logits"
        )
    return not is_distribution


def _check_one_row(user: str, probabilities: Array) -> None:
    if probabilities.ndim > 1:
        raise InvalidValueError(
            f"{user}: the program is bound to a batch of {len(probabilities)} rows; bind it to one value"
        )


def _check_diagonal(observable: PauliSum, dims: tuple[int, ...]) -> None:
    """Refuse an observable for `CVaR` that is not Hermitian, or that one outcome gives no single value."""
    advice = "rotate to its eigenbasis at the end of the circuit, and write it with Z"
    for flips, signs in hermitian_terms("CVaR", observable, beside_matrices=True):
        if flips:
            raise InvalidValueError(
                f"CVaR: the observable must be diagonal, but it has {word_text(flips, signs)}; {advice}"
            )
    # A term whose matrices are all diagonal needs no multiplying out, so it may have any number of wires.
    others = [
        term for term in observable._matrices if not all(_is_diagonal(m.matrix.array) for m in term.matrices)
    ]
    for wires, summand in hermitian_matrices("CVaR", others, dims):
        if not _is_diagonal(summand.matrix.array):
            raise InvalidValueError(
                f"CVaR: the observable must be diagonal, but its matrix on the wires {list(wires)} is not"
            )


def _is_diagonal(matrix: Array) -> bool:
    return bool(np.abs(matrix - np.diag(matrix.diagonal())).max() <= 1e-12 * np.abs(matrix).max())


def _outcome_values(program: Program, observable: PauliSum) -> Array:
    """The value of a diagonal observable at each outcome of the program's `probabilities`."""
    circuit = program._source.circuit
    if not isinstance(circuit, Circuit):
        raise InvalidValueError(
            "CVaR: an observable names a circuit's wires; compile a circuit, not a module"
        )
    (output,) = program._source.outputs
    if output._wires is None and circuit._recording.visible_bits:
        raise InvalidValueError(
            "CVaR: the probabilities are those of measured bits, and an observable acts on wires; list the "
            "wires, as in qx.probabilities([0, 1])"
        )
    wires = wires_of_output(output, circuit)
    observable = circuit._observable_on_own_wires("CVaR", observable)
    if missing := observable._wires & ~mask_of(wires):
        raise InvalidValueError(
            f"CVaR: the observable acts on the wires {list(wires_of(missing))}, which the program's "
            "probabilities leave out"
        )
    _check_diagonal(observable, circuit.dims)
    values = diagonal_on_wires(observable._terms_for("CVaR"), wires, circuit.dims)
    if observable._matrices and np.iscomplexobj(values):
        raise InvalidValueError("CVaR: the operator is not Hermitian: its diagonal is not real")
    return values.real


class MSE(_Loss):
    """The mean of (output - target)² over all rows and entries.

    `inputs` is `{name: rows}`, or bare rows for the program's first parameter if no other has their shape.
    The other parameters are trained. With `batch_size`, a seed picks that many rows at random.
    """

    def __init__(self, program: Program, inputs: Any, targets: Any, *, batch_size: int | None = None) -> None:
        _, row_shape = _output("MSE", program)
        super().__init__(program, _checked_inputs("MSE", program, inputs), batch_size)
        array = finite_array("MSE: targets", targets)
        shape = (self._rows, *row_shape)
        if np.squeeze(array).shape != tuple(size for size in shape if size != 1):
            raise InvalidValueError(f"MSE: targets must have the outputs' shape {shape}, got {array.shape}")
        self._targets = array.reshape(shape).copy()

    def _compare(self, outputs: Array, rows: Any) -> tuple[float, Array]:
        errors = outputs - self._targets[rows]
        return float(np.mean(errors**2)), 2 * errors / errors.size


class CrossEntropy(_Loss):
    """The mean of -log p(class) over the rows. The arguments are as for `MSE`.

    The output is `probabilities`, or a list of expectation values, which then go through a softmax. A target
    is a class from 0, or a row of probabilities. Observables that add up to 1 may be meant either way, and
    need `softmax` to be True or False.
    """

    def __init__(
        self,
        program: Program,
        inputs: Any,
        targets: Any,
        *,
        batch_size: int | None = None,
        softmax: bool | None = None,
    ) -> None:
        name, shape = _output("CrossEntropy", program)
        if len(shape) != 1 or shape[0] < 2:
            raise InvalidValueError(
                "CrossEntropy: the program's output must be probabilities, or a list of expectation values "
                f"with one for each class, not {name} of shape {shape}"
            )
        super().__init__(program, _checked_inputs("CrossEntropy", program, inputs), batch_size)
        array = finite_array("CrossEntropy: targets", targets)
        (classes,) = shape
        self._takes_softmax = _takes_softmax(program, name, softmax)
        self._can_be_infinite = not self._takes_softmax
        if array.shape == (self._rows, classes):
            self._targets = _distributions("CrossEntropy: each row of targets", array)
        elif array.shape in ((self._rows,), (self._rows, 1)):
            self._targets = array.reshape(-1, 1) == np.arange(classes)
            has_class = self._targets.any(axis=1)
            if not has_class.all():
                row = has_class.argmin()
                raise InvalidValueError(
                    f"CrossEntropy: a class is an integer from 0 to {classes - 1}, got {array.flat[row]:g} "
                    f"in row {row}"
                )
        else:
            raise InvalidValueError(
                f"CrossEntropy: targets must have shape ({self._rows},) or {(self._rows, classes)}, got "
                f"{array.shape}"
            )

    def _compare(self, outputs: Array, rows: Any) -> tuple[float, Array]:
        targets = self._targets[rows] / len(outputs)
        if not self._takes_softmax:
            return _cross_entropy(targets, outputs, self._floor)
        logarithms = outputs - np.logaddexp.reduce(outputs, axis=1, keepdims=True)
        return float(-np.sum(targets * logarithms)), np.exp(logarithms) / len(outputs) - targets


class KL(_Loss):
    """Σ target·log(target/p), for a program whose output is the probabilities p."""

    _can_be_infinite = True

    def __init__(self, program: Program, target: Any) -> None:
        name, shape = _output("KL", program)
        if name != "probabilities":
            raise InvalidValueError(f"KL: the program's output must be probabilities, not {name}")
        super().__init__(program, {}, None)
        array = finite_array("KL: the target", target)
        if array.shape != shape:
            raise InvalidValueError(f"KL: the target must have the output's shape {shape}, got {array.shape}")
        self._targets = _distributions("KL: the target", array)
        self._entropy, _ = _cross_entropy(self._targets, self._targets)

    def _compare(self, outputs: Array, rows: Any) -> tuple[float, Array]:
        _check_one_row("KL", outputs)
        cross_entropy, slope = _cross_entropy(self._targets, outputs, self._floor)
        return cross_entropy - self._entropy, slope


class CVaR(_Loss):
    """The mean of the lowest `alpha` of the distribution of a diagonal observable, with 0 < alpha ≤ 1.

    The program's output is the `probabilities` of some wires, among which are all of the observable's.
    """

    def __init__(self, program: Program, observable: PauliSum, alpha: float) -> None:
        name, _ = _output("CVaR", program)
        if name != "probabilities":
            raise InvalidValueError(f"CVaR: the program's output must be probabilities, not {name}")
        super().__init__(program, {}, None)
        self._alpha = check_real("CVaR", "alpha", alpha)
        if not 0 < self._alpha <= 1:
            raise InvalidValueError(f"CVaR: alpha must be above 0 and at most 1, got {self._alpha}")
        self._observable = as_observable("CVaR", observable)
        self._values = _outcome_values(program, self._observable)
        self._ascending = np.argsort(self._values, kind="stable")

    def _identity(self) -> dict[str, Any]:
        return self._program._identity() | {"observable": self._observable, "alpha": self._alpha}

    def _compare(self, outputs: Array, rows: Any) -> tuple[float, Array]:
        """With q the alpha-quantile, the loss is q - mean(max(q - value, 0)) / alpha.

        That expression is at its maximum over q, so the motion of q adds nothing to the gradient.
        """
        _check_one_row("CVaR", outputs)
        chances_so_far = np.cumsum(outputs[self._ascending])
        # Rounding can leave the whole sum short of an alpha of 1.
        position = np.argmax(chances_so_far >= self._alpha * chances_so_far[-1])
        quantile = self._values[self._ascending[position]]
        slope = np.minimum(self._values - quantile, 0) / self._alpha
        return float(quantile + slope @ outputs), slope

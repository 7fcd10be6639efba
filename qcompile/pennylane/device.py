"""PennyLane's device interface, over a cache of compiled programs."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from operator import itemgetter
from typing import Any

import numpy as np
import pennylane as qml
from pennylane.devices import Device, ExecutionConfig
from pennylane.devices.modifiers import simulator_tracking, single_tape_support

from qcompile._support.validation import check_seed
from qcompile.methods.options import DEFAULT_CUTOFF
from qcompile.pennylane.errors import UnsupportedError
from qcompile.pennylane.exponentials import hidden_parameters
from qcompile.pennylane.frameworks import FRAMEWORKS, is_traced
from qcompile.pennylane.gates import has_only_angles
from qcompile.pennylane.higher_derivatives import nesting_depth
from qcompile.pennylane.parameter_shift import corrected_parameter_shift
from qcompile.pennylane.preprocessing import is_raw, preprocess
from qcompile.pennylane.sampling import SHADOWS, TapeSampler
from qcompile.pennylane.structure import SplitTape, TapeStructure
from qcompile.pennylane.tape_program import TapeProgram
from qcompile.pennylane.trained_arrays import holds_wide_traced_matrix
from qcompile.programs.options import check_options

_PREPROCESS = qml.transform(preprocess)
_MCM_METHODS = (None, "device", "deferred", "one-shot", "tree-traversal")
"""They all have the same results, so the compiler chooses how to run the measurements."""


@lru_cache(maxsize=64)
def _compile(structure: TapeStructure, options: tuple[tuple[str, Any], ...]) -> TapeProgram:
    """All devices share this cache, since scripts often make a new device for each call."""
    return TapeProgram(structure, dict(options))


@simulator_tracking
@single_tape_support
class QubitDevice(Device):  # type: ignore[misc]
    """`qml.device("qcompile.qubit")`. It compiles a circuit once, and later calls only change its numbers.

    `seed` is for shots: "global" draws one from NumPy's global generator, and a JAX key is taken too.
    `dtype`, `device`, `fusion`, `threads`, `tier`, `method`, `max_bond` and `cutoff` are
    those of `qcompile.compile`.
    """

    name = "qcompile.qubit"

    def __init__(
        self,
        wires: Any = None,
        shots: Any = None,
        *,
        seed: Any = "global",
        dtype: Any = "complex128",
        device: str = "cpu",
        fusion: bool = True,
        threads: int | None = None,
        tier: str | None = None,
        method: str | None = None,
        max_bond: int | None = None,
        cutoff: float = DEFAULT_CUTOFF,
    ) -> None:
        super().__init__(wires=wires, shots=shots)
        options: dict[str, Any] = {"device": device, "fusion": fusion, "threads": threads, "tier": tier}
        options |= {"method": method, "max_bond": max_bond, "cutoff": cutoff}
        precision = check_options(dtype=dtype, **options).dtype.name
        self._options = (("dtype", precision), *options.items())
        self._method = method
        if isinstance(seed, str) and seed == "global":
            seed = np.random.randint(1 << 31)  # noqa: NPY002 - PennyLane's scripts seed through it
        elif qml.math.get_interface(seed) == "jax":
            import jax

            is_key = jax.dtypes.issubdtype(seed.dtype, jax.dtypes.prng_key)
            seed = np.ravel(jax.random.key_data(seed) if is_key else seed)
        self._random = check_seed("qcompile.qubit", seed)

    def supports_derivatives(self, execution_config: Any = None, circuit: Any = None) -> bool:
        if execution_config is None:
            return True
        if circuit is not None and circuit.shots:
            return False
        return execution_config.gradient_method in ("best", "backprop", "adjoint", "device")

    supports_vjp = supports_jvp = supports_derivatives

    def setup_execution_config(self, config: Any = None, circuit: Any = None) -> Any:
        config = config or ExecutionConfig()
        if config.mcm_config.mcm_method not in _MCM_METHODS:
            raise UnsupportedError(
                f"mcm_method {config.mcm_config.mcm_method!r} is not supported on {self.name}"
            )
        if not config.gradient_method:
            return config
        if not self.supports_derivatives(config, circuit):
            return config if circuit is None else _corrected_config(circuit, config)
        # With "backprop" the framework differentiates the program, to any order. PennyLane's "adjoint" would
        # take higher derivatives as zero, and a higher `derivative_order` would only turn its cache on.
        method = "adjoint" if circuit is not None and _needs_callback(circuit, config) else "backprop"
        return replace(config, gradient_method=method, use_device_gradient=True, derivative_order=1)

    def preprocess_transforms(self, execution_config: Any = None) -> Any:
        pipeline = qml.CompilePipeline()
        pipeline.add_transform(_PREPROCESS, self.wires, execution_config or ExecutionConfig(), self._method)
        return pipeline

    def execute(self, circuits: Any, execution_config: Any = None) -> Any:
        config = execution_config or ExecutionConfig()
        is_backprop = config.gradient_method == "backprop"
        framework = config.interface.value.removesuffix("-jit") if is_backprop else "numpy"
        mode = config.mcm_config.postselect_mode
        results = []
        for tape in circuits:
            tapes: Sequence[Any] = [tape]
            join: Callable[[Sequence[Any]], Any] = itemgetter(0)
            if is_raw(tape, self._method):
                tapes, join = preprocess(tape, None, config, self._method)
            results.append(join([self._execute(each, framework, mode) for each in tapes]))
        return tuple(results)

    def compute_derivatives(self, circuits: Any, execution_config: Any = None) -> Any:
        return tuple(self._jacobian(tape) for tape in circuits)

    def execute_and_compute_derivatives(self, circuits: Any, execution_config: Any = None) -> Any:
        return tuple(map(self._execute, circuits)), tuple(map(self._jacobian, circuits))

    def compute_jvp(self, circuits: Any, tangents: Any, execution_config: Any = None) -> Any:
        return tuple(map(self._jvp, circuits, tangents))

    def execute_and_compute_jvp(self, circuits: Any, tangents: Any, execution_config: Any = None) -> Any:
        return tuple(map(self._execute, circuits)), tuple(map(self._jvp, circuits, tangents))

    def compute_vjp(self, circuits: Any, cotangents: Any, execution_config: Any = None) -> Any:
        return tuple(map(self._vjp, circuits, cotangents))

    def execute_and_compute_vjp(self, circuits: Any, cotangents: Any, execution_config: Any = None) -> Any:
        return tuple(map(self._execute, circuits)), tuple(map(self._vjp, circuits, cotangents))

    def _program(self, split: SplitTape) -> TapeProgram:
        return _compile(split.structure, self._options)

    def _run(self, split: SplitTape, random: np.random.Generator | None = None) -> tuple[Any, ...]:
        return self._program(split).run(split, random)

    def _execute(self, tape: Any, default_framework: str = "numpy", postselect_mode: Any = None) -> Any:
        """The results belong to the framework of the tape's values, or if it has none, to the default."""
        if not tape.measurements:
            return ()
        if _needs_a_tape_for_each_row(tape):
            tapes, join = qml.transforms.broadcast_expand(tape)
            return join(tuple(self._execute(each, default_framework, postselect_mode) for each in tapes))
        if not tape.shots:
            split = SplitTape.of(tape)
            framework = split.framework()
            if framework == "numpy" and default_framework in FRAMEWORKS:
                framework = default_framework
            if framework == "numpy":
                return _tuple_or_item(self._run(split))
            return _tuple_or_item(self._program(split).run_in(framework, split))
        by_measurement = TapeSampler(tape, self._run, self._random, postselect_mode, self._method).results()
        by_shots = tuple(map(_tuple_or_item, zip(*by_measurement, strict=True)))
        return by_shots if tape.shots.has_partitioned_shots else by_shots[0]

    def _derivatives(self, tape: Any) -> list[list[Any]]:
        """For each measurement, its derivative by each trainable parameter."""
        if not tape.trainable_params:
            return [[] for _ in tape.measurements]
        split = SplitTape.of(tape)
        return self._program(split).jacobians(split, tape.trainable_params)

    def _jacobian(self, tape: Any) -> Any:
        return _tuple_or_item([_tuple_or_item(each) for each in self._derivatives(tape)])

    def _jvp(self, tape: Any, tangents: Any) -> Any:
        if not tape.trainable_params:
            return _tuple_or_item([np.zeros_like(each) for each in self._run(SplitTape.of(tape))])
        products = [np.tensordot(np.ravel(tangents), np.array(each), 1) for each in self._derivatives(tape)]
        return _tuple_or_item(products)

    def _vjp(self, tape: Any, cotangents: Any) -> Any:
        if not tape.trainable_params:
            return ()
        split = SplitTape.of(tape)
        rows = () if tape.batch_size is None else (tape.batch_size,)
        shapes = [(*rows, *measurement.shape()) for measurement in tape.measurements]
        if len(shapes) == 1:
            cotangents = [cotangents]
        pairs = list(zip(map(np.asarray, cotangents), shapes, strict=True))
        # JAX asks for several products at once, by giving the cotangents one more leading axis.
        leading = max(array.shape[: array.ndim - len(shape)] for array, shape in pairs)
        arrays = [np.broadcast_to(array, leading + shape) for array, shape in pairs]
        products = [
            self._program(split).vjp(split, [array[index] for array in arrays], tape.trainable_params)
            for index in np.ndindex(leading)
        ]
        return tuple(np.array(products).T) if leading else tuple(products[0])


def _corrected_config(tape: Any, config: Any) -> Any:
    """Correct the choices by which PennyLane would lose a derivative of this tape."""
    hidden = _traced_hidden_parameters(tape)
    if hidden:  # PennyLane chose the interface without seeing these
        is_jitted = config.interface.value == "jax-jit" or any(map(qml.math.is_abstract, hidden))
        config = replace(config, interface="jax-jit" if is_jitted else qml.math.get_interface(*hidden))
    depth = _nesting_depth(tape)
    if depth > 2 and config.interface.value == "autograd":
        raise UnsupportedError("under Autograd, PennyLane's parameter shift gives no third derivative")
    if depth > config.derivative_order:
        config = replace(config, derivative_order=depth)
    if config.gradient_method is qml.gradients.param_shift:
        method = corrected_parameter_shift(
            first_order=config.derivative_order == 1, is_torch=config.interface.value == "torch"
        )
        config = replace(config, gradient_method=method)
    return config


def _nesting_depth(tape: Any) -> int:
    return nesting_depth([*tape.get_parameters(trainable_only=False), *_traced_hidden_parameters(tape)])


def _traced_hidden_parameters(tape: Any) -> list[Any]:
    composite = [each for each in tape.operations if not has_only_angles(each)]
    return [value for each in composite for value in hidden_parameters(each) if is_traced(value)]


def _needs_callback(tape: Any, config: Any) -> bool:
    """Whether `jax.jit` traces a matrix that is too wide to be a parameter, but can be a constant.

    PennyLane's "adjoint" hands the device the values in a callback, and takes only first derivatives.
    """
    if config.interface.value != "jax-jit":
        return False
    wide = list(filter(holds_wide_traced_matrix, [*tape.operations, *tape.observables]))
    arrays = [value for operator in wide for value in operator.data if qml.math.ndim(value)]
    return bool(wide) and nesting_depth(arrays) == 0 and _nesting_depth(tape) <= 1


def _needs_a_tape_for_each_row(tape: Any) -> bool:
    """A constant matrix is part of a program, and some shots are already the rows of a batch."""
    is_sampled_batch = tape.shots and tape.batch_size is not None
    if is_sampled_batch and any(isinstance(each, (*SHADOWS, qml.ops.MidMeasure)) for each in tape.circuit):
        return True
    return any(
        each.batch_size is not None and not any(map(is_traced, each.data))
        for each in tape.operations
        if not has_only_angles(each) and not isinstance(each, qml.StatePrep)
    )


def _tuple_or_item(items: Sequence[Any]) -> Any:
    """PennyLane expects a single item without a tuple around it."""
    return items[0] if len(items) == 1 else tuple(items)

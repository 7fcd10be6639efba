"""PennyLane's device interface, over a cache of compiled programs."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import pennylane as qml
from pennylane.devices import Device, ExecutionConfig
from pennylane.devices.modifiers import simulator_tracking, single_tape_support

from qcompile._support.validation import check_seed
from qcompile.methods.options import check_options
from qcompile.pennylane.compiled import Compiled
from qcompile.pennylane.errors import UnsupportedError
from qcompile.pennylane.exponentials import hidden_parameters
from qcompile.pennylane.gates import has_angles
from qcompile.pennylane.higher_derivatives import nesting_depth
from qcompile.pennylane.outline import Job, Outline, exact_job
from qcompile.pennylane.parameter_shift import parameter_shift
from qcompile.pennylane.preprocessing import has_broadcast_matrix, has_complex_output, prepare
from qcompile.pennylane.sampling import Sampler
from qcompile.pennylane.trained import is_traced

_KEPT_PROGRAMS = 64
_prepare = qml.transform(prepare)


@lru_cache(_KEPT_PROGRAMS)
def _compile(outline: Outline, slots: int, options: tuple[tuple[str, Any], ...]) -> Compiled:
    """Devices share the programs, since scripts often make a device for each call."""
    return Compiled(outline, slots, dict(options))


@simulator_tracking
@single_tape_support
class QubitDevice(Device):  # type: ignore[misc]
    """`qml.device("qcompile.qubit")`. It compiles once for each circuit structure, and then only rebinds.

    `seed` is for shots: "global" draws one from NumPy's global generator. `dtype`, `device`, `fusion` and
    `threads` are those of `qcompile.compile`.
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
    ) -> None:
        super().__init__(wires=wires, shots=shots)
        precision = check_options(dtype, device, fusion, threads, (), None, None).dtype.name
        self._options = ("dtype", precision), ("device", device), ("fusion", fusion), ("threads", threads)
        if isinstance(seed, str) and seed == "global":
            seed = np.random.randint(1 << 31)  # noqa: NPY002 - PennyLane's scripts seed through it
        self._random = check_seed("qcompile.qubit", seed)

    def supports_derivatives(self, execution_config: Any = None, circuit: Any = None) -> bool:
        if execution_config is None:
            return True
        method = execution_config.gradient_method
        if method == "best" and (execution_config.derivative_order > 1 or _nesting_depth(circuit) > 1):
            return False
        return method in ("adjoint", "best", "device") and not (circuit is not None and circuit.shots)

    supports_vjp = supports_jvp = supports_derivatives

    def setup_execution_config(self, config: Any = None, circuit: Any = None) -> Any:
        config = config or ExecutionConfig()
        if config.mcm_config.mcm_method not in (None, "deferred", "device"):
            raise UnsupportedError(
                f"mcm_method {config.mcm_config.mcm_method!r} is not supported on {self.name}, which defers "
                "measurements"
            )
        if circuit is not None and config.gradient_method:
            config = _corrected_config(circuit, config)
        if not (config.gradient_method and self.supports_derivatives(config, circuit)):
            return config
        is_eager = config.interface.value in ("autograd", "torch", "jax")
        if is_eager and circuit is not None and has_complex_output(circuit):
            # PennyLane's own product with a complex Jacobian is complex, which is the wrong type.
            config = replace(config, use_device_jacobian_product=True)
        with_value = config.grad_on_execution
        if with_value is None:
            with_value = circuit is None or _wants_gradient(circuit)
        return replace(
            config, gradient_method="adjoint", use_device_gradient=True, grad_on_execution=with_value
        )

    def preprocess_transforms(self, execution_config: Any = None) -> Any:
        pipeline = qml.CompilePipeline()
        pipeline.add_transform(_prepare, self.wires, execution_config or ExecutionConfig())
        return pipeline

    def execute(self, circuits: Any, execution_config: Any = None) -> Any:
        return tuple(map(self._execute, circuits))

    def compute_derivatives(self, circuits: Any, execution_config: Any = None) -> Any:
        return tuple(_nested(self._jacobians(tape)) for tape in circuits)

    def execute_and_compute_derivatives(self, circuits: Any, execution_config: Any = None) -> Any:
        pairs = list(map(self._value_and_jacobian, circuits))
        return tuple(value for value, _ in pairs), tuple(jacobian for _, jacobian in pairs)

    def compute_jvp(self, circuits: Any, tangents: Any, execution_config: Any = None) -> Any:
        return tuple(map(self._jvp, circuits, tangents))

    def execute_and_compute_jvp(self, circuits: Any, tangents: Any, execution_config: Any = None) -> Any:
        return tuple(map(self._execute, circuits)), tuple(map(self._jvp, circuits, tangents))

    def compute_vjp(self, circuits: Any, cotangents: Any, execution_config: Any = None) -> Any:
        return tuple(map(self._vjp, circuits, cotangents))

    def execute_and_compute_vjp(self, circuits: Any, cotangents: Any, execution_config: Any = None) -> Any:
        return tuple(map(self._execute, circuits)), tuple(map(self._vjp, circuits, cotangents))

    def _compiled(self, job: Job) -> Compiled:
        return _compile(job.outline, len(job.shared), self._options)

    def _run(self, job: Job, random: np.random.Generator | None = None) -> tuple[Any, ...]:
        return self._compiled(job).run(job, random)

    def _execute(self, tape: Any) -> Any:
        if not tape.measurements:
            return ()
        if has_broadcast_matrix(tape):  # jax.vmap adds its rows after the preprocessing
            tapes, join = qml.transforms.broadcast_expand(tape)
            return join(tuple(map(self._execute, tapes)))
        if not tape.shots:
            return _bare(self._run(exact_job(tape)))
        results = Sampler(tape, self._run, self._random).results()
        by_shots = tuple(map(_bare, zip(*results, strict=True)))
        return by_shots if tape.shots.has_partitioned_shots else by_shots[0]

    def _jacobians(self, tape: Any) -> list[list[Any]]:
        if not tape.trainable_params:
            return [[] for _ in tape.measurements]
        job = exact_job(tape)
        return self._compiled(job).jacobians(job, tape.trainable_params)

    def _value_and_jacobian(self, tape: Any) -> tuple[Any, Any]:
        job, trained = exact_job(tape), tape.trainable_params
        compiled = self._compiled(job)
        is_single = job.by_row is None and (job.preparation is None or job.preparation.batch_size is None)
        if compiled.is_scalar and is_single and trained:
            value, gradient = compiled.value_and_grad(job, trained)
            return value, _bare(gradient)
        return _bare(compiled.run(job)), _nested(self._jacobians(tape))

    def _jvp(self, tape: Any, tangents: Any) -> Any:
        if not tape.trainable_params:
            return _bare([np.zeros_like(each) for each in self._run(exact_job(tape))])
        return _bare([np.tensordot(np.ravel(tangents), np.array(each), 1) for each in self._jacobians(tape)])

    def _vjp(self, tape: Any, cotangents: Any) -> Any:
        if not tape.trainable_params:
            return ()
        job, rows = exact_job(tape), () if tape.batch_size is None else (tape.batch_size,)
        shapes = [(*rows, *each.shape()) for each in tape.measurements]
        listed = [np.asarray(each) for each in (cotangents if len(shapes) > 1 else [cotangents])]
        # JAX asks for several products at once, along one more axis.
        extra = max(
            (each.shape[: each.ndim - len(shape)] for each, shape in zip(listed, shapes, strict=True))
        )
        listed = [np.broadcast_to(each, extra + shape) for each, shape in zip(listed, shapes, strict=True)]
        products = [
            self._compiled(job).vjp(job, [each[index] for each in listed], tape.trainable_params)
            for index in np.ndindex(extra)
        ]
        return tuple(np.array(products).T) if extra else tuple(products[0])


def _corrected_config(tape: Any, config: Any) -> Any:
    """Correct the choices by which PennyLane would lose a derivative of this tape."""
    if hidden := _hidden_and_traced(tape):  # the interface was chosen without them
        is_jitted = config.interface.value == "jax-jit" or any(map(qml.math.is_abstract, hidden))
        config = replace(config, interface="jax-jit" if is_jitted else qml.math.get_interface(*hidden))
    if (depth := _nesting_depth(tape)) > 2 and config.interface.value == "autograd":
        raise UnsupportedError("under Autograd, PennyLane's parameter shift gives no third derivative")
    if depth > config.derivative_order:
        config = replace(config, derivative_order=depth)
    if config.gradient_method is qml.gradients.param_shift:
        corrected = parameter_shift(config.derivative_order == 1, config.interface.value == "torch")
        config = replace(config, gradient_method=corrected)
    return config


def _nesting_depth(tape: Any) -> int:
    if tape is None:
        return 0
    return nesting_depth([*tape.get_parameters(trainable_only=False), *_hidden_and_traced(tape)])


def _hidden_and_traced(tape: Any) -> list[Any]:
    composed = [each for each in tape.operations if not has_angles(each)]
    return [value for each in composed for value in hidden_parameters(each) if is_traced(value)]


def _wants_gradient(tape: Any) -> bool:
    """One pass gives an expectation value with its gradient. A Jacobian waits until it is asked for."""
    return [type(each) for each in tape.measurements] == [qml.measurements.ExpectationMP] and any(
        is_traced(value) for operation in tape.operations for value in operation.data
    )


def _bare(items: Sequence[Any]) -> Any:
    """PennyLane leaves out a tuple of one."""
    return items[0] if len(items) == 1 else tuple(items)


def _nested(jacobians: Sequence[Sequence[Any]]) -> Any:
    return _bare([_bare(each) for each in jacobians])

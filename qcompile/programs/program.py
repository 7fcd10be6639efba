"""The programs that `compile` returns."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from qcompile._support.arrays import Array, OnDevice, finite_array, number_array
from qcompile._support.errors import InvalidValueError
from qcompile._support.states import (
    check_state_shape,
    density_matrices,
    norm_tolerance,
    normalized,
    unit_vectors,
)
from qcompile._support.validation import INITIAL_STATE, check_flag, check_seed
from qcompile.frontend.circuits.circuit import Circuit
from qcompile.frontend.drawing.figures import plot_sketch
from qcompile.frontend.drawing.text import as_html, as_text
from qcompile.ir.module import Module
from qcompile.ir.printer import to_text
from qcompile.ir.request import Start
from qcompile.ir.transform import has_postselection
from qcompile.methods.arguments import Arguments
from qcompile.methods.method import Random
from qcompile.programs import inspection
from qcompile.programs.derivatives import (
    finite_derivatives,
    hessians,
    jacobian,
    metric_tensors,
    require_jacobians,
    shifted_jacobian,
)
from qcompile.programs.device_data import DeviceData
from qcompile.programs.engine import Engine
from qcompile.programs.explanation import explain
from qcompile.programs.kernel_matrices import fidelities, kernel_gradients, kernel_matrix
from qcompile.programs.results.exact import Result
from qcompile.programs.results.shots import Samples
from qcompile.programs.signature import Signature
from qcompile.programs.source import Source
from qcompile.programs.stats import Stats

if TYPE_CHECKING:
    from qcompile.programs.collective.sizing import Estimate

Names = Iterable[str] | None

_HIGHEST_ORDER = 8
"""Each order doubles the memory, and may double the code of a kernel."""


class Program:
    """A compiled circuit, made by `compile`. It can be pickled, and called from several threads at once.

    `values` is `{name: array}`, or a bare array if there is one parameter. A value, an initial state or an
    initial density with one more leading axis is a batch, and results gain that axis. A gradient has the form
    of `values`; `wrt` limits it to some names, among which may be "initial_state". With `on_device`, the
    arrays that a call gives stay on the GPU.
    """

    def __init__(self, engine: Engine, source: Source, bound: dict[str, Array]) -> None:
        self._engine, self._source, self._is_tuple = engine, source, source.is_tuple
        self._signature = Signature(engine.module.parameters, bound, source.dtypes)
        self._data = DeviceData(engine.options)
        self._gives_floats = True
        """Whether a scalar result is a float. torch and JAX want an array, which can stay on a GPU."""

    def __repr__(self) -> str:
        names = ", ".join(result.name for result in self._engine.results)
        wires = len(self._engine.module.dims) - self._engine.module.bits.bit_count()
        return f"<Program: {names} of {self._source.gates} gates on {wires} wires>"

    def _repr_html_(self) -> str:
        """This compiles nothing, so showing a program is always quick."""
        options = self._engine.options
        listed = "".join(f"\n  {name}: {shape}" for name, shape in list(self.parameters.items())[:20])
        if len(self.parameters) > 20:
            listed += "\n  ..."
        return as_html(f"{self!r}\n{options.dtype} on {options.device}; parameters:{listed or ' none'}")

    @property
    def parameters(self) -> dict[str, tuple[int, ...]]:
        """Names and shapes, in declaration order."""
        return dict(self._signature.shapes)

    def bind(self, values: Any) -> Program:
        """A program with some parameters fixed, which shares this one's compiled code."""
        given = self._signature.checked("bind: values", self._data.adopted("values", values), partial=True)
        bound = {**self._signature.bound, **{name: np.array(array) for name, array in given.items()}}
        return type(self)(self._engine, self._source, bound)

    def flatten(self, values: Any) -> Array:
        """The values as one vector, in declaration order."""
        return np.asarray(self._signature.flatten(self._data.adopted("values", values)))

    def unflatten(self, x: Any) -> dict[str, Array]:
        """The values by name, from a vector in `flatten` order."""
        return self._signature.unflatten(x)

    def __call__(
        self,
        values: Any = None,
        *,
        initial_state: Any = None,
        initial_density: Any = None,
        seed: Any = None,
        on_device: bool = False,
    ) -> Any:
        """Run the program, and give the output's result; for a tuple of outputs, a tuple."""
        engine, arguments = self._prepare(values, initial_state, initial_density, (), on_device)
        return self._results(engine.forward(arguments, self._random(seed)), arguments, on_device)

    def value_and_grad(
        self,
        values: Any = None,
        *,
        wrt: Names = None,
        initial_state: Any = None,
        initial_density: Any = None,
        on_device: bool = False,
    ) -> tuple[Any, Any]:
        """The value of a scalar output and its gradient; for a batch, the gradient of the rows' sum."""
        self._require_scalar("value_and_grad", "vjp or jacobian")
        names = self._names(wrt)
        engine, arguments = self._prepare(values, initial_state, initial_density, names, on_device)
        rows, gradient = engine.value_and_grad(arguments, names)
        value = self._data.placed(rows, on_device) if arguments.batched else float(rows[0])
        return value, self._user_form(values, gradient, on_device)

    def vjp(
        self,
        values: Any,
        cotangent: Any,
        *,
        wrt: Names = None,
        initial_state: Any = None,
        initial_density: Any = None,
        on_device: bool = False,
    ) -> Any:
        """The gradient of Re Σ conj(cotangent)·output. In a tuple of cotangents, None stands for zero."""
        names = self._names(wrt)
        engine, arguments = self._prepare(values, initial_state, initial_density, names, on_device)
        _, gradient = engine.backward(arguments, self._cotangents("vjp", cotangent, arguments), names)
        return self._user_form(values, gradient, on_device)

    def jvp(
        self,
        values: Any,
        tangent: Any,
        *,
        initial_state: Any = None,
        initial_density: Any = None,
        on_device: bool = False,
    ) -> tuple[Any, Any]:
        """The result, and its derivative along a tangent, which is like `values` but may leave names out."""
        self._require_exact("jvp", self._engine.results)
        engine, arguments = self._prepare(values, initial_state, initial_density, (), on_device)
        along = self._with_tangents("jvp", arguments, [tangent])
        with finite_derivatives(engine, along):
            derivatives = engine.forward(along)
        results = self._results(engine.forward(arguments), arguments, on_device)
        return results, self._results(derivatives, along, on_device)

    def hvp(
        self,
        values: Any,
        tangent: Any,
        *,
        wrt: Names = None,
        initial_state: Any = None,
        initial_density: Any = None,
        on_device: bool = False,
    ) -> Any:
        """The Hessian of a scalar output times a tangent; for a batch, that of the rows' sum."""
        self._require_scalar("hvp", "qcompile.torch or qcompile.jax")
        names = self._names(wrt)
        engine, arguments = self._prepare(values, initial_state, initial_density, names, on_device)
        arguments = self._with_tangents("hvp", arguments, [tangent])
        if arguments.is_batch and not arguments.batched:  # each of several tangents gets its own product
            arguments = arguments.repeated(names, arguments.rows)
        with finite_derivatives(engine, arguments):
            return self._user_form(values, engine.backward(arguments, [np.ones(1)], names)[1], on_device)

    def hessian(
        self,
        values: Any = None,
        *,
        wrt: Names = None,
        initial_state: Any = None,
        initial_density: Any = None,
        on_device: bool = False,
    ) -> Any:
        """The second derivatives of a scalar output in `flatten` order; a batch gives one for each row."""
        self._require_scalar("hessian", "qcompile.torch or qcompile.jax")
        wanted = self._names(wrt, initial_state=False)
        names = [name for name in self._signature.shapes if name in wanted]
        engine, arguments = self._prepare(values, initial_state, initial_density)
        with engine.naming_rows(arguments):
            matrices = hessians(engine, arguments, names)
        return self._data.placed(matrices if arguments.batched else matrices[0], on_device)

    def _derivative(
        self,
        values: Any,
        tangents: Sequence[Any],
        *,
        initial_state: Any = None,
        initial_density: Any = None,
        on_device: bool = False,
    ) -> Any:
        """The mixed derivative of the output along each of the tangents, for torch, JAX and PennyLane."""
        self._require_exact("a derivative", self._engine.results)
        engine, arguments = self._prepare(values, initial_state, initial_density, (), on_device)
        arguments = self._with_tangents("a derivative", arguments, tangents)
        with finite_derivatives(engine, arguments):
            return self._results(engine.forward(arguments), arguments, on_device)

    def _derivative_vjp(
        self,
        values: Any,
        tangents: Sequence[Any],
        cotangent: Any,
        *,
        wrt: Names = None,
        initial_state: Any = None,
        initial_density: Any = None,
        on_device: bool = False,
    ) -> dict[str, Array]:
        """What `vjp` gives, for `_derivative` in place of the output."""
        user, names = "a derivative", self._names(wrt)
        self._require_exact(user, self._engine.results)
        engine, arguments = self._prepare(values, initial_state, initial_density, names, on_device)
        arguments = self._with_tangents(user, arguments, tangents)
        with finite_derivatives(engine, arguments):
            _, gradient = engine.backward(arguments, self._cotangents(user, cotangent, arguments), names)
        return dict(self._user_form(None, gradient, on_device))

    def linearize(
        self,
        values: Any = None,
        *,
        wrt: Names = None,
        initial_state: Any = None,
        initial_density: Any = None,
        seed: Any = None,
        on_device: bool = False,
    ) -> tuple[Any, Callable[[Any], Any]]:
        """The result, and a function from a cotangent to what `vjp` gives, without running forward again."""
        if not any(result.exact for result in self._engine.results):
            self._require_exact("linearize", self._engine.results)
        names = self._names(wrt)
        engine, arguments = self._prepare(values, initial_state, initial_density, names, on_device)
        rows, pull = engine.linearize(arguments, names, self._random(seed))

        def pullback(cotangent: Any) -> Any:
            return self._user_form(
                values, pull(self._cotangents("pullback", cotangent, arguments)), on_device
            )

        return self._results(rows, arguments, on_device), pullback

    def jacobian(
        self,
        values: Any = None,
        *,
        wrt: Names = None,
        initial_state: Any = None,
        initial_density: Any = None,
        on_device: bool = False,
    ) -> Any:
        """Derivatives with the output's shape and then the parameter's; a batch gives one for each row."""
        self._require_exact("jacobian", self._engine.results)
        names = self._names(wrt)
        if INITIAL_STATE in names and any(result.is_complex for result in self._engine.results):
            raise InvalidValueError(
                "jacobian: a complex output has none by the complex initial state; use vjp"
            )
        engine, arguments = self._prepare(values, initial_state, initial_density, names)
        of_row = partial(jacobian, engine, names=names)
        return self._data.placed(self._jacobians(engine, values, arguments, names, of_row), on_device)

    def parameter_shift(
        self,
        values: Any = None,
        *,
        wrt: Names = None,
        initial_state: Any = None,
        initial_density: Any = None,
        seed: Any = None,
        on_device: bool = False,
    ) -> Any:
        """A scalar's gradient or an array's Jacobian from forward runs alone, also for expval with shots."""
        names, random = self._names(wrt, initial_state=False), self._random(seed)
        self._require_exact(
            "parameter_shift", [result for result in self._engine.results if isinstance(result, Samples)]
        )
        engine, arguments = self._prepare(values, initial_state, initial_density)
        if has_postselection(engine.module):
            raise InvalidValueError(
                "parameter_shift: a postselected result is a ratio, which has no shift rule"
            )
        is_scalar = not (self._is_tuple or engine.results[0].shape)
        summed = [name for name in names if is_scalar and name not in arguments.batched]
        of_row = partial(shifted_jacobian, engine, names=names, random=random)
        return self._data.placed(self._jacobians(engine, values, arguments, names, of_row, summed), on_device)

    def metric_tensor(
        self, values: Any = None, *, wrt: Names = None, initial_state: Any = None, on_device: bool = False
    ) -> Any:
        """The Fubini-Study metric of the state (a quarter of its Fisher information) in `flatten` order."""
        wanted = self._names(wrt, initial_state=False)
        names = [name for name in self._signature.shapes if name in wanted]
        engine, arguments = self._prepare_pure("metric_tensor", values, initial_state)
        with engine.naming_rows(arguments):
            metrics = metric_tensors(engine, arguments, names)
        return self._data.placed(metrics if arguments.batched else metrics[0], on_device)

    def kernel_matrix(self, a: Any, b: Any = None, *, initial_state: Any = None) -> Any:
        """The fidelities between the circuit's states at two batches of values; by default, within one."""
        engine, left = self._prepare_pure("kernel_matrix", a, initial_state)
        right = None if b is None else self._prepare(b, initial_state)[1]
        with engine.naming_rows(left, right):
            matrix = kernel_matrix(engine, left, right)
        return matrix[tuple(slice(None) if side.batched else 0 for side in (left, right or left))]

    def linearize_kernel(
        self, a: Any, b: Any = None, *, wrt: Names = None, initial_state: Any = None
    ) -> tuple[Any, Callable[[Any], Any]]:
        """`kernel_matrix`, and a function from a cotangent to the gradient by `a`; with `b`, one by each."""
        names = self._names(wrt)
        engine, left = self._prepare_pure("linearize_kernel", a, initial_state)
        if initial_state is None and INITIAL_STATE in names:
            raise InvalidValueError("wrt names 'initial_state', so pass one: initial_state=...")
        left = left.copied()
        right = None if b is None else self._prepare(b, initial_state)[1].copied()
        matrix = self.kernel_matrix(a, b, initial_state=initial_state)
        shape = np.shape(matrix)

        def pullback(cotangent: Any) -> Any:
            weights = finite_array("pullback: the cotangent", cotangent, allow_complex=True).real
            if weights.shape != shape:
                raise InvalidValueError(
                    f"pullback: the cotangent must have the matrix's shape {shape}, got {weights.shape}"
                )
            weights = weights.reshape(left.rows, (right or left).rows)
            gradients = kernel_gradients(engine, left, right, weights, names)
            by_a = self._user_form(a, gradients[0])
            return by_a if b is None else (by_a, self._user_form(b, gradients[1]))

        return matrix, pullback

    def _fidelities(self, a: Any, b: Any, initial_state: Any) -> Array:
        """The diagonal of `kernel_matrix`, for two batches of one length."""
        engine, left = self._prepare_pure("fidelity", a, initial_state)
        return fidelities(engine, left, self._prepare(b, initial_state)[1])

    def ir(self, stage: str = "optimized", *, adjoint: bool = False, origins: bool = False) -> str:
        """The text of the IR at a stage: "lowered", "optimized", "scheduled", or a pass's name.

        With `origins`, a comment on each operation gives the positions of the gates that it came from.
        """
        origins = check_flag("ir", "origins", origins)
        needs_trace = origins or not (isinstance(stage, str) and stage in inspection.STAGES)
        engine = inspection.traced(self._engine, self._source) if needs_trace else self._engine
        modules = inspection.modules_at(engine, self._source, stage, check_flag("ir", "adjoint", adjoint))
        return "\n".join(to_text(module, origins=origins) for module in modules)

    def module(self, stage: str = "optimized", *, adjoint: bool = False) -> Module:
        """The `ir.Module` that `ir` prints."""
        engine = inspection.traced(self._engine, self._source)
        first, *others = inspection.modules_at(
            engine, self._source, stage, check_flag("module", "adjoint", adjoint)
        )
        if others:
            raise InvalidValueError(
                f"module: at the stage {stage!r} this program is {len(others) + 1} modules, one for each "
                "shape of its cones or stage of its histories; ask for 'optimized', or for their text with ir"
            )
        return first

    def explain(self, *, gradient: bool = False) -> str:
        """Text on the method, the tier in use, what each pass changed, and what each sweep costs."""
        if check_flag("explain", "gradient", gradient):
            self._require_exact("explain", self._engine.results)
        tiers = self._engine.tiers("by parameters" if gradient else "none")
        return explain(inspection.traced(self._engine, self._source), bool(gradient), tiers)

    def source(self, kind: str = "llvm", *, adjoint: bool = False) -> str:
        """The generated kernels as "llvm", "asm" or "ptx"; with `adjoint`, those of a gradient."""
        return inspection.source_text(self._engine, kind, check_flag("source", "adjoint", adjoint))

    def draw(self) -> str:
        """A text drawing of the sweeps of a forward call, each with the gates that it runs."""
        return as_text(inspection.sketch(self._engine))

    def plot(self, ax: Any = None) -> Any:
        """The same drawing on matplotlib axes, new ones by default, which it returns."""
        return plot_sketch(inspection.sketch(self._engine), ax)

    @property
    def stats(self) -> Stats:
        """Figures for what was last run or shown, forward or gradient; at first, for a forward call."""
        return inspection.stats(self._engine, self._source.gates)

    def estimate(self, ranks: int, *, gradient: bool = False) -> Estimate:
        """What a call would take on so many MPI ranks. It allocates no state, and needs no MPI."""
        from qcompile.programs.collective.sizing import estimate

        if check_flag("estimate", "gradient", gradient):
            self._require_exact("estimate", self._engine.results)
        return estimate(self._engine, ranks, bool(gradient))

    def _identity(self) -> dict[str, Any]:
        """What decides the results, for a checkpoint. How and where they are computed is left out."""
        options, circuit, module = self._engine.options, self._source.circuit, self._engine.module
        problem: dict[str, Any] = {}
        if isinstance(circuit, Circuit):
            problem |= {"circuit": circuit, "output": self._source.outputs}
        if options.passes or isinstance(circuit, Module):
            problem["IR"] = to_text(module), [readout.target for readout in module.readouts]
        if options.method == "mps":
            problem["truncation"] = options.max_bond, options.cutoff
        return problem | {
            "bound values": self._signature.bound,
            "options": (options.dtype.name, options.method == "trajectories", options.trajectories),
        }

    def _names(self, wrt: Any, *, initial_state: bool = True) -> list[str]:
        if wrt is None:
            return list(self._signature.differentiable)
        names = list(wrt) if isinstance(wrt, Iterable) and not isinstance(wrt, str) else [wrt]
        self._signature.check_names("wrt", names, INITIAL_STATE if initial_state else None)
        self._signature.check_differentiable("wrt", names)
        return list(dict.fromkeys(names))

    def _prepare(
        self,
        values: Any,
        initial_state: Any = None,
        initial_density: Any = None,
        names: Sequence[str] = (),
        on_device: bool = False,
    ) -> tuple[Engine, Arguments]:
        """Check the arguments of a call, and find the engine for its kind of start."""
        engine, start = self._engine, None
        if initial_state is not None:
            if initial_density is not None:
                raise InvalidValueError("give initial_state or initial_density, not both")
            engine, start = self._engine_for("state"), self._checked_start(initial_state)
        elif INITIAL_STATE in names:
            raise InvalidValueError("wrt names 'initial_state', so pass one: initial_state=...")
        elif initial_density is not None:
            engine = self._engine_for("density")
            density = self._data.adopted_start("initial_density", initial_density)
            on_host = np.asarray(density) if isinstance(density, OnDevice) else density
            start = density_matrices(on_host, engine.amplitudes, engine.options.dtype)
        arguments = self._signature.arguments(self._data.adopted("values", values), start)
        for check in (self._source.noise_check, self._source.matrix_check, engine.channel_check):
            if check:
                check.run(arguments.values_on_host() if self._data.backend else arguments)
        if on_device is not False:
            arguments.on_device = self._data.check_wanted(on_device) and engine.finishes_on_device
        return engine, arguments

    def _with_tangents(self, user: str, arguments: Arguments, tangents: Sequence[Any]) -> Arguments:
        if len(tangents) > _HIGHEST_ORDER:
            raise InvalidValueError(
                f"{user}: the order is {len(tangents)}, and the limit is {_HIGHEST_ORDER}"
            )
        checked = []
        for tangent in tangents:
            start, tangent = None, self._data.adopted("the tangent", tangent)
            if isinstance(tangent, Mapping) and INITIAL_STATE in tangent:
                start = self._checked_start_tangent(user, tangent[INITIAL_STATE], arguments)
                tangent = {name: each for name, each in tangent.items() if name != INITIAL_STATE}
            checked.append(self._signature.tangent(f"{user}: the tangent", tangent, start))
        counts = {each.rows for each in (arguments, *checked) if each.batched}
        if len(counts) > 1:
            raise InvalidValueError(
                f"{user}: the values and the tangent are batches of different sizes, {sorted(counts)}"
            )
        rows = counts.pop() if counts else 1
        return replace(arguments, rows=rows, tangents=tuple(replace(each, rows=rows) for each in checked))

    def _checked_start_tangent(self, user: str, value: Any, arguments: Arguments) -> Array:
        role, start = f"{user}: the tangent of initial_state", arguments.arrays.get(INITIAL_STATE)
        if start is None or start.shape[-1] > self._engine.amplitudes:  # a density matrix is longer
            raise InvalidValueError(f"{role} needs a start, so pass one: initial_state=...")
        array = finite_array(role, value, allow_complex=True)
        check_state_shape(role, array.shape, start.shape[-1], batch=True)
        return np.ascontiguousarray(array, start.dtype)

    def _prepare_pure(self, user: str, values: Any, initial_state: Any) -> tuple[Engine, Arguments]:
        engine, arguments = self._prepare(values, initial_state)
        if self._source.needs_zero_start:
            raise InvalidValueError(
                f"{user}: this program's module was optimized for its readouts, and may have lost gates that "
                "change the state; compile the lowered module"
            )
        if engine.mixed_by:
            raise InvalidValueError(
                f"{user}: it compares pure states, and with {engine.mixed_by} the state is mixed"
            )
        return engine, arguments

    def _engine_for(self, start: Start) -> Engine:
        if self._source.prepares_state:
            raise InvalidValueError(
                "this circuit calls prepare, which needs its wires at |0…0⟩, so it takes no initial_state or "
                "initial_density; put the prepared state in the start, or prepare every wire"
            )
        if self._source.needs_zero_start:
            raise InvalidValueError(
                "this program's module was optimized for a start from |0…0⟩, so it takes no other; compile "
                "the lowered module"
            )
        return self._engine.starting_from(start, self._source.for_given_start)

    def _checked_start(self, value: Any) -> Any:
        engine = self._engine
        size, dtype = engine.amplitudes, engine.options.dtype
        value = self._data.adopted_start(INITIAL_STATE, value)
        if not isinstance(value, OnDevice):
            return unit_vectors(INITIAL_STATE, value, size, dtype, batch=True)
        given = number_array(INITIAL_STATE, value, "fiubc")
        check_state_shape(INITIAL_STATE, given.shape, size, batch=True)
        states = given.astype(dtype, copy=False)
        norms = engine.options.backend.norms(states)
        return normalized(INITIAL_STATE, states, norms, norm_tolerance(given.dtype, dtype))

    def _random(self, seed: Any) -> Random:
        return check_seed("program", seed) if self._engine.draws or seed is not None else None

    def _results(self, rows: list[Any], arguments: Arguments, on_device: bool = False) -> Any:
        if not arguments.is_batch:
            pairs = zip(self._engine.results, rows, strict=True)
            rows = [result.row(each, 0) if self._gives_floats else each[0, ...] for result, each in pairs]
        return self._data.placed(tuple(rows) if self._is_tuple else rows[0], on_device)

    def _require_scalar(self, user: str, alternative: str) -> None:
        result = self._engine.results[0]
        if self._is_tuple or result.shape or not result.exact:
            self._require_exact(user, self._engine.results)
            found = "a tuple" if self._is_tuple else f"the array from {result.name}"
            raise InvalidValueError(
                f"{user} needs a scalar output such as expval, not {found}; use {alternative}"
            )

    def _require_exact(self, user: str, results: Iterable[Result]) -> None:
        for result in results:
            if not result.exact:
                remedy = (
                    "compile probabilities or expval instead"
                    if isinstance(result, Samples)
                    else "leave out shots, or use parameter_shift"
                )
                raise InvalidValueError(
                    f"{user}: {result.name} is drawn at random and has no gradient; {remedy}"
                )

    def _cotangents(self, user: str, cotangent: Any, arguments: Arguments) -> list[Array]:
        results = self._engine.results
        if self._is_tuple and not (isinstance(cotangent, tuple | list) and len(cotangent) == len(results)):
            raise InvalidValueError(
                f"{user}: the cotangent must be a tuple of {len(results)}, like the output"
            )
        checked = []
        for result, given in zip(results, cotangent if self._is_tuple else [cotangent], strict=True):
            if given is None and self._is_tuple:
                checked.append(result.zero_cotangent())
                continue
            self._require_exact(user, [result])
            role = f"{user}: the cotangent of {result.name}"
            array = finite_array(role, self._data.adopted(role, given), allow_complex=True)
            shape = (arguments.rows, *result.shape)
            expected = shape if arguments.is_batch else result.shape
            if array.shape != expected:
                raise InvalidValueError(f"{role} must have shape {expected}, got {array.shape}")
            checked.append((array if result.is_complex else array.real).reshape(shape))
        return checked

    def _jacobians(
        self,
        engine: Engine,
        values: Any,
        arguments: Arguments,
        names: Sequence[str],
        of_row: Callable[[int, Arguments], dict[str, Array]],
        summed: Sequence[str] = (),
    ) -> Any:
        """Each output's derivatives, stacked over the rows of a batch or, for `summed` names, added."""
        require_jacobians(engine.results, arguments, names)
        for name in names:
            if self._signature.dtypes.get(name) is complex and any(
                each.is_complex for each in engine.results
            ):
                raise InvalidValueError(
                    f"a complex output has no Jacobian by the complex parameter {name!r}; use vjp or jvp"
                )
        jacobians = []
        for number, result in enumerate(self._engine.results):
            with engine.naming_rows(arguments):
                rows = [of_row(number, arguments.row(row)) for row in range(arguments.rows)]
            named = {}
            for name in names:
                shape = result.shape + arguments.shape_in_a_row(name)
                stacked = np.reshape([row[name] for row in rows], (len(rows), *shape))
                keeps_rows = arguments.batched and name not in summed
                named[name] = stacked if keeps_rows else np.asarray(stacked.sum(axis=0))
            jacobians.append(self._user_form(values, named))
        return tuple(jacobians) if self._is_tuple else jacobians[0]

    def _user_form(self, values: Any, gradient: dict[str, Array], on_device: bool = False) -> Any:
        """An array for a bare array, unless the gradient by the initial state has to be told apart."""
        if self._signature.complex_names:
            gradient = {name: self._signature.from_ir(name, array) for name, array in gradient.items()}
        gradient = self._data.placed(gradient, on_device)
        if values is None or isinstance(values, Mapping) or len(gradient) != 1 or INITIAL_STATE in gradient:
            return gradient
        return next(iter(gradient.values()))

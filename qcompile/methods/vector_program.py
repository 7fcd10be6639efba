"""Take operations on one vector through the passes and the back end, each step when it is first needed."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from qcompile._support.arrays import Array, split
from qcompile._support.memory import require
from qcompile._support.validation import INITIAL_STATE
from qcompile.backends.common.checkpoints import FEWEST_COPIES
from qcompile.backends.common.execution import Executor
from qcompile.backends.common.plan import state_arrays
from qcompile.backends.common.readings import Readings, row_bytes
from qcompile.backends.common.schedule import Schedule
from qcompile.codegen.placement import Placer
from qcompile.ir.geometry import Geometry
from qcompile.ir.limits import Limits
from qcompile.ir.module import Module
from qcompile.ir.operations import Linear, Matrix
from qcompile.ir.transform import operations, with_counts
from qcompile.methods.arguments import Arguments
from qcompile.methods.context import compiled_property
from qcompile.methods.costs import TRY_MPS
from qcompile.methods.method import Executable, Gradient, Pullback, Random, Seeds
from qcompile.methods.schedule_cache import FEWEST_OPERATIONS, Modules, cached_schedule
from qcompile.passes.adjoint import adjoint
from qcompile.passes.distribution import can_distribute

_KEPT_BATCH_BYTES = 256 << 20
"""`linearize` keeps a batch's final states up to this size. Past it, memory counts for more than time."""
_HOPELESS_BYTES = 1 << 42
_KEPT_BYTES_FOR_A_COUNT = 1 << 20
"""There may be a plan for each of many counts of a loop, so each keeps only a small workspace."""
_MOST_VECTOR_WIRES = 36
"""No one machine holds a state vector of more qubits, so trajectories are no help either."""


class VectorProgram(Executable):
    """Compiles a module that has no channels, measurements or resets, and runs it on one vector.

    `unroll_loops` has run already, though loops may remain. Each of these properties is computed from those
    before it, when it is first needed: ranks, limits, optimized, adjoint, schedule, executor.
    """

    _placer: Placer | None = None

    @compiled_property
    def ranks(self) -> int:
        """How many ranks share the state. One that is too small to be cut up stays whole."""
        ranks = self.context.options.ranks
        return ranks if ranks > 1 and can_distribute(self.module, ranks) else 1

    @compiled_property
    def limits(self) -> Limits:
        return self.context.limits(self.module, self.ranks)

    @compiled_property
    def optimized(self) -> Module:
        limits = self.limits
        return self._optimize(
            replace(limits, tile=limits.forward_tile) if self._has_two_schedules else limits
        )

    @compiled_property
    def adjoint(self) -> Module:
        forward = self._optimize(self.limits) if self._has_two_schedules else self.optimized
        return self.context.pipeline.run_required(adjoint, forward, self.context.request)

    def _optimize(self, limits: Limits) -> Module:
        return self.context.pipeline.optimize(self.module, limits, self.context.request, self.ranks)

    @property
    def _has_two_schedules(self) -> bool:
        """Checkpoints pair each backward sweep with a forward one, and a variance has two states in both."""
        module, limits = self.module, self.limits
        has_variance = any(readout.kind == "variance" for readout in module.readouts)
        return limits.forward_tile > limits.tile and not (has_variance or module.has(Linear, Matrix))

    @compiled_property
    def schedule(self) -> Schedule:
        request, pipeline = self.context.request, self.context.pipeline
        is_long = sum(1 for _ in operations(self.module.body)) >= FEWEST_OPERATIONS
        # The general tier's passes take less time than reading their result would.
        if is_long and not self.limits.is_general and pipeline.log is None and self.ranks == 1:
            settings = self.limits, request, sorted(pipeline.disabled), self.context.options.real_bytes
            forward, backward = cached_schedule(self.module, settings, self._scheduled_modules)
        else:
            forward, backward = self._scheduled_modules()
        return Schedule(forward, backward, self._placer_for(forward), request, self.limits.is_straight)

    def _scheduled_modules(self) -> Modules:
        shape_of, schedule = self._placer_for(self.optimized).shape_of, self.context.pipeline.schedule
        forward = schedule(self.optimized, self.limits, shape_of)
        has_gradient = self.context.request.has_gradient
        return forward, schedule(self.adjoint, self.limits, shape_of) if has_gradient else None

    def _placer_for(self, module: Module) -> Placer:
        """It maps each kernel's wires to registers and lanes. Both directions have the same layout."""
        if self._placer is None:
            options = self.context.options
            geometry = Geometry(module, options.backend.rank if self.ranks > 1 else 0)
            self._placer = Placer(geometry, options.real_bytes, self.limits.is_general)
        return self._placer

    @compiled_property
    def executor(self) -> Executor:
        self.require_memory()
        return self.context.options.backend.load(self.schedule)

    def require_memory(self) -> None:
        """Symmetry may shrink the state. But the passes could take long on a circuit that can never run."""
        options, size = self.context.options, self.state_bytes
        if size < _HOPELESS_BYTES:
            geometry = self.schedule.placer.geometry
            size = min(size, self._states * geometry.parts * options.real_bytes * geometry.amplitudes)
        options.backend.require_memory(size, self._purpose(), self._advice())
        size = row_bytes(replace(self.module, ranks=self.ranks), options.real_bytes)
        require(size, "the result", "ask for fewer wires or shots")

    @compiled_property
    def whole_state_bytes(self) -> int:
        return 2 * self.context.options.real_bytes * Geometry(self.module).amplitudes << len(
            self.context.request.tangents
        )

    @property
    def state_bytes(self) -> int:
        """The memory of the states that a call holds in this process, if they have no symmetry."""
        return self._states * self.whole_state_bytes // self.ranks

    @property
    def _states(self) -> int:
        states = len(state_arrays(self.module, self.context.request))
        if self.module.doubled and self.context.request.has_gradient:
            states += FEWEST_COPIES - 1  # checkpoints through the noise, of which the state is the first
        return states

    @property
    def parts(self) -> Sequence["VectorProgram"]:
        return [self]

    def describe(self) -> str:
        module = self.module
        wires = module.stored_wires
        if module.doubled:
            bits = sum(map(module.is_bit, wires))
            row_wires = [wire for wire in wires if wire < module.doubled and not module.is_bit(wire)]
            matrix = f"the density matrix of {len(row_wires)} wires"
            return f"{matrix} for each value of {bits} bits" if bits else matrix
        # In a stage of a history, the fresh wires are the circuit's own that are still at level 0.
        ancillas = 0 if module.start == "resumed" else sum(module.fresh >> wire & 1 for wire in wires)
        vector = f"a state vector of {len(wires) - ancillas} wires"
        return f"{vector} and {ancillas} ancillas for measurements or resets" if ancillas else vector

    def run(self, arguments: Arguments, random: Random) -> Readings:
        return self.executor.forward(arguments.packed(), random)

    def vjp(
        self, arguments: Arguments, seeds: Seeds, states: Array | None = None
    ) -> tuple[Readings, Gradient]:
        readings, gradients = self.executor.backward(arguments.packed(), seeds, states)
        shapes = {name: array.shape for name, array in arguments.arrays.items() if name != INITIAL_STATE}
        gradient = split(gradients.values, shapes)
        if gradients.initial_state is not None:
            gradient[INITIAL_STATE] = gradients.initial_state.reshape(arguments.arrays[INITIAL_STATE].shape)
        return readings, gradient

    def linearize(self, arguments: Arguments, random: Random) -> tuple[Readings, Pullback]:
        executor, rows = self.executor, arguments.rows
        has_checkpoints = executor.plan.copies > 1  # the backward pass then has to run forward itself
        if has_checkpoints or (rows > 1 and rows * executor.plan.state_bytes > _KEPT_BATCH_BYTES):
            return self.run(arguments, random), partial(self.vjp, arguments)
        kept = {"states": executor.new_states(rows)}
        readings = executor.forward(arguments.packed(), random, kept["states"])
        # The backward pass overwrites the states. So the first pullback takes them out of `kept`, and a
        # second one runs forward again.
        return readings, lambda seeds: self.vjp(arguments, seeds, kept.pop("states", None))

    def with_counts(self, counts: Mapping[str, int]) -> "VectorProgram":
        """The passes have run once for all counts, and the kernels are shared. Only the plan is new."""
        self.require_memory()
        forward, backward = self.schedule.forward, self.schedule.backward
        schedule = self.schedule._replace(
            forward=with_counts(forward, counts), backward=backward and with_counts(backward, counts)
        )
        program = VectorProgram(self.module, self.context)
        vars(program).update(ranks=self.ranks, schedule=schedule)
        program.executor.kept_bytes = _KEPT_BYTES_FOR_A_COUNT
        return program

    def _purpose(self) -> str:
        purpose = self.describe()
        if order := len(self.context.request.tangents):
            purpose = f"a derivative of order {order} of {purpose}"
        if self.context.request.has_gradient:
            purpose = f"the gradient of {purpose}"
        return f"{purpose}, on each of {self.ranks} ranks," if self.ranks > 1 else purpose

    def _advice(self) -> str:
        request = self.context.request
        if self.module.doubled and len(self.module.stored_wires) > 2 * _MOST_VECTOR_WIRES:
            advice = "noise on so many wires needs a shallower circuit, and an output with narrow light cones"
        elif self.module.doubled and (request.has_gradient or request.tangents):
            advice = "trajectories=N needs only a state vector, and parameter_shift gives its gradient"
        elif self.module.doubled:
            advice = "method='trajectories' needs only a state vector"
        elif self.context.options.cluster:
            advice = "twice as many machines need half as much each"
        elif (
            self.module.start == "zero"
            and not request.tangents
            and not self.module.fresh
            and all(each.kind != "state" for each in self.module.readouts)
        ):
            advice = TRY_MPS
            if self.context.options.method == "statevector":
                advice = f"without `method` a shallow circuit runs as light cones; {advice}"
        else:
            advice = "each qubit less halves the size"
        return (
            f"dtype='complex64' halves that, and {advice}" if self.context.options.real_bytes == 8 else advice
        )

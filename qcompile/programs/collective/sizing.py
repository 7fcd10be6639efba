"""Size a job from its schedule alone. It needs neither MPI nor the memory."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from qcompile._support.errors import InvalidValueError
from qcompile._support.memory import describe_bytes
from qcompile._support.tables import table
from qcompile._support.validation import check_integer
from qcompile.backends.common.plan import returns_state
from qcompile.backends.common.readings import row_bytes
from qcompile.ir.module import Exchange, Sweep
from qcompile.ir.transform import executed, sections
from qcompile.methods.vector_program import VectorProgram
from qcompile.programs.collective.checks import check_contents, check_settings
from qcompile.programs.engine import Engine
from qcompile.programs.results.exact import Result


@dataclass(frozen=True)
class Estimate:
    """For one call from a zero start, with one row of values."""

    ranks: int
    memory_bytes: int
    """Of each rank: its share of the states, and the results."""
    sweeps: int
    exchanges: int
    sent_bytes: int
    """By each rank, in all the exchanges."""

    def __str__(self) -> str:
        rows = {
            "ranks": f"{self.ranks:,}",
            "memory per rank": describe_bytes(self.memory_bytes),
            "sweeps": f"{self.sweeps:,}",
            "exchanges": f"{self.exchanges:,}",
            "sent per rank": describe_bytes(self.sent_bytes),
        }
        return table(list(rows.items()))


def estimate(engine: Engine, ranks: object, gradient: bool) -> Estimate:
    count = check_integer("estimate", "ranks", ranks)
    check_settings("estimate", count, engine.options)
    check_contents("estimate", engine)
    spread = Engine(engine.lowered, engine.results, replace(engine.options, ranks=count))
    (part,) = spread.variant("by parameters" if gradient else "none").executable.parts
    if part.ranks < count:
        raise InvalidValueError(f"estimate: this state has too few qubits to spread over {count:,} ranks")
    module = part.optimized
    # The backward pass takes the readouts itself.
    bodies = [(module.body, False), *sections(part.adjoint)] if gradient else sections(module)
    sweeps = exchanges = sent = 0
    share = part.whole_state_bytes // count
    for body, two_states in bodies:
        for node, repeats in executed(body):
            if isinstance(node, Sweep):
                sweeps += repeats
            elif isinstance(node, Exchange):
                touched = share >> node.zero.bit_count()
                kept = touched >> (len(node.local_wires) or 1)
                exchanges += repeats
                sent += repeats * (touched - kept) * (2 if two_states else 1)
    return Estimate(count, memory_per_rank(part, engine.results), sweeps, exchanges, sent)


def memory_per_rank(part: VectorProgram, results: Sequence[Result], rows: int = 1) -> int:
    """The share of the states, and the results, of which only a state may be shared out."""
    gathered = sum(part.whole_state_bytes for result in results if result.gathers and part.ranks > 1)
    states = 0 if returns_state(part.optimized, part.context.request) else part.state_bytes
    digits = max(result.digit_bytes for result in results)
    return states + rows * (row_bytes(part.optimized, part.context.options.real_bytes) + gathered + digits)

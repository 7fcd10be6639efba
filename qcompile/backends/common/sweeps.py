"""What every back end encodes of a sweep: the arrays that it works on, and the bindings of its steps."""

from collections.abc import Sequence
from typing import NamedTuple

from qcompile.backends.common.bindings import SweepBindings, WordsForm
from qcompile.backends.common.native.records import ARRAY, SweepRecord
from qcompile.backends.common.pools import Pools
from qcompile.codegen.placement import PlacedStep, Placer
from qcompile.ir.module import Module


class Role(NamedTuple):
    """What a sweep works on."""

    two_states: bool = False
    """Whether it has a second state: the cotangent in a backward sweep, or where an observable adds Hψ."""
    states: tuple[int, int] = (ARRAY.state, ARRAY.cotangent)
    result: int = 0
    """For a sweep of a readout, the number of that readout's result array."""
    seed_factor: int = 0
    """See `SweepRecord.seed_factor`."""
    interleaves: bool = False
    """Whether it stores the state in NumPy's layout, with each real part beside its imaginary part."""

    @property
    def observes(self) -> bool:
        return self.result != 0

    @property
    def is_backward(self) -> bool:
        """Whether it undoes gates."""
        return self.two_states and not self.observes

    @property
    def states_in_use(self) -> tuple[int, ...]:
        return self.states if self.two_states else self.states[:1]


def expval_role(result: int, backward: bool) -> Role:
    """An expectation value seeds the backward pass with 2Hψ, since d⟨ψ|H|ψ⟩ = Re⟨2Hψ|dψ⟩."""
    return Role(two_states=True, result=result, seed_factor=2) if backward else Role(result=result)


class SweepEncoder:
    def __init__(self, module: Module, placer: Placer, pools: Pools) -> None:
        self.placer, self.pools = placer, pools
        self.vector_bytes = placer.geometry.parts * placer.geometry.width * placer.real_bytes
        self.parameter_numbers = {name: number for number, (name, _) in enumerate(module.parameters)}
        self._forms: dict[bool, dict[tuple[PlacedStep, bool], WordsForm]] = {False: {}, True: {}}

    def new_bindings(self, tile_axes: Sequence[int] = (), *, sums_by_term: bool = False) -> SweepBindings:
        geometry, forms = self.placer.geometry, self._forms[sums_by_term]
        return SweepBindings(self.pools, geometry, self.parameter_numbers, tile_axes, forms, sums_by_term)

    def record(self, bindings: SweepBindings, role: Role) -> SweepRecord:
        """A sweep with these bindings, and no kernels yet."""
        bindings.apply_deferred_scale()
        return SweepRecord(
            nodes=self.pools.records(bindings.nodes),
            node_count=len(bindings.nodes),
            bindings=self.pools.records(bindings.bindings),
            binding_count=len(bindings.bindings),
            coefficient_count=bindings.coefficient_count,
            sum_count=bindings.sum_count,
            binds_each_tile=bindings.depends_on_tile,
            is_backward=role.is_backward,
            seeds=role.two_states and role.observes,
            seed_factor=role.seed_factor,
            result=role.result,
            sums_by_term=bindings.sums_by_term,
        )

"""Spread a state over ranks: the outermost level of the schedule.

The global wires number the ranks. An operation may read them for nothing, since each rank knows their levels,
but a wire must be made local before it is moved. So the operations are cut into stretches that leave some
wires unmoved, and an exchange between two stretches changes which wires are global.

The body is planned from its end. That puts the exchanges early, where a growing state is still small, and
leaves the final state in order: it is a zero start that may have its wires in any place.

A *place* is a wire of the resulting module. At the end of the body each wire is in the place of its own
number, which is its *home*.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from qcompile.ir.expression import scale
from qcompile.ir.geometry import Geometry
from qcompile.ir.masks import mask_of, parity, wires_of
from qcompile.ir.module import Exchange, Loop, Module, Node, Readout, Snapshot
from qcompile.ir.operations import Observe, Operation, Rotation
from qcompile.ir.request import VALUE, Request
from qcompile.ir.transform import map_wires, moved_wires, operations, segments, swap
from qcompile.passes.grouping import Group, fill
from qcompile.passes.growth import activation_order, required_wires

_LOOKAHEAD, _PATIENCE = 4096, 8
_LOW_PLACES = 6
"""An exchange of one of the lowest places would be packed a few bytes at a time."""


def can_distribute(module: Module, ranks: int) -> bool:
    """Whether every matrix fits on the local wires. A Pauli word of any width does."""
    every = operations(module.body + tuple(node for readout in module.readouts for node in readout.body))
    widest = max((len(operation.directions) for operation in every), default=1)
    return len(module.layout or module.dims) - (ranks.bit_length() - 1) >= max(widest, 2)


def distribute(module: Module, ranks: int, request: Request = VALUE, *, reorder: bool = True) -> Module:
    """For a module of qubits that has a layout, and no sweeps yet."""
    count = ranks.bit_length() - 1
    is_fixed = module.start != "zero" or any(readout.kind == "state" for readout in module.readouts)
    layout = module.layout if is_fixed else _layout_for_balance(module, count)
    module = replace(module, layout=layout, lanes=min(module.lanes, len(layout) - count), ranks=ranks)
    planner = _Planner(module, reorder)
    body = planner.backwards(module.body)
    if module.start != "zero":
        body += planner.return_to({wire: wire for wire in layout})
    readouts = [replace(each, body=tuple(_observed(each.body, module))) for each in module.readouts]
    if not request.has_gradient:
        if (
            readouts
            and not readouts[-1].at
            and readouts[-1].body
            and isinstance(readouts[-1].body[-1], Exchange)
        ):
            readouts[-1] = replace(readouts[-1], body=readouts[-1].body[:-1])  # nothing needs the state again
        if any(each.kind == "samples" for each in readouts):  # shots are dealt by each rank's probability
            readouts.insert(0, Readout("probabilities", module.global_wires))
    return replace(module, body=tuple(reversed(body)), readouts=tuple(readouts))


def _layout_for_balance(module: Module, count: int) -> tuple[int, ...]:
    """The global wires are those that are finished first, so that all ranks share what comes after."""
    run = list(operations(module.body))
    cones, last_moves = dict.fromkeys(module.layout, 0), dict.fromkeys(module.layout, -1)
    for position, (operation, required) in enumerate(
        zip(run, required_wires(run, mask_of(module.layout)), strict=True)
    ):
        for wire in wires_of(operation.moves):
            cones[wire] |= required
            last_moves[wire] = position
    chosen, early = [], 0
    for _ in range(count):
        wire = min(cones, key=lambda wire: ((early | cones[wire]).bit_count(), last_moves[wire]))
        chosen.append(wire)
        early |= cones.pop(wire)
    order = {
        wire: position
        for position, wire in enumerate(activation_order(module, mask_of(module.layout) & ~early))
    }
    return (*chosen, *sorted(cones, key=lambda wire: (early >> wire & 1, order.get(wire, -1))))


class _Stretch(Group):
    """What can run between two exchanges."""

    def __init__(self, geometry: Geometry, unmoved: int) -> None:
        super().__init__(geometry, 0, 1)
        self._unmoved = unmoved

    def admit(self, operation: Operation) -> bool:
        if operation.moves & self._unmoved:
            return False
        self.taken.append(operation)
        return True


class _Planner:
    """Follows which wire is in which place, and lists the nodes in the order in which it meets them."""

    def __init__(self, module: Module, reorder: bool) -> None:
        self._geometry, self._reorder = Geometry(module), reorder
        self._global = module.global_wires
        self._local = module.layout[len(self._global) :]
        self.place = {wire: wire for wire in module.layout}

    def _wire_in(self, place: int) -> int:
        return next(wire for wire, where in self.place.items() if where == place)

    def global_mask(self) -> int:
        return mask_of(wire for wire, place in self.place.items() if place in self._global)

    def backwards(self, body: Sequence[Node]) -> list[Node]:
        nodes: list[Node] = []
        for segment in segments(reversed(body)):
            if isinstance(segment, list):
                pending = deque(segment)
                while pending:
                    nodes += self.stretch(pending) or self.make_way(pending)
                continue
            if isinstance(segment, Snapshot):  # every readout finds the wires at home
                nodes += [*self.return_to({wire: wire for wire in self.place}), segment]
                continue
            assert isinstance(segment, Loop)
            moved = moved_wires(segment.body)
            if len(self.place) - moved.bit_count() >= len(self._global):  # the loop can do without exchanges
                nodes += self._make_global(self._least_needed([moved]))
            before = dict(self.place)
            inner = self.backwards(segment.body) + self.return_to(before)
            nodes.append(replace(segment, body=tuple(reversed(inner))))
        return nodes

    def stretch(self, pending: deque[Operation]) -> list[Node]:
        """Take the operations that can run as the wires now lie."""
        group = _Stretch(self._geometry, self.global_mask())
        if self._reorder:
            fill(group, pending, _LOOKAHEAD, _PATIENCE)
        else:
            fill(group, pending, lookahead=1)
        return [map_wires(operation, self.place) for operation in group.taken]

    def make_way(self, pending: deque[Operation]) -> list[Node]:
        """The exchanges that let the first pending operation run, which moves a global wire."""
        if pending[0].moves.bit_count() <= len(self._local):
            return self._make_global(self._least_needed(operation.moves for operation in pending))
        word = map_wires(pending.popleft(), self.place)
        assert isinstance(word, Rotation | Observe)
        return _folded(word, self._global, self._local)

    def _least_needed(self, moves: Iterable[int]) -> list[int]:
        """The wires that are moved last. Of equals, those that are global already or else lie highest."""
        needs = dict.fromkeys(self.place, 0)  # higher for a wire that is moved sooner
        unseen = mask_of(self.place)
        for mask in moves:
            if unseen.bit_count() <= len(self._global):
                break
            if mask & unseen:
                needs |= dict.fromkeys(wires_of(mask & unseen), unseen.bit_count())
                unseen &= ~mask
        heights = {place: height for height, place in enumerate(self._geometry.layout[::-1])}
        is_roomy = len(self._local) > 2 * _LOW_PLACES

        def cost(wire: int) -> tuple[bool, bool, int, int]:
            height = heights[self.place[wire]]
            return needs[wire] == len(needs), is_roomy and height < _LOW_PLACES, needs[wire], -height

        return sorted(needs, key=cost)[: len(self._global)]

    def _make_global(self, wires: Sequence[int]) -> list[Node]:
        free = [place for place in self._global if self._wire_in(place) not in wires]
        arriving = [wire for wire in wires if self.place[wire] not in self._global]
        pairs = {wire: wire for wire in arriving if wire in free}  # going home now saves an exchange later
        pairs |= zip(
            (x for x in free if x not in pairs), (x for x in arriving if x not in pairs), strict=True
        )
        return self._exchange(pairs)

    def _exchange(self, arrivals: dict[int, int]) -> list[Node]:
        """Bring a local wire to each of some global places."""
        places = tuple(place for place in self._global if place in arrivals)
        partners = tuple(self.place[arrivals[place]] for place in places)
        for pair in zip(places, partners, strict=True):
            self._swap(*pair)
        return [Exchange(places, partners)] if places else []

    def _swap(self, first: int, second: int) -> None:
        one, other = self._wire_in(first), self._wire_in(second)
        self.place[one], self.place[other] = second, first

    def return_to(self, target: dict[int, int]) -> list[Node]:
        nodes: list[Node] = []
        wanted = {place: wire for wire, place in target.items()}
        while wrong := [place for place in self._global if self.place[wanted[place]] != place]:
            arrivals = {place: wanted[place] for place in wrong if self.place[wanted[place]] in self._local}
            # Global wires that are to trade places do so by way of a local one.
            nodes += self._exchange(arrivals or {wrong[0]: self._wire_in(self._local[0])})
        for place in self._local:
            other = self.place[wanted[place]]
            if other != place:
                nodes.append(swap(2, (place, other)))
                self._swap(place, other)
        return nodes


def _observed(body: Sequence[Node], module: Module) -> Iterator[Node]:
    """Each exchange is undone in turn, so that every readout finds the wires at home."""
    pending = deque(operations(body))
    yield from _Planner(module, True).stretch(pending)
    while pending:
        planner, count = _Planner(module, True), len(pending)
        way = planner.make_way(pending) if pending[0].moves & planner.global_mask() else []
        if len(pending) < count:  # the way holds a folded word, between exchanges of its own
            yield from way
        else:
            yield from [*way, *planner.stretch(pending), *way]


def _folded(
    word: Rotation | Observe, global_places: Sequence[int], local_places: Sequence[int]
) -> list[Node]:
    """For a word that flips too many wires: between CX gates from one of them, it flips no global one."""
    targets = word.flips & mask_of(global_places)
    control = next(place for place in local_places if word.flips >> place & 1)
    flips, terms = word.flips & ~targets, []
    for term in word.terms:
        signs = term.signs ^ parity(term.signs & targets) << control
        lost_ys = (word.flips & term.signs).bit_count() - (flips & signs).bit_count()
        sign = -1.0 if lost_ys % 4 == 2 else 1.0  # each Y is a factor i, and they are lost in pairs
        terms.append(term._replace(weight=scale(sign, term.weight), signs=signs))
    exchange = Exchange(wires_of(targets), control=control)
    return [exchange, replace(word, flips=flips, terms=tuple(terms)), exchange]

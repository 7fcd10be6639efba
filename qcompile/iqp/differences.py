"""Two ways to Δ(z) = φ(z) - φ(z⊕a), for masks a and samples z.

Each is made for one set of angles and samples. `rows` gives Δ for up to `batch` masks, in memory that its
next call reuses. `pull` takes their cotangents back, and `gradient` ends with the sum for each gate.
"""

from functools import partial

import numpy as np

from qcompile._support.arrays import Array
from qcompile.backends.cpu.allocation import aligned
from qcompile.iqp.gates import Gates
from qcompile.iqp.launch import launch
from qcompile.iqp.planes import Strings, pack, signed_product

_WIDEST_TABLE = 24
_TABLE_BLOCK = 1 << 13
_BUTTERFLY_COST, _LOOK_UP_COST = 5, 12
"""In additions of one sample in a row."""
_DENSE_SHARE = 1 / 16
"""With this many two-wire gates for each entry of their matrix, BLAS is faster than taking them in turn."""


class Plan:
    """What the two ways need to know of the gates, worked out once."""

    def __init__(self, gates: Gates, threads: int | None) -> None:
        self.gates, self.threads = gates, threads
        self.launch = partial(launch, threads=threads)
        weights = gates.weights
        dense = weights == 2
        dense &= np.count_nonzero(dense) >= _DENSE_SHARE * gates.width**2
        self.dense, self.sparse = np.flatnonzero(dense), np.flatnonzero(~dense)
        self.sparse_weight = int(weights[self.sparse].sum())
        first, second = (gates.wires[gates.starts[self.dense] + side] for side in (0, 1))
        self.entries = np.array([first * gates.width + second, second * gates.width + first])
        """The two places of each dense gate in the flattened matrix of couplings."""
        self._weight_counts = np.bincount(weights)

    def row_additions(self, masks: Array) -> float:
        """About how many rows `Fields` adds for these masks: fields, and gates that are met twice."""
        met, weights = np.count_nonzero(masks), np.arange(len(self._weight_counts))
        chances = np.minimum(weights * (weights - 1) / 2 * (met / max(masks.size, 1)) ** 2, 1)
        return float(met + masks.shape[1] * (chances * self._weight_counts).sum())

    def prefers_table(self, masks: Array, samples: int) -> bool:
        width, operators = masks.shape
        if width > _WIDEST_TABLE:
            return False
        table = _BUTTERFLY_COST * (width << width) + _LOOK_UP_COST * operators * samples
        return bool(table < (self.sparse_weight + self.row_additions(masks)) * samples)


class Fields:
    """Δ is the sum of the local fields 2·Σ_{g∋i} θ_g (-1)^{g·z} over a, less the gates that meet a twice."""

    def __init__(self, plan: Plan, angles: Array, samples: Strings, batch: int) -> None:
        gates, width, self._length = plan.gates, plan.gates.width, 64 * samples.words
        self._plan, self._angles, self._words = plan, 2 * angles, samples.words
        self._parities = gates.starts, gates.wires, samples.planes, samples.words
        # One block, which the next call gets back: fresh pages would cost a third of a step.
        memory = aligned((3 * width + batch) * self._length, np.float64).reshape(-1, self._length)
        self._signs, self._fields, self._cotangents, self._rows = np.split(memory, width * np.arange(1, 4))
        if len(plan.dense):
            samples.signs(out=self._signs)
            couplings = np.bincount(plan.entries.ravel(), np.tile(self._angles[plan.dense], 2), width * width)
            signed_product(couplings.reshape(width, width), self._signs, out=self._fields)
            self._fields *= self._signs
        else:
            self._fields.fill(0)
        plan.launch(
            "fields.add_fields",
            *(plan.sparse, len(plan.sparse), *self._parities, self._angles, self._fields),
            items=samples.words,
            work=plan.sparse_weight * self._length,
        )
        self._cotangents.fill(0)
        self._gradient = np.zeros(len(gates))

    def _work(self, masks: Array) -> float:
        search = len(self._plan.gates.wires) * int(masks.shape[1]) / 8
        return search + self._plan.row_additions(masks) * self._length

    def rows(self, masks: Array) -> Array:
        packed, gates = pack(masks), self._plan.gates
        rows = self._rows[: packed.size]
        self._plan.launch(
            "fields.differences",
            *(len(gates), *self._parities, packed.planes, packed.words, packed.size, gates.width),
            *(self._angles, self._fields, rows),
            items=packed.words,
            work=self._work(masks),
        )
        return rows

    def pull(self, masks: Array, rows: Array) -> None:
        packed, gates = pack(masks), self._plan.gates
        self._plan.launch(
            "fields.pull_sums",
            *(packed.planes, packed.words, self._length, rows, self._cotangents),
            items=gates.width,
            work=int(np.count_nonzero(masks)) * self._length,
        )
        self._plan.launch(
            "fields.pull_excess",
            *(*self._parities, packed.planes, packed.words, rows, self._gradient),
            items=len(gates),
            work=self._work(masks),
        )

    def gradient(self) -> Array:
        plan = self._plan
        plan.launch(
            "fields.pull_fields",
            *(plan.sparse, *self._parities, self._cotangents, self._gradient),
            items=len(plan.sparse),
            work=plan.sparse_weight * self._length,
        )
        if len(plan.dense):
            self._cotangents *= self._signs
            couplings = signed_product(self._cotangents, self._signs.T).ravel()
            self._gradient[plan.dense] += couplings[plan.entries].sum(axis=0)
        return 2 * self._gradient


class Table:
    """On few qubits a mask meets most gates, and one Walsh-Hadamard transform gives φ at every z for less."""

    def __init__(self, plan: Plan, angles: Array, samples: Strings, batch: int) -> None:
        gates = plan.gates
        self._plan, self._samples = plan, _indices(samples.bits())
        self._rows = aligned(batch * len(self._samples), np.float64).reshape(-1, len(self._samples))
        self._gates = np.add.reduceat(1 << gates.wires, gates.starts[:-1])
        self._phases, self._cotangents = np.zeros((2, 1 << gates.width))
        np.add.at(self._phases, self._gates, angles)
        self._transform(self._phases)

    def _transform(self, table: Array) -> None:
        block = min(_TABLE_BLOCK, table.size)  # the short strides are done while a block is in the cache
        for size, stride in ((block, 1), (table.size, block)):
            self._plan.launch(
                "table.butterflies", table, size, stride, items=table.size // size, work=16 * table.size
            )

    def rows(self, masks: Array) -> Array:
        rows = self._rows[: masks.shape[1]]
        self._plan.launch(
            "table.look_up",
            *(self._samples, len(self._samples), _indices(masks), self._phases, rows),
            items=len(rows),
            work=_LOOK_UP_COST * rows.size,
        )
        return rows

    def pull(self, masks: Array, rows: Array) -> None:
        launch(
            "table.pull_look_up",
            *(self._samples, len(self._samples), _indices(masks), rows, self._cotangents),
            items=len(rows),
            work=_LOOK_UP_COST * rows.size,
            threads=1,
        )

    def gradient(self) -> Array:
        self._transform(self._cotangents)
        gradient: Array = self._cotangents[self._gates]
        return gradient


def _indices(bits: Array) -> Array:
    """The number in each column, with wire k as bit k."""
    numbers: Array = (1 << np.arange(len(bits), dtype=np.int64)) @ bits
    return numbers

"""Compute Δ(z) = φ(z) - φ(z⊕a) for masks a and samples z, either by `Fields` or by a `Table`.

Both are made for one set of angles and samples, and have the same three methods:

- `forward(masks)` returns a row of Δ for each of up to `batch` masks, in memory that the next call reuses.
- `backward(masks, rows)` accumulates the cotangents of those rows.
- `gradient()` turns all the accumulated cotangents into a derivative for each gate's angle.

`masks` is a boolean array with a row for each wire and a column for each operator.
"""

from functools import partial

import numpy as np

from qcompile._support.arrays import Array
from qcompile.backends.common.allocation import aligned
from qcompile.iqp.gates import Gates
from qcompile.iqp.launch import launch
from qcompile.iqp.planes import BitStrings, pack, signed_product

_WIDEST_TABLE = 24
_TABLE_BLOCK = 1 << 13
# A cost is counted in additions of two doubles.
_BUTTERFLY_COST = 5
_LOOK_UP_COST = 12
_DENSE_FRACTION = 1 / 16
"""Once two-wire gates fill this much of their matrix, BLAS is faster than taking them one at a time."""


class PreparedGates:
    """A model's gates and threads, with what `Fields` and `Table` need to know of them worked out once.

    The `dense` gates act on two wires and go into a matrix of couplings. All others are `sparse`.
    """

    def __init__(self, gates: Gates, threads: int | None) -> None:
        self.gates = gates
        self.threads = threads
        self.launch = partial(launch, threads=threads)
        weights = gates.weights
        is_dense = weights == 2
        if np.count_nonzero(is_dense) < _DENSE_FRACTION * gates.width**2:
            is_dense[:] = False
        self.dense = np.flatnonzero(is_dense)
        self.sparse = np.flatnonzero(~is_dense)
        self.sparse_weight = int(weights[self.sparse].sum())
        first, second = (gates.wires[gates.starts[self.dense] + side] for side in (0, 1))
        self.matrix_entries = np.array([first * gates.width + second, second * gates.width + first])
        """The two places of each dense gate in the flattened matrix of couplings."""
        self._weight_counts = np.bincount(weights)

    def row_additions(self, masks: Array) -> float:
        """Estimate how many rows `Fields` adds: one for each wire of a mask, and one for each correction."""
        set_bits = np.count_nonzero(masks)
        weights = np.arange(len(self._weight_counts))
        chance_to_meet_twice = np.minimum(
            weights * (weights - 1) / 2 * (set_bits / max(masks.size, 1)) ** 2, 1
        )
        return float(set_bits + masks.shape[1] * (chance_to_meet_twice * self._weight_counts).sum())

    def prefers_table(self, masks: Array, samples: int) -> bool:
        width, operators = masks.shape
        if width > _WIDEST_TABLE:
            return False
        table_cost = _BUTTERFLY_COST * width * 2**width + _LOOK_UP_COST * operators * samples
        return bool(table_cost < (self.sparse_weight + self.row_additions(masks)) * samples)


class Fields:
    """Δ as the sum of the local fields 2·Σ_{g∋i} θ_g (-1)^{g·z} over the wires i of the mask.

    That sum is then corrected for the gates that meet the mask in two wires or more.
    """

    def __init__(self, prepared: PreparedGates, angles: Array, samples: BitStrings, batch: int) -> None:
        gates = prepared.gates
        width = gates.width
        self._prepared = prepared
        self._angles = 2 * angles
        self._length = 64 * samples.words
        self._gates_and_samples = gates.starts, gates.wires, samples.planes, samples.words
        # The allocator can reuse one large block in the next step. Fresh pages would cost a third of a step.
        memory = aligned((3 * width + batch) * self._length, np.float64).reshape(-1, self._length)
        self._signs, self._fields, self._cotangents, self._rows = np.split(memory, width * np.arange(1, 4))
        if len(prepared.dense):
            samples.signs(out=self._signs)
            entries = prepared.matrix_entries.ravel()
            couplings = np.bincount(entries, np.tile(self._angles[prepared.dense], 2), width * width)
            signed_product(couplings.reshape(width, width), self._signs, out=self._fields)
            self._fields *= self._signs
        else:
            self._fields.fill(0)
        arguments = (
            prepared.sparse,
            len(prepared.sparse),
            *self._gates_and_samples,
            self._angles,
            self._fields,
        )
        work = prepared.sparse_weight * self._length
        prepared.launch("fields.add_fields", arguments, items=samples.words, work=work)
        self._cotangents.fill(0)
        self._gradient = np.zeros(len(gates))

    def _work(self, masks: Array) -> float:
        search = len(self._prepared.gates.wires) * int(masks.shape[1]) / 8
        return search + self._prepared.row_additions(masks) * self._length

    def forward(self, masks: Array) -> Array:
        packed = pack(masks)
        gates = self._prepared.gates
        rows = self._rows[: packed.size]
        inputs = *self._gates_and_samples, packed.planes, packed.words, packed.size
        arguments = len(gates), *inputs, gates.width, self._angles, self._fields, rows
        self._prepared.launch("fields.differences", arguments, items=packed.words, work=self._work(masks))
        return rows

    def backward(self, masks: Array, rows: Array) -> None:
        packed = pack(masks)
        self._prepared.launch(
            "fields.sums_backward",
            (packed.planes, packed.words, self._length, rows, self._cotangents),
            items=self._prepared.gates.width,
            work=int(np.count_nonzero(masks)) * self._length,
        )
        self._prepared.launch(
            "fields.corrections_backward",
            (*self._gates_and_samples, packed.planes, packed.words, rows, self._gradient),
            items=len(self._prepared.gates),
            work=self._work(masks),
        )

    def gradient(self) -> Array:
        prepared = self._prepared
        arguments = prepared.sparse, *self._gates_and_samples, self._cotangents, self._gradient
        work = prepared.sparse_weight * self._length
        prepared.launch("fields.fields_backward", arguments, items=len(prepared.sparse), work=work)
        if len(prepared.dense):
            self._cotangents *= self._signs
            couplings = signed_product(self._cotangents, self._signs.T).ravel()
            self._gradient[prepared.dense] += couplings[prepared.matrix_entries].sum(axis=0)
        return 2 * self._gradient


class Table:
    """Δ as two look-ups in a table of φ at every z, which one Walsh-Hadamard transform of the angles gives.

    This is cheaper on few qubits, where a mask meets most of the gates.
    """

    def __init__(self, prepared: PreparedGates, angles: Array, samples: BitStrings, batch: int) -> None:
        gates = prepared.gates
        self._launch = prepared.launch
        self._samples = _table_indices(samples.bits())
        self._rows = aligned(batch * len(self._samples), np.float64).reshape(-1, len(self._samples))
        self._gate_indices = np.add.reduceat(1 << gates.wires, gates.starts[:-1])
        self._phases, self._cotangents = np.zeros((2, 1 << gates.width))
        np.add.at(self._phases, self._gate_indices, angles)
        self._transform(self._phases)

    def _transform(self, table: Array) -> None:
        block = min(_TABLE_BLOCK, table.size)  # the short strides are done while a block is in the cache
        work = 16 * table.size
        self._launch("table.butterflies", (table, block, 1), items=table.size // block, work=work)
        self._launch("table.butterflies", (table, table.size, block), items=1, work=work)

    def forward(self, masks: Array) -> Array:
        rows = self._rows[: masks.shape[1]]
        arguments = self._samples, len(self._samples), _table_indices(masks), self._phases, rows
        self._launch("table.look_up", arguments, items=len(rows), work=_LOOK_UP_COST * rows.size)
        return rows

    def backward(self, masks: Array, rows: Array) -> None:
        arguments = self._samples, len(self._samples), _table_indices(masks), rows, self._cotangents
        work = _LOOK_UP_COST * rows.size
        launch("table.look_up_backward", arguments, items=len(rows), work=work, threads=1)

    def gradient(self) -> Array:
        self._transform(self._cotangents)
        gradient: Array = self._cotangents[self._gate_indices]
        return gradient


def _table_indices(bits: Array) -> Array:
    """Read each column as a binary number, with wire k as bit k."""
    numbers: Array = (1 << np.arange(len(bits), dtype=np.int64)) @ bits
    return numbers

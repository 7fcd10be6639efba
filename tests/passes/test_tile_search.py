"""The search for a tile's wires."""

import qcompile as qx
from qcompile.ir import Rotation, Term
from qcompile.passes import sweeps
from qcompile.passes.tile_search import better_wires
from tests.backends.test_conformance import check


def test_the_search_takes_fewer_sweeps_on_a_ladder(machine, monkeypatch):
    machine(512, tile=4096, workers=1)
    monkeypatch.setenv("QCOMPILE_CACHE_DIR", "off")  # a stored schedule would hide the difference
    circuit = qx.Circuit(24)
    for angles in circuit.parameter("angles", (24, 24)):
        for wire in range(24):
            circuit.rx(angles[wire], wire).ry(angles[wire], wire)
        for wire in range(23):
            circuit.cx(wire, wire + 1)
    searched = qx.compile(circuit).stats.sweeps
    monkeypatch.setattr(sweeps, "better_wires", lambda ahead, wires, fixed: wires)
    assert searched < 0.8 * qx.compile(circuit).stats.sweeps


def test_searched_tiles_give_the_same_results(machine):
    machine(128, tile=8, run=1, shared_tile=8)
    check(0, 10)


def test_the_first_operation_keeps_its_wires():
    first, others = Rotation(0b001, (Term(0.1, 0),)), 5 * [Rotation(0b110, (Term(0.1, 0),))]
    assert better_wires([first, *others], 0b011, 0) == 0b011

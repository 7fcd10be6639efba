"""The schedule for many ranks, and its estimates. Nothing here needs MPI."""

import json
import tracemalloc

import pytest

import qcompile as qx
from benchmarks.simulators.qcompile import build_circuit
from benchmarks.workloads import build
from qcompile import ir
from qcompile.cli import main
from qcompile.ir.interpreter import expectations
from qcompile.ir.limits import DEFAULT_LIMITS
from qcompile.ir.request import VALUE
from qcompile.passes.pipeline import Pipeline
from tests.helpers.oracle import Case, assert_close


def spread(circuit, output, ranks):
    module = Pipeline().simplify(qx.compile(circuit, output).module("lowered"))
    module = Pipeline().optimize(module, DEFAULT_LIMITS, VALUE, ranks)
    assert ir.parse(ir.to_text(module)) == module
    return module


@pytest.mark.parametrize("ranks", [2, 4, 8, 16])
@pytest.mark.parametrize("seed", range(3))
def test_spreading_keeps_the_meaning(seed, ranks):
    case = Case(seed, 9, 50)
    values = {"w": case.values}
    assert_close(ir.interpret(spread(case.circuit, qx.state(), ranks), values), case.state())
    module = spread(case.circuit, qx.expval(case.observable), ranks)
    state = ir.interpret(module, values).reshape(case.dims)
    assert_close(expectations(module.readouts[0].body, 1, state)[0], case.energy())


@pytest.mark.parametrize("name", ["tfim:40:8", "qft:40"])
def test_forty_qubits_need_few_exchanges_and_no_memory(name):
    circuit = build_circuit(build(name))
    tracemalloc.start()
    estimate = qx.compile(circuit).estimate(256)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert estimate.memory_bytes == 16 * 2**32
    assert 1 <= estimate.exchanges <= 2
    assert 0 < estimate.sent_bytes < estimate.exchanges * estimate.memory_bytes
    assert peak < 100 << 20


def test_controls_and_phases_on_global_wires_cost_no_traffic():
    circuit = qx.Circuit(12).rz(0.3, 0).rzz(0.2, 0, 1).cx(0, 5).crx(0.4, 1, 7).cz(1, 11).ccx(0, 1, 2)
    assert qx.compile(circuit, disable=["prune_light_cone"]).estimate(4).exchanges == 0


def test_an_estimate_counts_the_backward_pass_and_each_iteration():
    def estimate(layers, **keywords):
        circuit = qx.Circuit(36)
        with circuit.scan(circuit.parameter("w", (layers,))) as angle:
            for wire in range(36):
                circuit.ry(angle, wire).cz(wire, (wire + 1) % 36)
        return qx.compile(circuit, qx.expval(qx.Z(0)), dtype="complex64").estimate(64, **keywords)

    forward, longer, gradient = estimate(100), estimate(200), estimate(100, gradient=True)
    assert (forward.memory_bytes, gradient.memory_bytes) == (2**33 + 8, 2**34 + 8)
    assert longer.exchanges / forward.exchanges == pytest.approx(2, rel=0.02)
    assert gradient.sent_bytes / forward.sent_bytes == pytest.approx(3, rel=0.02)


@pytest.mark.parametrize(
    ("circuit", "ranks", "reason"),
    [
        (qx.Circuit(20), 6, "power of two, got 6"),
        (qx.Circuit(20), 0, "power of two, got 0"),
        (qx.Circuit(20), 2.5, "integer"),
        (qx.Circuit(3), 8, "too few qubits"),
        (qx.Circuit(dims=[3] * 9), 2, "a qudit is not supported"),
    ],
)
def test_an_estimate_refuses(circuit, ranks, reason):
    with pytest.raises(qx.QCompileError, match=reason):
        qx.compile(circuit).estimate(ranks)


def test_a_dry_run_from_the_command_line(tmp_path, capsys):
    path = tmp_path / "wide.qasm"
    path.write_text('OPENQASM 2.0; include "qelib1.inc"; qreg q[45]; h q;')
    assert main(["run", str(path), "--shots", "10", "--dry-run", "4096", "--json"]) == 0
    estimate = json.loads(capsys.readouterr().out)
    assert 0 < estimate["memory_bytes"] - 16 * 2**33 < 1 << 20
    assert estimate["exchanges"] == 1
    assert main(["run", str(path), "--shots", "10", "--dry-run", "4096"]) == 0
    assert "memory per rank" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("ranks 3", "power of two"),
        ("ranks 2 rotate X0 (1)", "only an exchange can move it"),
        ("ranks 2 exchange q1 with q2", "is not global"),
        ("ranks 4 exchange q0 with q1", "is not a local qubit"),
        ("ranks 4 exchange q0 q1 with q2", "a local wire for each global one"),
    ],
)
def test_the_rules_for_ranks(text, reason):
    with pytest.raises(qx.QCompileError, match=reason):
        ir.parse(f"wires 4 layout 0 1 2 3 {text}")

"""Each version of each stored format has a sample in tests/data, and the samples keep their meaning.

The samples that are not opened here are opened by the tests of their own format.
"""

import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import qcompile as qx
from qcompile import ir
from qcompile.formats import report
from qcompile.formats.json_form import circuits, header
from qcompile.formats.qasm3 import annotation
from qcompile.ir import printer
from qcompile.ir.parser import statements
from qcompile.training import checkpoint
from tests.helpers.paths import DATA, ROOT

NEWEST = {
    "checkpoint": checkpoint._VERSION,
    "circuit": header.VERSION,
    "ir": printer.VERSION,
    "observable": header.VERSION,
    "parameters": annotation._VERSION,
    "report": report.VERSION,
}
IR_SAMPLES = {path.name: path.read_text(encoding="utf-8") for path in sorted(DATA.glob("ir_version_*"))}


@pytest.mark.parametrize("kind", NEWEST)
def test_every_version_has_a_sample(kind):
    versions = range(1, NEWEST[kind] + 1)
    assert [version for version in versions if not list(DATA.glob(f"{kind}_version_{version}.*"))] == []


# IR text


@pytest.mark.parametrize("name", IR_SAMPLES)
def test_a_sample_of_ir_is_printed_with_its_own_version(name):
    module = ir.parse(IR_SAMPLES[name])
    text = ir.to_text(module)
    assert ir.parse(text) == module
    assert text.split()[1] == IR_SAMPLES[name].split()[1] == re.search(r"\d+", name)[0]


def test_the_samples_of_ir_have_every_statement_and_readout():
    manual = (ROOT / "docs" / "ir.md").read_text(encoding="utf-8")
    wanted = {*statements._HEADER_KEYWORDS, *statements._STATEMENTS, *re.findall(r"`read (\w+)", manual)}
    wanted |= {"limit", "given", "entrywise", "at", "inverted", "stop_gradient", "tanh"}
    assert wanted - set(re.findall(r"\w+", " ".join(IR_SAMPLES.values()))) == set()


def test_postselection_and_a_loop_on_outcomes():
    text = IR_SAMPLES["ir_version_2_dynamic.txt"]
    # The postselection keeps all of wire 0's level 0, and half of its level 1. Wire 2 ends at level 1.
    weights = np.array([0, np.cos(0.4) ** 2, 0, np.sin(0.4) ** 2 / 2])
    assert_allclose(qx.compile(ir.parse(text))(0.8), weights / weights.sum(), atol=1e-12)
    with pytest.raises(qx.QCompileError, match="limit of 3 iterations"):
        qx.compile(ir.parse(text.replace(" 50", " 3")))(0.8)


def test_tangents():
    state = ir.interpret(ir.parse(IR_SAMPLES["ir_version_2_tangents.txt"]), {"t": 0.8, "v": 3.0})
    cos, sin = np.cos(0.4), np.sin(0.4)
    assert_allclose(state.reshape(2, 2).T, [[cos, sin], [-1.5 * sin, 1.5 * cos]], atol=1e-12)


def test_the_readouts_of_a_matrix_product_state():
    circuit = qx.Circuit(2)
    circuit.ry(np.tanh(circuit.parameter("t")), 0).cx(0, 1)
    program = qx.compile(circuit, (qx.entropy([0]), qx.discarded_weight()), method="mps")
    assert ir.parse(IR_SAMPLES["ir_version_2_mps.txt"]) == program.module("lowered")


def test_a_reduced_state_and_a_variance():
    module = ir.parse(IR_SAMPLES["ir_version_1_readouts.txt"])
    density, variance = qx.compile(replace(module, readouts=module.readouts[:2]))()  # text has no target
    amplitudes = [np.sqrt(3) / 2, 0.5]
    assert_allclose(density, np.outer(amplitudes, amplitudes), atol=1e-12)
    assert_allclose(variance, 0.75, atol=1e-12)


# JSON


def test_the_samples_of_circuits_have_every_instruction_of_version_2():
    text = "".join(path.read_text(encoding="utf-8") for path in DATA.glob("circuit_version_2*"))
    assert [name for name in circuits._SINCE_VERSION_2 if f'"name": "{name}"' not in text] == []


def test_an_observable_of_version_2(tmp_path):
    sample, circuit = DATA / "observable_version_2.json", qx.Circuit(2).h(1)
    z, n = circuit.parameter("z", dtype=complex), circuit.parameter("n", dtype=int)
    energy = qx.compile(circuit, qx.expval(qx.load_observable(sample)))
    assert_allclose(energy({"z": 0.5 + 0.25j, "n": 3}), 3.25, atol=1e-12)
    qx.save(z.imag * qx.Z(0) + n * qx.X(1), tmp_path / "again.json")
    assert json.loads((tmp_path / "again.json").read_bytes()) == json.loads(sample.read_bytes())


# Checkpoints


def train_with_a_schedule(steps, **options):
    """Each step of descent on x²/2 multiplies x by 1 - stepsize."""

    def bowl(x):
        return x @ x / 2, x

    options |= {"optimizer": "gd", "validation": bowl, "validation_interval": 2}
    return qx.train(bowl, np.array([1.0, 2.0]), stepsize=lambda k: 1 / (k + 2), steps=steps, **options)


def test_a_checkpoint_with_a_schedule_and_a_validation_interval(tmp_path):
    path, steps = shutil.copy(DATA / "checkpoint_version_2_schedule.npz", tmp_path), []
    result = train_with_a_schedule(7, checkpoint=path, callback=lambda item: steps.append(item.step))
    assert steps == [6, 7] and len(result.validation_losses) == 4
    assert_allclose(result.params, [1 / 8, 2 / 8], rtol=1e-12)

"""OpenQASM against NumPy and Qiskit: random text of both versions, and random circuits saved and loaded.

Each seed is a whole case. `pytest tests/formats/test_campaign_qasm.py --campaign 0:5000` runs that range.
"""

import numpy as np
import pytest

import qcompile as qx
from qcompile._support.errors import InvalidValueError
from qcompile.frontend.gates.statements import instructions
from tests.helpers.oracle import assert_close
from tests.helpers.random_control_flow import RandomControlFlow, chances_of_recording
from tests.helpers.random_qasm import RandomText
from tests.helpers.round_trips import (
    NO_WEIGHTS,
    Replay,
    assert_is_the_case,
    assert_takes_the_same_noise,
    densities,
    draw_case,
    parametrize_seeds,
    random_state,
)

pytest.importorskip("openqasm3.parser")
pytest.importorskip("qiskit_qasm3_import")
qasm2, qasm3, quantum_info, passes = (
    pytest.importorskip(f"qiskit.{name}") for name in ("qasm2", "qasm3", "quantum_info", "transpiler.passes")
)
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::PendingDeprecationWarning")


def pytest_generate_tests(metafunc):
    parametrize_seeds(metafunc, quick=10, slow=150)


def state_in_qiskit(circuit, start):
    return quantum_info.Statevector(start).evolve(circuit.reverse_bits()).data


def value_of_input(name, values):
    """An input is named as in `rows_1_4`, or as in `x_` where `x` is a gate."""
    parameter, *index = name.rstrip("_").split("_")
    return float(np.asarray(values[parameter])[tuple(map(int, index))])


@pytest.mark.parametrize("version", [2, 3])
def test_random_text(seed, version):
    random = np.random.default_rng([seed, version])
    drawn = RandomText(random, version)
    found, start = Replay.of(qx.loads(drawn.text), {}), random_state(random, 2 ** len(drawn.qubits))
    if drawn.bits:
        assert_close(densities(found, {}, start), densities(drawn.expected, {}, start))
        return
    state = found.state(NO_WEIGHTS, start)
    assert_close(state, drawn.expected.state(NO_WEIGHTS, start))
    if version == 2:
        further = [each for each in qasm2.LEGACY_CUSTOM_INSTRUCTIONS if each.name not in drawn.defined]
        assert_close(state, state_in_qiskit(qasm2.loads(drawn.text, custom_instructions=further), start))


@pytest.mark.slow
def test_random_control_flow(seed):
    drawn = RandomControlFlow(np.random.default_rng(seed), depth=2 if seed % 8 == 4 else 1)
    assert_close(chances_of_recording(qx.loads(drawn.text)._recording.statements), drawn.chances)


def test_a_saved_circuit(seed, tmp_path):
    case, values = draw_case(np.random.default_rng(seed), qudits=False, noise=False)
    path, steps = (
        tmp_path / "circuit.qasm",
        [step for step, _ in instructions(case.circuit._recording.statements)],
    )
    is_empty = any(0 in shape for shape in case.shapes.values())
    is_unmeasured = sum(step.name == "measure" for step in steps) < len(case.bit_levels)
    if case.confusion is not None or is_empty or is_unmeasured:
        with pytest.raises(InvalidValueError, match=r"readout error|empty parameter|never measured"):
            qx.save(case.circuit, path)
        return
    qx.save(case.circuit, path)
    loaded = qx.load(path)
    assert_is_the_case(loaded, case, values)
    assert_takes_the_same_noise(loaded, case, values)
    # Qiskit's importer is slow, reads no functions, and has no state for a dynamic circuit.
    if seed % 4 == 0 and "sin(" not in path.read_text() and not (case.names or case.terminal):
        imported, start = qasm3.loads(path.read_text()), random_state(case.random, case.size)
        numbers = {each: value_of_input(each.name, values) for each in imported.parameters}
        bound = passes.UnrollForLoops()(imported.assign_parameters(numbers))
        assert_close(state_in_qiskit(bound, start), case.state(values, start))

import io
import json
import math
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import qcompile as qx
from qcompile import ir
from qcompile.cli import bench, main
from qcompile.formats import save

FILES = {
    "tilt.qasm": "qreg q[3];\nry(0.3) q[0];\ncx q[0],q[1];\nry(2*0.4) q[2];\n",
    "measured.qasm": "qreg q[3]; creg c[2]; x q[0]; h q[1]; measure q[0] -> c[1]; measure q[2] -> c[0];",
    "flat.qasm": "qreg q[6]; h q;",
    "wide.qasm": "qreg q[60]; h q;",
    "broken.qasm": "qreg q[2];\ncx q[0],q[2];\n",
    "energy.data": "2 [] +\n1 [Z1] +\n0.5 [X2]\n",
    "complex.data": "1j [Z0]",
    "energy.csv": "label,coefficient\nIII,2\nIZI,1\nXII,0.5\n",
    "far.data": "1 [Z7]",
}
ENERGY = 2 + math.cos(0.3) + 0.5 * math.sin(0.8)
GRADIENT = [-math.sin(0.3), 0.5 * math.cos(0.8)]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    circuit = qx.Circuit(3)
    a, b = circuit.parameter("a"), circuit.parameter("b", (2, 1))
    save(circuit.ry(a, 0).cx(0, 1).ry(b[0, 0] + 2 * b[1, 0], 2), "free.json")


@pytest.fixture
def qcompile(capsys):
    def succeed(line, *paths):
        status = main([*line.split(), *map(str, paths)])
        output, errors = capsys.readouterr()
        assert (status, errors) == (0, "")
        return json.loads(output) if "--json" in line else output

    return succeed


def rows(text):
    return [line.split() for line in text.splitlines()]


def test_the_h4_energy(qcompile, corpus):
    folder = corpus / "tangelo"
    output = qcompile("run", folder / "H4_UCCSD.qasm", "--observable", folder / "mol_H4_qubitham.data")
    assert output == "-1.97783736\n"


@pytest.mark.parametrize("options", ["", "--no-fusion", "--threads 1", "--device cpu"])
def test_json_has_full_precision(qcompile, options):
    result = qcompile(f"run tilt.qasm --observable energy.data --json {options}")
    assert result == {"expval": pytest.approx(ENERGY, abs=1e-13)}


def test_dtype_sets_the_precision(qcompile):
    result = qcompile("run tilt.qasm --observable energy.data --json --dtype complex64")
    assert 1e-13 < abs(result["expval"] - ENERGY) < 5e-5


def test_gradients_follow_the_file_order(qcompile):
    assert qcompile("run tilt.qasm --observable energy.data --grad --json") == {
        "expval": pytest.approx(ENERGY, abs=1e-10),
        "gradient": pytest.approx(GRADIENT, abs=1e-10),
        "angles": [{"gate": "ry", "line": 2, "value": 0.3}, {"gate": "ry", "line": 4, "value": 0.8}],
    }
    assert rows(qcompile("run tilt.qasm --observable energy.data --grad")) == [
        [f"{ENERGY:.8f}"],
        [],
        ["gate", "line", "angle", "gradient"],
        ["ry", "2", "0.30000000", f"{GRADIENT[0]:.8f}"],
        ["ry", "4", "0.80000000", f"{GRADIENT[1]:.8f}"],
    ]


def test_label_order_says_which_end_is_wire_0(qcompile):
    line = "run tilt.qasm --observable energy.csv --json --label-order"
    assert qcompile(f"{line} wire0_last")["expval"] == pytest.approx(ENERGY, abs=1e-13)
    assert qcompile(f"{line} wire0_first")["expval"] == pytest.approx(2 + math.cos(0.3), abs=1e-13)


def test_a_files_parameters_are_given_and_differentiated(qcompile):
    line = "run free.json --observable energy.data --param b=0.2,0.3 --param a=0.3 --grad"
    assert qcompile(f"{line} --json") == {
        "expval": pytest.approx(ENERGY, abs=1e-10),
        "gradient": {
            "a": pytest.approx(GRADIENT[0], abs=1e-10),
            "b": [pytest.approx([GRADIENT[1] * factor], abs=1e-10) for factor in (1, 2)],
        },
        "parameters": {"a": 0.3, "b": [[0.2], [0.3]]},
    }
    assert rows(qcompile(line))[2:] == [
        ["parameter", "value", "gradient"],
        ["a", "0.30000000", f"{GRADIENT[0]:.8f}"],
        ["b[0,0]", "0.20000000", f"{GRADIENT[1]:.8f}"],
        ["b[1,0]", "0.30000000", f"{2 * GRADIENT[1]:.8f}"],
    ]
    assert ir.parse(qcompile("dump free.json --observable energy.data --adjoint")).adjoint
    assert ["gates", "3"] in rows(qcompile("bench free.json --param a=1 --param b=2,3 --no-fusion"))


def test_an_observable_may_have_parameters_of_its_own(qcompile):
    save(qx.Circuit(1).parameter("field") * qx.Z(1), "field.json")
    result = qcompile("run tilt.qasm --observable field.json --param field=2 --grad --json")
    assert result["expval"] == pytest.approx(2 * math.cos(0.3), abs=1e-10)
    assert result["gradient"] == pytest.approx({"field": math.cos(0.3)}, abs=1e-10)


def test_json_without_parameters_is_differentiated_by_its_angles(qcompile):
    circuit = qx.Circuit(3).ry(0.3, 0).cx(0, 1)
    with circuit.repeat(2):
        circuit.ry(0.4, 2)
    save(circuit, "fixed.json")
    assert qcompile("run fixed.json --observable energy.data --grad --json") == {
        "expval": pytest.approx(ENERGY, abs=1e-10),
        "gradient": pytest.approx([GRADIENT[0], 2 * GRADIENT[1]], abs=1e-10),
        "angles": [{"gate": "ry", "line": 6, "value": 0.3}, {"gate": "ry", "line": 9, "value": 0.4}],
    }


@pytest.mark.parametrize(("dims", "outcome"), [([3, 2, 4], "203"), ([3, 2, 12], "2,0,11")])
def test_outcomes_of_qudits_are_named_as_their_counts_are(qcompile, dims, outcome):
    save(qx.Circuit(dims=dims).shift(0, 2).shift(2, -1), "qudits.json")
    assert qcompile("run qudits.json --json") == {"probabilities": {outcome: 1}}
    assert qcompile("run qudits.json --json --shots 3") == {"counts": {outcome: 3}}


def test_param_moves_the_point_of_the_gradient(qcompile):
    result = qcompile("run tilt.qasm --observable energy.data --grad --json --param angles=-1,0")
    assert result["gradient"] == pytest.approx([math.sin(1), 0.5], abs=1e-10)
    assert [angle["value"] for angle in result["angles"]] == [-1, 0]


@pytest.mark.parametrize("dtype", ["complex128", "complex64"])
def test_possible_outcomes_are_listed_likeliest_first(qcompile, dtype):
    a, b = math.sin(0.15) ** 2, math.sin(0.4) ** 2
    expected = {"000": (1 - a) * (1 - b), "001": (1 - a) * b, "110": a * (1 - b), "111": a * b}
    result = qcompile(f"run tilt.qasm --json --dtype {dtype}")["probabilities"]
    assert list(result) == list(expected)
    assert result == pytest.approx(expected, abs=1e-10 if dtype == "complex128" else 5e-5)


def test_outcomes_are_over_the_measured_bits(qcompile):
    assert rows(qcompile("run measured.qasm")) == [["outcome", "probability"], ["01", "1.00000000"]]
    assert rows(qcompile("run measured.qasm --shots 7")) == [["outcome", "count"], ["01", "7"]]


def test_a_long_list_of_outcomes_says_what_it_leaves_out(qcompile):
    _, *listed, last = rows(qcompile("run flat.qasm"))
    assert [probability for _, probability in listed] == ["0.01562500"] * 32
    assert last == ["others", "0.50000000"]
    assert qcompile("run flat.qasm --json")["others"] == {"outcomes": 32, "probability": pytest.approx(0.5)}


def test_unlikely_outcomes_are_not_lost(qcompile, tmp_path):
    (tmp_path / "rare.qasm").write_text("qreg q[1]; ry(2e-9) q;")
    assert rows(qcompile("run rare.qasm"))[1:] == [["0", "1.00000000"], ["1", "1.00000000e-18"]]
    (tmp_path / "tail.qasm").write_text("qreg q[5]; qreg r[1]; h q; ry(2e-4) r;")
    assert rows(qcompile("run tail.qasm"))[-1] == ["others", "9.99999997e-09"]


def test_rounding_errors_are_not_outcomes(qcompile, tmp_path):
    (tmp_path / "flip.qasm").write_text("qreg q[1]; rx(0.3) q; ry(pi) q; rx(0.3) q;")
    assert qcompile("run flip.qasm --json") == {"probabilities": {"1": pytest.approx(1)}}


def test_small_values_and_gradients_keep_their_digits(qcompile, tmp_path):
    (tmp_path / "joules.data").write_text("4e-18 [Z0]")
    value, _, _, row, idle = rows(qcompile("run tilt.qasm --observable joules.data --grad"))
    expected = [4e-18 * math.cos(0.3), -4e-18 * math.sin(0.3)]
    assert [float(value[0]), float(row[-1])] == pytest.approx(expected, rel=1e-8, abs=0)
    assert idle[-1] == "0.00000000"
    line = "run free.json --observable joules.data --param a=1e-10 --param b=0,0 --grad"
    assert rows(qcompile(line))[3] == ["a", "1.00000000e-10", "-4.00000000e-28"]


def test_a_seed_repeats_the_counts(qcompile):
    first, again, other = (qcompile(f"run flat.qasm --shots 500 --seed {seed} --json") for seed in (0, 0, 1))
    assert first == again != other
    assert sum(first["counts"].values()) == 500


def test_each_stage_dumps_ir_that_parses(qcompile):
    options = [f"--stage {stage}" for stage in ("lowered", "scheduled")] + ["--stage scheduled --adjoint"]
    texts = [qcompile(f"dump tilt.qasm --observable energy.data {option}") for option in options]
    assert [ir.parse(text).adjoint for text in texts] == [False, False, True]
    assert ["sweep" in text for text in texts] == [False, True, True]
    assert qcompile("dump tilt.qasm") == qcompile("dump tilt.qasm --stage optimized")


def test_generated_code_is_dumped(qcompile):
    line = "dump tilt.qasm --observable energy.data --stage llvm"
    forward, backward = qcompile(line), qcompile(f"{line} --adjoint")
    assert "define" in forward and "define" in backward
    assert forward != backward
    assert "ret" in qcompile("dump tilt.qasm --stage asm")


@pytest.mark.parametrize("options", ["", "--observable energy.data"])
def test_bench_compares_fusion_on_and_off(qcompile, options):
    header, *lines = rows(qcompile(f"bench tilt.qasm {options}"))
    table = {line[0]: line[1:] for line in lines if line}
    assert header == ["fused+skip", "fused", "unfused+skip", "unfused"]
    assert table["gates"] == ["3"] * 4
    sweeps = list(map(int, table["sweeps"]))
    assert max(sweeps[:2]) < min(sweeps[2:])
    assert float(table["largest"][-1]) < 1e-10


def test_bench_credits_each_gain_to_its_own_cause(qcompile, monkeypatch):
    compile_program, seconds = qx.compile, []

    def compile_with_a_time(*arguments, disable, **options):
        """Fusion makes a program twice as fast, and skipping five times."""
        unfused, unskipped = "schedule_sweeps" in disable, "skip_zero_tiles" in disable
        seconds.append((2 if unfused else 1) * (5 if unskipped else 1))
        return compile_program(*arguments, disable=disable, **options)

    monkeypatch.setattr(qx, "compile", compile_with_a_time)
    monkeypatch.setattr(bench, "_best_time", lambda *_: seconds[-1])
    assert [line for line in qcompile("bench tilt.qasm").splitlines() if line.startswith("speed-up")] == [
        "speed-up from fusion: 2.00x alone, 2.00x when empty tiles are skipped",
        "speed-up from skipping empty tiles: 5.00x alone, 5.00x when gates are fused",
        "speed-up from both: 10.00x",
    ]


def test_bench_takes_a_method_without_sweeps(qcompile):
    report = qcompile("bench tilt.qasm --observable energy.data --method mps --json")
    assert report["largest_difference"] < 1e-12


def test_bench_times_the_gradient_and_each_pass(qcompile):
    line = "bench tilt.qasm --observable energy.data --grad"
    report = qcompile(f"{line} --json")
    assert list(report["modes"]) == ["fused+skip", "fused", "unfused+skip", "unfused"]
    assert all(mode["gradient_seconds"] > 0 < mode["seconds"] for mode in report["modes"].values())
    assert report["largest_difference"] < 1e-12
    assert set(report["passes"]) == set(qx.passes.__all__)
    assert report["passes"]["pack_qudits"]["effect"] == "none"
    assert report["passes"]["schedule_sweeps"]["sweeps"] > report["modes"]["fused+skip"]["sweeps"]
    text = qcompile(line)
    assert "speed-up of the gradient" in text
    assert [row[-1][-1] for row in rows(text) if row[:1] == ["schedule_sweeps"]] == ["x"]


def test_passes_and_methods_are_chosen_as_in_compile(qcompile):
    circuit = qx.load("tilt.qasm")
    disabled = qcompile("dump tilt.qasm --stage scheduled --disable schedule_sweeps --disable fuse_dense")
    expected = qx.compile(circuit, disable=["schedule_sweeps", "fuse_dense"]).ir("scheduled")
    assert disabled == expected != qcompile("dump tilt.qasm --stage scheduled")
    assert "doubled" in qcompile("dump tilt.qasm --method density")
    assert qcompile("run tilt.qasm --method density") == qcompile("run tilt.qasm")
    assert "'density', because it was asked for" in qcompile("dump tilt.qasm --method density --explain")


def test_a_dump_after_a_pass_names_the_lines_of_its_gates(qcompile):
    Path("pair.qasm").write_text("qreg q[2];\ncx q[0],q[1];\nrz(0.5) q[1];\ncx q[0],q[1];")
    text = qcompile("dump pair.qasm --stage recognize_rotations --origins")
    assert "rotate Z0 Z1 (0.5)  # gates 0, 1, 2 (pair.qasm:2, 3, 4)" in text


@pytest.mark.parametrize("options", ["", "--shots 100 --seed 3"])
def test_a_dump_runs_like_its_circuit(qcompile, options):
    Path("tilt.ir").write_text("# saved from dump\n" + qcompile("dump tilt.qasm"))
    assert qcompile(f"run tilt.ir {options}") == qcompile(f"run tilt.qasm {options}")


def test_ir_text_is_differentiated_benchmarked_and_printed(qcompile):
    body = "wires 1 parameter $t rotate X0 ($t) read expval 1 { observe Z0 (1) -> 0 }"
    Path("one.ir").write_text(body)
    result = qcompile("run one.ir --grad --param t=0.3 --json")
    assert np.allclose([result["expval"], result["gradient"]["t"]], [np.cos(0.3), -np.sin(0.3)])
    assert "speed-up of the gradient" in qcompile("bench one.ir --grad --param t=0.3")
    Path("two.ir").write_text(f"{body} read state")
    mean, state = qcompile("run two.ir --param t=0.3 --json")["readouts"]
    assert np.isclose(mean["expval"], np.cos(0.3))
    assert np.allclose(state["state"], [[np.cos(0.15), 0], [0, -np.sin(0.15)]])


def test_bad_ir_text_is_refused_with_its_line(qcompile, capsys):
    Path("bad.ir").write_text("qcompile-ir 1\nwires 1\nrotate X3 (0.1)\nread state")
    assert main(["run", "bad.ir"]) == 2
    assert "bad.ir: line 3," in capsys.readouterr().err


def test_bench_sets_each_sweep_beside_the_ceilings(qcompile):
    lines = rows(qcompile("bench tilt.qasm --no-fusion"))
    sweeps = [line for line in lines if line and line[0].isdecimal()]
    assert [line[:3] for line in sweeps] == [[str(number), "1", "1"] for number in (1, 2, 3)]
    assert all(line[6].endswith("%") and line[8].endswith("%") for line in sweeps)
    assert lines[-1][:4] == ["ceilings", "on", "1", "thread:"]


def test_bench_without_fusion_has_one_column(qcompile):
    assert rows(qcompile("bench tilt.qasm --no-fusion"))[:2] == [["unfused"], ["gates", "3"]]


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("", "required"),
        ("walk tilt.qasm", "invalid choice: 'walk'"),
        ("run", "FILE"),
        ("run tilt.qasm --obs energy.data", "unrecognized arguments"),
        ("run absent.qasm", "absent.qasm: cannot be read"),
        ("dump broken.qasm", "broken.qasm: line 2, column 11: index 2"),
        ("bench energy.data", "energy.data: line 1, column 1"),
        ("run tilt.qasm --observable tilt.qasm", "tilt.qasm: line 1, column 1"),
        ("run tilt.qasm --observable complex.data", "not Hermitian"),
        ("run tilt.qasm --observable far.data", "wire 7"),
        ("run tilt.qasm --grad", "--grad needs --observable"),
        ("run flat.qasm --grad --observable energy.data", "no top-level gate has an angle"),
        ("run tilt.qasm --shots 5 --grad --observable energy.data", "--shots cannot be used with --grad"),
        ("run tilt.qasm --shots 0", "from 1 up"),
        ("run tilt.qasm --shots 1e3", "from 1 up"),
        ("run tilt.qasm --shots 1000000000000000", "fewer wires or shots"),
        (f"run tilt.qasm --shots {2**53}", "below 2^53"),
        ("run tilt.qasm --param theta=9**9**9", "expected NAME=NUMBER"),
        ("run tilt.qasm --seed -1", "from 0 up"),
        ("run tilt.qasm --threads 0", "from 1 up"),
        ("run tilt.qasm --dtype float32", "invalid choice"),
        ("run tilt.qasm --device abacus", "abacus"),
        ("run tilt.qasm --param theta", "expected NAME=NUMBER"),
        ("run tilt.qasm --param theta=1", "theta"),
        ("run tilt.qasm --param a=1 --param a=2", "twice"),
        ("run tilt.qasm --observable energy.data --grad --param angles=1,2,3", "shape"),
        ("run tilt.qasm --observable energy.data --grad --param angles=1,nan", "finite"),
        ("run tilt.qasm --observable energy.csv", "give --label-order wire0_first if"),
        ("run tilt.qasm --observable energy.csv --label-order little", "invalid choice"),
        ("run tilt.qasm --label-order wire0_last", "--label-order needs --observable"),
        ("run tilt.qasm --observable free.json", "holds a circuit, not an observable"),
        ("run free.json --param b=1,2", "parameter 'a' needs one number, and --param NAME=VALUE gives it 0"),
        ("run free.json --param a=1,2 --param b=1,2", "'a' needs one number"),
        ("bench free.json --param a=1 --param b=1", "'b' needs 2 numbers, for its shape (2, 1)"),
        ("run wide.qasm", "memory"),
        ("dump tilt.qasm --adjoint", "--adjoint needs --observable"),
    ],
)
def test_bad_input_gets_one_message_and_status_2(capsys, line, reason):
    assert main(line.split()) == 2
    output, errors = capsys.readouterr()
    assert output == ""
    (message,) = errors.splitlines()
    assert message.startswith("qcompile: error: ")
    assert reason in message


def test_a_name_that_the_terminal_cannot_show_is_escaped(monkeypatch):
    circuit = qx.Circuit(1)
    save(circuit.rx(circuit.parameter("θ"), 0), "greek.json")
    monkeypatch.setattr(sys, "stdout", terminal := io.TextIOWrapper(io.BytesIO(), "ascii"))
    assert main(["dump", "greek.json"]) == 0
    assert rb"\u03b8" in terminal.buffer.getvalue()


def test_help_loads_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "qcompile", "run", "--help"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.split("|")[-1].strip().partition(".")[0] for line in process.stderr.splitlines()}
    assert "--observable" in process.stdout
    assert "qcompile" in loaded
    assert not loaded & {"numba", "llvmlite", "scipy", "networkx"}


@pytest.mark.skipif(sys.platform == "win32", reason="Windows reports a closed pipe differently")
def test_a_closed_pipe_is_quiet():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "qcompile", "dump", "tilt.qasm"]
    process = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert (process.returncode, process.stderr) == (141, "")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_disk_is_reported():
    command = [sys.executable, "-m", "qcompile", "dump", "tilt.qasm"]
    with open("/dev/full", "w") as full:
        process = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    (message,) = process.stderr.splitlines()
    assert message.startswith("qcompile: error: cannot write the output")
    assert process.returncode == 1

"""Parity reports, and every rule of `qcompile compare`."""

import json
import math
from dataclasses import replace
from pathlib import Path

import pytest

from qcompile.cli import main
from qcompile.formats import report, source
from tests.helpers.paths import DATA

SAMPLE = DATA / "report_version_1.json"
METRICS = {"energy": -3.0, "loss": 0.0, "sample_total_variation": 0.03}
FIELDS = {"seed": 0, "steps": 10, "dtype": "complex128", "backend": "cpu", "adapter": "a CPU", "fusion": True}


def save(folder, name="vqe", **changes):
    fields = {"version": 1, "example": name, **FIELDS, "metrics": METRICS, **changes}
    Path(folder).mkdir(exist_ok=True)
    Path(folder, f"{name}.json").write_text(json.dumps(fields, indent=1))


@pytest.fixture(autouse=True)
def folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save("reference", fusion=False)
    save("candidate")


@pytest.fixture
def compare(capsys):
    def summary(line="reference candidate"):
        status = main(["compare", *line.split()])
        output, errors = capsys.readouterr()
        result = json.loads(output, parse_constant=pytest.fail)
        assert (status, result["passed"]) == ((1, False) if result["failures"] else (0, True))
        assert errors.splitlines() == [f"qcompile: {failure}" for failure in result["failures"]]
        return result

    return summary


@pytest.fixture
def refusal(capsys):
    def message(line="reference candidate"):
        assert main(["compare", *line.split()]) == 2
        output, errors = capsys.readouterr()
        assert output == "" and len(errors.splitlines()) == 1
        return errors

    return message


def test_version_1_is_read_and_written():
    sample = report.read(source.from_file(SAMPLE))
    assert (sample.example, sample.seed, sample.steps, sample.fusion) == ("grover_sat", 0, 2, True)
    assert sample.metrics["success_probability"] == pytest.approx(121 / 128)
    assert report.write(sample) == SAMPLE.read_text()


def test_a_metric_that_is_not_finite_is_written_as_null():
    text = report.write(replace(report.read(source.from_file(SAMPLE)), metrics={"loss": math.inf}))
    assert json.loads(text)["metrics"] == {"loss": None}
    assert math.isnan(report.read(source.from_text(text)).metrics["loss"])


def test_the_largest_difference_is_over_metrics_and_candidates(compare):
    save("candidate", metrics=METRICS | {"energy": -3.0001, "loss": 2e-5})
    save("gpu", backend="cuda", adapter="a GPU", fusion=False, metrics=METRICS | {"energy": -2.9997})
    for folder, fusion in [("reference", False), ("candidate", True)]:
        save(folder, "other", fusion=fusion)
    save("gpu", "other", backend="cuda")
    largest = {"other": 0, "vqe": pytest.approx(3e-4)}
    assert compare("reference candidate gpu") == {
        "passed": True,
        "largest_difference": largest,
        "failures": [],
    }


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    ("metric", "allowed"), [("energy", 6.5e-4), ("loss", 5e-5), ("sample_total_variation", 0.02)]
)
def test_the_edge_of_the_tolerance(compare, metric, allowed, sign):
    save("candidate", metrics=METRICS | {metric: METRICS[metric] + sign * 0.9999 * allowed})
    assert compare()["passed"]
    save("candidate", metrics=METRICS | {metric: METRICS[metric] + sign * 1.0001 * allowed})
    (failure,) = compare()["failures"]
    assert f"{metric!r} is" in failure and f"may by {allowed:.3g}" in failure


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"example": "other"}, "it is the report of 'other', not of 'vqe'"),
        ({"seed": 1}, "seed is 1, and the reference's is 0"),
        ({"steps": 11}, "steps is 11, and the reference's is 10"),
        ({"dtype": "complex64"}, "dtype is 'complex64'"),
        ({"fusion": False}, "it ran on cpu with fusion off, as the reference did"),
        ({"metrics": METRICS | {"extra": 1}}, "the metric 'extra' is not in the reference"),
        ({"metrics": {"energy": -3, "loss": 0}}, "the metric 'sample_total_variation' is only in"),
        *(
            ({"metrics": METRICS | {"loss": value}}, "the metric 'loss' is not finite")
            for value in (None, math.nan, math.inf)
        ),
    ],
)
def test_a_mismatch_in_any_candidate_fails(compare, changes, reason):
    save("second", **changes)
    (failure,) = compare("reference candidate second")["failures"]
    assert failure.startswith(f"{Path('second/vqe.json')}: {reason}")


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"backend": "cuda"}, "a reference must come from 'cpu'"),
        ({"metrics": METRICS | {"energy": math.inf}}, "the metric 'energy' is not finite"),
    ],
)
def test_a_faulty_reference_fails(compare, changes, reason):
    save("reference", fusion=False, **changes)
    (failure,) = compare()["failures"]
    assert failure.startswith(f"{Path('reference/vqe.json')}: {reason}")


def test_a_directory_is_not_its_own_candidate(compare):
    assert not compare("reference reference")["passed"]


@pytest.mark.parametrize("folder", ["cpu", "cpu-fusion", "cuda", "cuda-fusion", "cuda-results"])
@pytest.mark.parametrize("setting", ["cpu-fusion", "cuda", "cuda-fusion"])
def test_a_directorys_name_must_be_true(compare, monkeypatch, folder, setting):
    save(folder, backend=setting.removesuffix("-fusion"), fusion=setting.endswith("-fusion"))
    truthful = folder in (setting, "cuda-results")
    assert compare(f"reference {folder}/")["passed"] == truthful
    monkeypatch.chdir(folder)
    assert compare("../reference .")["passed"] == truthful


@pytest.mark.parametrize(("has", "lacks"), [("reference", "candidate"), ("candidate", "reference")])
def test_a_missing_report_fails_unless_it_is_not_selected(compare, has, lacks):
    save(has, "other")
    result = compare()
    assert result["failures"] == [f"{Path(lacks, 'other.json')}: the report is missing"]
    assert result["largest_difference"] == {"other": None, "vqe": 0}
    assert compare("reference candidate --example vqe")["passed"]


def test_an_example_that_nobody_ran_fails(compare):
    assert len(compare("reference candidate --example vqe --example vqa")["failures"]) == 2


def test_an_empty_selection_and_a_missing_directory_are_refused(refusal):
    Path("empty").mkdir()
    assert "nothing to compare" in refusal("empty empty")
    assert "absent: cannot be read" in refusal("reference absent")
    assert "as a directory" in refusal("reference candidate/vqe.json")
    assert "CANDIDATE_DIR" in refusal("reference")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_report_may_have_passed_through_other_tools(compare, encoding):
    fields = {"metrics": METRICS, "example": "vqe", **FIELDS, "steps": 10.0, "note": "no version"}
    Path("candidate/vqe.json").write_text(json.dumps(fields, indent="\t"), encoding, newline="\r\n")
    Path("candidate/._vqe.json").write_bytes(b"\0\5")
    Path("candidate/notes.txt").write_text("notes")
    assert compare()["passed"]


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"version": 2}, "it has version 2"),
        ({"backend": "CPU"}, "'backend' must be one of cpu, cuda, not 'CPU'"),
        ({"fusion": "false"}, "'fusion' must be true or false"),
        ({"seed": False}, "'seed' must be a whole number"),
        ({"steps": 10.5}, "'steps' must be a whole number"),
        ({"metrics": {}}, "it has no metrics"),
        ({"metrics": [1]}, "'metrics' must be an object"),
        ({"metrics": {"loss": "0.1"}}, "the metric 'loss' must be a number"),
        ({"metrics": {"loss": True}}, "the metric 'loss' must be a number"),
        ({"metrics": {"loss": 10**400}}, "too large"),
    ],
)
def test_a_wrong_field_is_refused(refusal, changes, reason):
    save("candidate", **changes)
    message = refusal()
    assert "vqe.json: is not a parity report" in message and reason in message


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("", "line 1, column 1: this is not valid JSON"),
        ('{\n"seed": ', "line 2, column 9: this is not valid JSON"),
        ("[]", "expected an object"),
        ('{"example": "vqe"}', "it lacks 'seed', 'steps'"),
        ('{"seed": 0, "seed": 1}', "the key 'seed' appears twice"),
        pytest.param("[" * 200_000, "vqe.json: ", id="deep"),
    ],
)
def test_a_broken_file_is_refused(refusal, text, reason):
    Path("candidate/vqe.json").write_text(text)
    assert reason in refusal()

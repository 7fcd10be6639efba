"""Random circuits and observables, saved as JSON and loaded again, against the NumPy oracle.

Each seed is a whole case. `pytest tests/formats/test_campaign_json.py --campaign 0:5000` runs that range.
"""

import json

import numpy as np

import qcompile as qx
from qcompile.ir.expression import evaluate
from tests.helpers.oracle import apply, assert_close, word_matrix
from tests.helpers.round_trips import (
    assert_is_the_case,
    assert_takes_the_same_noise,
    draw_case,
    parametrize_seeds,
)
from tests.programs.test_campaign import draw_observable


def pytest_generate_tests(metafunc):
    parametrize_seeds(metafunc, quick=15, slow=200)


def test_a_saved_circuit_and_observable(seed, tmp_path):
    case, values = draw_case(np.random.default_rng(seed), qudits=True, noise=True)
    qx.save(case.circuit, tmp_path / "circuit.json")
    loaded = qx.load(tmp_path / "circuit.json")
    assert_is_the_case(loaded, case, values)
    assert_takes_the_same_noise(loaded, case, values)

    observable, terms = draw_observable(case)
    qx.save(observable, tmp_path / "observable.json")
    identity = np.eye(case.size).reshape(*case.dims, -1)
    expected = sum(
        factor(values["w"]) / 4 * apply(identity, matrix, wires) for factor, matrix, wires, _ in terms
    )
    assert_close(applied(qx.load_observable(tmp_path / "observable.json"), values, identity), expected)
    check_a_table_of_labels(case.random, tmp_path / "table.json")


def applied(observable, values, tensor):
    """From the terms that an observable holds."""
    total = np.zeros_like(tensor, complex)
    for (flips, signs, factors), number in observable._weights().items():
        letters = ["IZXY"[2 * (flips >> wire & 1) + (signs >> wire & 1)] for wire in range(tensor.ndim - 1)]
        image = tensor
        for wire, letter in enumerate(letters):
            image = image if letter == "I" else apply(image, word_matrix(letter), [wire])
        total += number * np.prod([evaluate(each, values, {}) for each in factors]) * image
    for number, factors, parts in observable._matrices:
        image = tensor
        for part in reversed(parts):
            image = apply(image, part.matrix.array, part.wires)
        total += number * np.prod([evaluate(each, values, {}) for each in factors]) * image
    return total


def check_a_table_of_labels(random, path):
    """As other programs write one: in any arrangement, with words that repeat or cancel."""
    width, order = random.integers(1, 4), str(random.choice(["wire0_first", "wire0_last"]))
    labels = ["".join(random.choice(list("IIXYZ"), width)) for _ in range(random.integers(1, 6))]
    numbers = random.choice([0, 1, -1, 4e-18, 1234.5, random.normal()], len(labels)).tolist()
    pairs = list(zip(labels, numbers, strict=True))
    arrangements = [
        pairs,
        [(str(number), label.lower()) for label, number in pairs],
        {
            "name": "H2",
            "terms": [{"coeff": [number, 0], "pauli": label, "note": "fit"} for label, number in pairs],
        },
        {"coeffs": numbers, "labels": labels, "num_qubits": int(width)},
        {"label": dict(enumerate(labels)), "weight": dict(enumerate(numbers))},
        {"columns": ["label", "coeff"], "index": list(range(len(pairs))), "data": pairs},
    ]
    path.write_text(json.dumps(arrangements[random.integers(len(arrangements))]))
    step = 1 if order == "wire0_first" else -1
    expected = sum(number * word_matrix(label[::step]) for label, number in pairs)
    assert_close(qx.load_observable(path, label_order=order).matrix(width), expected)

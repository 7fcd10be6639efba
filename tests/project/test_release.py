"""What release 0.1.0 documents is still there: its names, arguments, attributes and flags."""

import ast
import importlib
import inspect
from functools import reduce

import numpy as np
import pytest

import qcompile as qx
from qcompile.cli import main
from tests.helpers.paths import DATA

LINES = (DATA / "api_release_0.1.0.txt").read_text(encoding="utf-8").splitlines()[1:]
EXTRAS = {"qcompile.torch", "qcompile.jax", "qcompile.qiskit", "qcompile.pennylane"}

COMPILE_FLAGS = "--observable --label-order --dtype --device --threads --no-fusion"
FLAGS = {
    "run": f"{COMPILE_FLAGS} --param --grad --shots --seed --json --mpi --dry-run",
    "dump": f"{COMPILE_FLAGS} --stage --adjoint lowered optimized scheduled llvm asm ptx",
    "bench": f"{COMPILE_FLAGS} --param",
    "compare": "--example",
    "cache": "info clear",
    "devices": "",
}


def accepts_every_call(function, released):
    """Whether each call that the released arguments allowed binds as it did, with the same defaults."""
    old = ast.parse(f"def f({released}): pass").body[0].args
    new = {name: each for name, each in inspect.signature(function).parameters.items() if name != "self"}
    positional = [name for name, each in new.items() if each.kind == each.POSITIONAL_OR_KEYWORD]
    defaults = dict(zip(reversed(old.args), reversed(old.defaults), strict=False))
    defaults |= dict(zip(old.kwonlyargs, old.kw_defaults, strict=True))
    for argument, default in defaults.items():
        if argument.arg not in new or (default and new[argument.arg].default is inspect.Parameter.empty):
            return False
        if (
            default
            and not isinstance(default, ast.Call)
            and new[argument.arg].default != ast.literal_eval(default)
        ):
            return False
    known = {argument.arg for argument in (*old.args, *old.kwonlyargs)}
    added = [each for name, each in new.items() if name not in known]
    return (
        positional[: len(old.args)] == [argument.arg for argument in old.args]
        and all(each.default is not each.empty or each.kind == each.VAR_POSITIONAL for each in added)
        and (not old.vararg or any(each.kind == each.VAR_POSITIONAL for each in added))
    )


@pytest.mark.parametrize("module", sorted({line.partition(":")[0] for line in LINES}))
def test_documented_names_take_their_documented_arguments(module):
    if module in EXTRAS:
        pytest.importorskip(module.removeprefix("qcompile."))
    for line in LINES:
        home, _, call = line.partition(":")
        if home == module:
            name, is_call, arguments = call.partition("(")
            found = reduce(getattr, name.split("."), importlib.import_module(module))
            assert not is_call or accepts_every_call(found, arguments.removesuffix(")")), line


@pytest.mark.parametrize(
    ("function", "is_compatible"),
    [
        (lambda a, b=1, c=2, *, d=None, e=3: 0, True),
        (lambda x, b=1, *, d=None: 0, False),
        (lambda a, c=2, b=1, *, d=None: 0, False),
        (lambda a, b=2, *, d=None: 0, False),
        (lambda a, b=1: 0, False),
        (lambda a, b=1, *, d: 0, False),
        (lambda a, b=1, *, d=None, e: 0, False),
    ],
)
def test_the_comparison_tells_a_compatible_change_from_a_break(function, is_compatible):
    assert accepts_every_call(function, "a, b=1, *, d=None") == is_compatible


def test_documented_attributes_of_what_calls_return():
    circuit = qx.Circuit(4)
    theta = circuit.parameter("theta", 1)
    program = qx.compile(circuit.ry(theta[0], 0).cx(0, 1).cx(1, 2).cx(2, 3), qx.expval(qx.Z(3)))
    start = np.ones(1)
    documented = [
        (qx, "formats ir iqp losses optimizers passes templates"),
        (theta, "shape ndim size T reshape ravel sum mean"),
        (program.stats, "gates operations sweeps kernels compile_seconds peak_bytes"),
        (program.estimate(1), "ranks memory_bytes sweeps exchanges sent_bytes"),
        (
            qx.train(program, start, steps=1),
            "params best_params losses validation_losses steps seconds status plot",
        ),
        (next(qx.training_steps(program, start)), "step params state losses validation_losses"),
        (qx.losses.KL(qx.compile(circuit, qx.probabilities([0])), [0.5, 0.5]), "parameters"),
        (qx.formats.load_dimacs(DATA.parents[1] / "examples" / "grover_sat.cnf"), "variables clauses"),
    ]
    assert [name for owner, names in documented for name in names.split() if not hasattr(owner, name)] == []


@pytest.mark.parametrize("command", FLAGS)
def test_documented_commands_and_flags(command, capsys):
    try:
        status = main([command, "--help"])
    except SystemExit as stop:
        status = stop.code
    text = capsys.readouterr().out
    assert status == 0 and [flag for flag in FLAGS[command].split() if flag not in text] == []

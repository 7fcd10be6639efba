"""Programs in threads and child processes. Each scenario has a process of its own, so a hang is a failure."""

import multiprocessing
import os
import subprocess
import sys
import textwrap

import pytest

from tests.helpers.prebuilt import HIDE_PREBUILT

PRELUDE = '''
import importlib.abc, multiprocessing, os, signal, sys, threading, time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import numpy.testing  # NumPy would load it on first use, and a fork during any import leaves its lock held

import qcompile as qx


def build(wires=16, layers=2):
    """Each wire turns by layers * t in all. The CZ gates undo each other, but only when they run."""
    circuit = qx.Circuit(wires)
    t = circuit.parameter("t")
    for _ in range(layers):
        for wire in range(wires):
            circuit.ry(t, wire)
        for wire in [*range(wires - 1)] * 2:
            circuit.cz(wire, wire + 1)
    mean = sum(qx.Z(wire) for wire in range(wires)) * (1 / wires)
    disable = ["cancel_and_merge", "fuse_dense"]
    return qx.compile(circuit, qx.expval(mean), threads=2, disable=disable, method="statevector")


def check(program, t, layers=2):
    results = [program(t), *program.value_and_grad(t)]
    expected = [np.cos(layers * t), np.cos(layers * t), -layers * np.sin(layers * t)]
    np.testing.assert_allclose(results, expected, atol=1e-10, rtol=0)
    return t


def check_inherited(t):
    return check(program, t)


def interrupt():
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    return lambda: signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)


if __name__ == "__main__":
'''


@pytest.fixture
def run(tmp_path):
    def run_script(body, **environment):
        script = tmp_path / "scenario.py"
        script.write_text(PRELUDE + textwrap.indent(textwrap.dedent(body) + "\nprint('finished')", "    "))
        result = subprocess.run(
            [sys.executable, script],
            env=os.environ | environment,
            capture_output=True,
            text=True,
            timeout=180,
        )
        assert (result.returncode, result.stdout) == (0, "finished\n"), result.stderr

    return run_script


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_pool_after_a_threaded_run(run, method):
    if method not in multiprocessing.get_all_start_methods():
        pytest.skip(f"this platform cannot {method}")
    run(f"""
        program, angles = build(), [0.1, 0.2, 0.3, 0.4]
        check(program, 0.5)
        assert threading.active_count() > 1
        with multiprocessing.get_context("{method}").Pool(2) as pool:
            assert pool.starmap_async(check, [(program, t) for t in angles]).get(120) == angles
            if "{method}" == "fork":
                assert pool.map_async(check_inherited, angles).get(120) == angles
        check(program, 0.6)
    """)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_forked_while_another_thread_compiles(run):
    run("""
        program = build()
        compiling = threading.Thread(target=check, args=(program, 0.1))
        compiling.start()
        for _ in range(3):
            with multiprocessing.get_context("fork").Pool(1) as pool:
                assert pool.apply_async(check_inherited, (0.2,)).get(120) == 0.2
        compiling.join()
    """)


def test_many_threads_share_a_program_from_its_first_call(run):
    run("""
        program, angles = build(), np.linspace(0, 3, 48).tolist()
        with ThreadPoolExecutor(8) as pool:
            assert list(pool.map(check_inherited, angles)) == angles
    """)


def test_numbas_thread_setting_is_neither_an_obstacle_nor_changed(run):
    run(
        """
        import numba

        before = dict(os.environ)
        check(build(), 0.5)
        assert threading.active_count() > 1
        assert numba.get_num_threads() == 1
        assert dict(os.environ) == before
        """,
        NUMBA_NUM_THREADS="1",
    )


@pytest.mark.slow
def test_torchs_thread_setting_is_not_changed(run):
    pytest.importorskip("torch")
    run("""
        import torch

        torch.set_num_threads(3)
        before = dict(os.environ), torch.get_num_interop_threads()
        check(build(), 0.5)
        assert (dict(os.environ), torch.get_num_interop_threads()) == before
        assert torch.get_num_threads() == 3 and torch.ones(300, 300).mm(torch.ones(300, 1)).sum() == 90_000
    """)


needs_signals = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")


@needs_signals
@pytest.mark.slow
def test_ctrl_c_during_a_long_run_leaves_the_program_usable(run):
    run("""
        program = build(wires=20, layers=20)
        check(program, 0.1, layers=20)
        for call in (program, program.value_and_grad):
            try:
                threading.Timer(0.02, interrupt()).start()
                while True:
                    call(0.2)
            except KeyboardInterrupt:
                check(program, 0.3, layers=20)
    """)


@needs_signals
@pytest.mark.slow
@pytest.mark.parametrize("kind", ["sweeps", "one tile", "rows", "density matrix"])
def test_ctrl_c_stops_a_call_that_would_take_hours(run, kind):
    run(f"""
        from qcompile.backends.cpu import threads

        wires, count, rows = {{
            "sweeps": (18, 10**10, ()), "one tile": (2, 10**12, ()), "rows": (8, 10**6, 10**5),
            "density matrix": (26, 1, ()),
        }}["{kind}"]
        circuit = qx.Circuit(wires)
        t = circuit.parameter("t")
        with circuit.repeat(count):
            for wire in range(wires):
                circuit.ry(t, wire).cx(wire, (wire + 1) % wires)
        output = qx.purity(range(12)) if count == 1 else qx.expval(qx.Z(0))
        program = qx.compile(circuit, output, dtype="complex64", threads=2)
        program.stats  # this compiles
        try:
            threading.Timer(1.5 if count == 1 else 0.3, interrupt()).start()
            program(np.full(rows, 0.2))
            raise AssertionError("the call ended by itself")
        except KeyboardInterrupt:
            used = time.process_time()
            while len(threads._idle) < sum(each.name == "qcompile-worker" for each in threading.enumerate()):
                assert time.process_time() - used < 20, "the workers have not given up"
                time.sleep(0.01)
        check(build(), 0.3)
    """)


@needs_signals
@pytest.mark.slow
@pytest.mark.parametrize(
    "module",
    ["llvmlite.binding.targets", "numba.core.types.scalars", "numba.core.datamodel", "numba.np.linalg"],
)
def test_ctrl_c_while_the_first_compile_imports_leaves_the_program_usable(run, module):
    run(
        f"""
        {HIDE_PREBUILT}

        class Tripwire(importlib.abc.MetaPathFinder):
            def find_spec(self, name, *_):
                if name == "{module}" and not stopped.is_set():
                    press()
                    assert stopped.wait(100), "Ctrl-C had to wait for the compiler"

        press, stopped, program = interrupt(), threading.Event(), build(wires=3)
        sys.meta_path.insert(0, Tripwire())
        try:
            check(program, 0.1)
            raise AssertionError("nothing was interrupted")
        except KeyboardInterrupt:
            stopped.set()
        check(program, 0.2)
        """,
        QCOMPILE_CACHE_DIR="off",
    )


@needs_signals
@pytest.mark.slow
def test_ctrl_c_at_any_point_of_a_compile_leaves_the_program_usable(run):
    run("""
        check(build(wires=4), 0.1)

        def interrupt_after(calls):
            def count(*_):
                nonlocal calls
                if (calls := calls - 1) == 0:
                    raise KeyboardInterrupt

            sys.settrace(count)

        interrupted = 0
        for calls in range(1, 30_000, 101):
            program = build(wires=4)
            try:
                interrupt_after(calls)
                program.value_and_grad(0.1)
            except KeyboardInterrupt:
                interrupted += 1
            sys.settrace(None)
            check(program, 0.2)
        assert 30 < interrupted < 290  # the last ones come after the end
    """)


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_during_the_first_compile_with_logging_imported_later():
    script = f"""
import os, sys, threading, time, qcompile as qx
import logging
{HIDE_PREBUILT}
program = qx.compile(qx.Circuit(1).x(0), qx.expval(qx.Z(0)))
threading.Thread(target=program).start()
while "numba" not in sys.modules:
    time.sleep(0.01)
if not (child := os.fork()):
    os._exit(program() != -1)
sys.exit(os.waitpid(child, 0)[1])
"""
    environment = os.environ | {"QCOMPILE_CACHE_DIR": "off", "PYTHONWARNINGS": "ignore"}
    result = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, timeout=180)
    assert (result.returncode, result.stderr) == (0, b"")


@pytest.mark.parametrize(
    ("setting", "call", "expected"),
    [
        ("NUMBA_DISABLE_JIT=1", "program()", "SettingError: NUMBA_DISABLE_JIT is set"),
        pytest.param("NUMBA_OPT=0", "sys.exit(str(program()))", "-1.0", marks=pytest.mark.slow),
        pytest.param("NUMBA_ENABLE_CUDASIM=1", "sys.exit(str(program()))", "-1.0", marks=pytest.mark.slow),
        (
            "NUMBA_ENABLE_CUDASIM=1",
            "from qcompile.backends.cuda.compiler import ptx; ptx('vectors.clear')",
            "SettingError: NUMBA_ENABLE_CUDASIM is set",
        ),
    ],
)
@pytest.mark.slow
def test_a_debugging_setting_of_numba_works_or_is_named(setting, call, expected):
    if "ptx" in call:
        pytest.importorskip("numba_cuda")
    script = f"""
import sys, qcompile as qx
{HIDE_PREBUILT}
program = qx.compile(qx.Circuit(1).x(0), qx.expval(qx.Z(0)))
{call}
"""
    environment = os.environ | dict([setting.split("=")], QCOMPILE_CACHE_DIR="off")
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert expected in done.stderr.splitlines()[-1]

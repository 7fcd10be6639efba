"""A long compile says so on a terminal: once, and while the user waits."""

import os
import select
import threading

import pytest

import qcompile as qx
from qcompile._support import notices

pytestmark = pytest.mark.skipif(not hasattr(os, "openpty"), reason="needs a pseudo-terminal")


class Stderr:
    def __init__(self, reader, writer):
        self.reader, self.file = reader, os.fdopen(writer, "w")

    def wait(self):
        assert select.select([self.reader], [], [], 60)[0], "nothing was written"

    def text(self):
        os.write(self.file.fileno(), b"end")
        text = b""
        while not text.endswith(b"end"):
            text += os.read(self.reader, 4096)
        return text.removesuffix(b"end").replace(b"\r", b"")


@pytest.fixture
def redirect(monkeypatch):
    """A function, since pytest puts its own stderr in place after the fixtures have run."""
    opened = []

    def redirect(make_pair, patience):
        opened.append(Stderr(*make_pair()))
        monkeypatch.setattr("sys.stderr", opened[0].file)
        monkeypatch.setattr(notices, "PATIENCE_SECONDS", patience)
        return opened[0]

    yield redirect
    opened[0].file.close()
    os.close(opened[0].reader)
    assert "qcompile-notice" not in [thread.name for thread in threading.enumerate()]


def compile_and_call(*passes):
    circuit = qx.Circuit(1)
    circuit.rx(circuit.parameter("t"), 0)
    program = qx.compile(circuit, qx.expval(qx.Z(0)), passes=passes)
    assert program(0.0) == pytest.approx(1)
    assert program.value_and_grad(0.0) == pytest.approx((1, 0))


def test_a_long_pass_is_announced_once_while_it_runs(redirect):
    terminal = redirect(os.openpty, 0.05)
    compile_and_call(lambda module: terminal.wait() or module)
    assert terminal.text() == notices.NOTICE


@pytest.mark.parametrize("seconds", [3599.999, 3600.5])
def test_short_steps_add_up(redirect, seconds):
    terminal = redirect(os.openpty, 3600)
    notice = notices.CompileNotice()
    with notice.step(seconds), notice.step(seconds):
        terminal.wait()
    with notice.step(3601):
        pass
    assert terminal.text() == notices.NOTICE


@pytest.mark.parametrize(("make_pair", "patience"), [("openpty", 3600), ("pipe", 1e-9)])
def test_nothing_is_said_of_a_short_compile_or_to_a_pipe(redirect, make_pair, patience):
    stderr = redirect(getattr(os, make_pair), patience)
    compile_and_call()
    assert stderr.text() == b""


def test_ctrl_c_calls_the_notice_off(redirect):
    def interrupted(module):
        raise KeyboardInterrupt

    terminal = redirect(os.openpty, 3600)
    with pytest.raises(KeyboardInterrupt):
        compile_and_call(interrupted)
    assert terminal.text() == b""

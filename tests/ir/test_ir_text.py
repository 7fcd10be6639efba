"""IR text as editors save it."""

import pytest

from qcompile import ir


@pytest.mark.parametrize("newline", ["\r\n", "\r"], ids=["crlf", "cr"])
@pytest.mark.parametrize("mark", ["", "\ufeff"], ids=["plain", "marked"])
def test_a_comment_ends_with_any_line_end(mark, newline):
    module = ir.parse(f"{mark}wires\t1 # one{newline}rotate X0 (1) # no final line end")
    assert ir.to_text(module) == ir.to_text(ir.parse("wires 1 rotate X0 (1)"))

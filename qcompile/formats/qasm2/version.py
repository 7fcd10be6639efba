"""Tell OpenQASM 2 from OpenQASM 3, without the parser that only version 3 needs."""

from qcompile.formats.qasm2.tokens import END, Tokens
from qcompile.formats.source import Source

VERSION_3_WORDS = frozenset(
    "angle array bit bool box cal complex const ctrl def defcal defcalgrammar duration extern float for "  # noqa: SIM905
    "gphase input int inv let negctrl output pow qubit stretch uint while".split()
)
"""Only a statement of version 3 starts with one of these."""

_MAX_TOKENS = 100_000
"""Version 3 shows early, in its declarations, so a long file of version 2 need not be scanned twice."""


def is_version_3(source: Source) -> bool:
    """Go by the version line, or if there is none, by the first token that only one version has."""
    tokens = Tokens(source)
    if tokens.accept("OPENQASM"):
        return tokens.current.partition(".")[0] == "3"
    keywords = set(VERSION_3_WORDS)
    previous = END
    for _ in range(_MAX_TOKENS):
        token = tokens.take()
        if token in (END, "/*"):
            break
        if previous == "include" and token[1:-1] in ("qelib1.inc", "stdgates.inc"):
            return token[1:-1] == "stdgates.inc"
        if previous in ("gate", "opaque"):
            keywords.discard(token)  # Version 2 may name a gate `pow`.
        if token in ("$", "@", "π") or (previous, token) == ("=", "measure"):
            return True
        starts_a_statement = previous in (END, ";", "{", "}")
        if starts_a_statement and token in keywords:
            return True
        previous = token
    return False

"""Tell OpenQASM 2 from 3, without the parser that only 3 needs."""

from qcompile.formats.qasm2.scope import VERSION_3_WORDS
from qcompile.formats.qasm2.tokens import END, Tokens
from qcompile.formats.source import Source

_MOST_TOKENS = 100_000


def is_version_3(source: Source) -> bool:
    """By the version line, or else by the first token that only one of the versions has.

    Version 3 shows early, in its declarations, so a long file of version 2 is not read twice.
    """
    tokens = Tokens(source)
    if tokens.accept("OPENQASM"):
        return tokens.current.partition(".")[0] == "3"
    words, previous = set(VERSION_3_WORDS), END
    for _ in range(_MOST_TOKENS):
        if (token := tokens.take()) in (END, "/*"):
            break
        if previous == "include" and token[1:-1] in ("qelib1.inc", "stdgates.inc"):
            return token[1:-1] == "stdgates.inc"
        if previous in ("gate", "opaque"):
            words.discard(token)  # version 2 does not reserve them
        starts_a_statement = previous in (END, ";", "{", "}")
        if token in ("$", "@", "π") or (previous, token) == ("=", "measure"):
            return True
        if starts_a_statement and token in words:
            return True
        previous = token
    return False

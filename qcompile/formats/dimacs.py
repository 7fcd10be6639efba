"""Read a Boolean formula in the DIMACS CNF format."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, takewhile

from qcompile.formats.limits import MAX_BITS, MAX_GATES, MAX_QUBITS
from qcompile.formats.source import Source, quote

# A circuit for a formula has a qubit for each variable, a truth value for each clause, and a gate or a
# control for each literal.
_MAX_VARIABLES = MAX_QUBITS
_MAX_CLAUSES = MAX_BITS
_MAX_LITERALS = MAX_GATES

_COMMENT = re.compile(r"(?P<comment>^[^\S\n]*c.*|(?<!\S)c(?!\S).*)", re.IGNORECASE | re.MULTILINE)
_TOKEN = re.compile(r"\S+")
_INTEGER = re.compile(r"0+|[-+]?0*[1-9][0-9]{0,17}")
_EXPECTED_HEADER = "expected the header 'p cnf VARIABLES CLAUSES'"


@dataclass(frozen=True)
class Formula:
    """An AND of clauses, each an OR of literals: k for variable k (from 1), and -k for its negation."""

    variables: int
    clauses: tuple[tuple[int, ...], ...]


def read(source: Source) -> Formula:
    source.check_not_binary()
    text = source.without_comments(_COMMENT).text
    source = Source(text.replace("\N{MINUS SIGN}", "-"), source.name)
    variable_count, clause_count = _header(source)
    variables = _count(source, variable_count, "variables", _MAX_VARIABLES)
    declared = _count(source, clause_count, "clauses", _MAX_CLAUSES)

    tokens = _TOKEN.finditer(source.text, clause_count.end())
    clauses: list[tuple[int, ...]] = []
    for start, clause in _clauses(source, takewhile(lambda token: token[0] != "%", tokens), variables):
        if len(clauses) == declared:
            extra = f"clause {declared + 1}" if clause else f"clause {declared + 1}, a lone 0"
            raise source.error(f"this is {extra}, but the header declares {declared}", start)
        clauses.append(clause)
    # SATLIB's files end with "%" and a 0 that is not a clause.
    for token in tokens:
        if token[0] != "0":
            raise source.error(f"found {quote(token[0])} after the closing '%'", token.start())
    if len(clauses) < declared:
        reason = f"the header declares {declared} clauses, but the file has {len(clauses)}; is it cut short?"
        raise source.error(reason, clause_count.start())
    return Formula(variables, tuple(clauses))


def _header(source: Source) -> tuple[re.Match[str], re.Match[str]]:
    """The two counts on the first line that is neither blank nor a comment."""
    line = re.search(r"\S.*", source.text)
    if line is None:
        raise source.error(f"there is no formula; {_EXPECTED_HEADER}", 0)
    words = list(islice(_TOKEN.finditer(source.text, *line.span()), 5))
    if len(words) != 4 or [word[0].lower() for word in words[:2]] != ["p", "cnf"]:
        raise source.error(f"{_EXPECTED_HEADER}, found {quote(line[0].rstrip())}", line.start())
    return words[2], words[3]


def _count(source: Source, token: re.Match[str], what: str, limit: int) -> int:
    if not re.fullmatch("[0-9]+", token[0]):
        raise source.error(f"expected the number of {what}, found {quote(token[0])}", token.start())
    if len(token[0]) > 18 or int(token[0]) > limit:
        reason = f"the formula is too large: {quote(token[0])} {what} are past the limit of {limit:,}"
        raise source.error(reason, token.start())
    return int(token[0])


def _clauses(
    source: Source, tokens: Iterator[re.Match[str]], variables: int
) -> Iterator[tuple[int, tuple[int, ...]]]:
    """The offset where each clause starts, and the clause."""
    clause: list[int] = []
    start = literals = 0
    for token in tokens:
        if not clause:
            start = token.start()
        if literal := _literal(source, token, variables):
            clause.append(literal)
            literals += 1
            if literals > _MAX_LITERALS:
                reason = f"the formula is too large: it passes the limit of {_MAX_LITERALS:,} literals"
                raise source.error(reason, token.start())
        else:
            yield start, tuple(clause)
            clause = []
    if clause:
        raise source.error("this clause does not end with 0; add one, unless the file is cut short", start)


def _literal(source: Source, token: re.Match[str], variables: int) -> int:
    """A signed variable, or the 0 that ends a clause."""
    if token[0].lower() == "p":
        raise source.error("this is a second header; a file holds one formula", token.start())
    if len(token[0]) > 40 or not _INTEGER.fullmatch(token[0]):
        raise source.error(f"expected a literal such as 3 or -3, found {quote(token[0])}", token.start())
    literal = int(token[0])
    if abs(literal) > variables:
        reason = f"there is no variable {abs(literal)}: the header declares {variables}"
        raise source.error(reason, token.start())
    return literal

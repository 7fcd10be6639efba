"""Read FCIDUMP: a Fortran namelist, and then a line `value p q r s` for each integral.

Orbitals are numbered from 1. `p q r s` is (pq|rs) for its eight symmetric copies, `p q 0 0` is h(pq) for
its two, `p 0 0 0` is an orbital's energy, which is no part of the Hamiltonian, and `0 0 0 0` is the constant.
"""

import math
import re
import warnings
from itertools import groupby
from typing import NamedTuple, TypeAlias

import numpy as np

from qcompile.formats.limits import MAX_ORBITALS
from qcompile.formats.observables.orbital_order import lowest_determinant
from qcompile.formats.source import Source, quote
from qcompile.frontend.observables.molecular import SYMMETRY_TOLERANCE, MolecularHamiltonian

Indices: TypeAlias = tuple[int, int, int, int]

_COMMENT = re.compile(r"(?P<comment>[!#].*)")
_START = re.compile(r"(?:\s|[!#].*)*+[&$]FCI\b", re.IGNORECASE)
_END = re.compile(r"[&$]END\b|[/$]", re.IGNORECASE)
_KEY = re.compile(r"\b([A-Z]\w*+)\s*+=", re.IGNORECASE)
_INTEGER = re.compile(r"[+-]?[0-9]{1,9}")
_SYMMETRY_LABEL = re.compile(r"(?:[0-9]++\*)?([0-9]++)")  # a namelist may write 1,1,1 as 3*1
_LINE = re.compile(r"\S.*")
# Fortran writes D for E, and leaves the letter out before an exponent of three digits.
_NUMBER = re.compile(r"([+-]?(?:[0-9]++\.?[0-9]*+|\.[0-9]++))(?:[EeDd]([+-]?[0-9]++)|([+-][0-9]{3}))?")
_UNRESTRICTED = (
    "the file is unrestricted, with other integrals for each spin; write it from RHF or ROHF orbitals"
)
_UNSUPPORTED = {
    "UHF": _UNRESTRICTED,
    "IUHF": _UNRESTRICTED,
    "TREL": "the file is relativistic, and only real integrals over spatial orbitals can be read",
}
_FALSE = re.compile(r"0|\.?F\w*\.?", re.IGNORECASE)
_CONSTANT = (0, 0, 0, 0)


class _Setting(NamedTuple):
    text: str
    offset: int


def recognizes(text: str) -> bool:
    return _START.match(text) is not None


def read(source: Source) -> MolecularHamiltonian:
    source.check_not_binary()
    source = source.without_comments(_COMMENT)
    header = _Header(source)
    integrals = _read_integrals(source, header.end, header.orbitals)
    if _CONSTANT not in integrals:
        raise source.error(
            "the file ends without the line of its constant, so it seems to be cut short; if it is whole, "
            "add the line '0.0 0 0 0 0'",
            len(source.text.rstrip()),
        )
    if len(integrals) == 1:
        raise source.error("the file has no integrals", len(source.text.rstrip()))
    # With the file's own numbering, h(pq) and the constant lie where an index is 0.
    table = np.zeros((header.orbitals + 1,) * 4)
    p, q, r, s = np.array(list(integrals)).T
    values = [value for value, _ in integrals.values()]
    for left in ((p, q), (q, p)):
        for right in ((r, s), (s, r)):
            table[*left, *right] = table[*right, *left] = values
    molecule = MolecularHamiltonian(
        table[1:, 1:, 0, 0], table[1:, 1:, 1:, 1:], table[_CONSTANT], electrons=header.electrons
    )
    return _with_occupied_first(molecule, source.name) if header.is_grouped_by_symmetry() else molecule


def _with_occupied_first(molecule: MolecularHamiltonian, name: str) -> MolecularHamiltonian:
    """The Hartree-Fock state fills the first orbitals, and a file does not say which ones are occupied."""
    occupations, energy = lowest_determinant(molecule)
    order = np.argsort(-occupations, kind="stable")
    if (np.diff(order) == 1).all():
        return molecule
    warnings.warn(
        f"{name}: the orbitals are grouped by symmetry, so they are taken in the order "
        f"{(order + 1).tolist()}, which puts the occupied ones first. The Hartree-Fock state then has the "
        f"energy {energy:.8f}, which should be that of your SCF run. To keep the file's order, remove ORBSYM",
        stacklevel=4,
    )
    return MolecularHamiltonian(
        molecule.one_body[np.ix_(order, order)],
        molecule.two_body[np.ix_(order, order, order, order)],
        molecule.constant,
        electrons=molecule.electrons,
    )


class _Header:
    """The namelist. Keys that do not change the Hamiltonian, such as ISYM, are passed over."""

    def __init__(self, source: Source) -> None:
        self._source = source
        start = _START.match(source.text)
        if not start:
            offset = len(source.text) - len(source.text.lstrip())
            raise source.error("an FCIDUMP file must start with &FCI", offset)
        end = _END.search(source.text, start.end())
        self._start = start.end() - len("&FCI")
        if not end:
            raise source.error("the header has no &END or /, so the file seems to be cut short", self._start)
        self.end = end.end()
        self._settings = self._read_settings(start.end(), end.start())
        for key, reason in _UNSUPPORTED.items():
            setting = self._settings.get(key)
            if setting and not _FALSE.fullmatch(setting.text):
                raise source.error(f"{key} is {quote(setting.text)}: {reason}", setting.offset)
        self.orbitals = self._integer("NORB")
        if not 1 <= self.orbitals <= MAX_ORBITALS:
            reason = f"NORB must be 1 to {MAX_ORBITALS}, got {self.orbitals}"
            raise source.error(reason, self._settings["NORB"].offset)
        self.electrons = self._electrons()

    def is_grouped_by_symmetry(self) -> bool:
        """Whether ORBSYM has several labels, and the orbitals of each label stand together."""
        text = self._settings["ORBSYM"].text if "ORBSYM" in self._settings else ""
        runs = [label for label, _ in groupby(_SYMMETRY_LABEL.findall(text))]
        return len(runs) == len(set(runs)) > 1

    def _read_settings(self, start: int, end: int) -> dict[str, _Setting]:
        text = self._source.text
        keys = list(_KEY.finditer(text, start, end))
        ends = [*(key.start() for key in keys), end][1:]
        settings: dict[str, _Setting] = {}
        for key, value_end in zip(keys, ends, strict=True):
            name = key[1].upper()
            if name in settings:
                raise self._source.error(f"the header gives {name} twice", key.start())
            settings[name] = _Setting(text[key.end() : value_end].strip(", \t\n"), key.start())
        return settings

    def _integer(self, key: str) -> int:
        if key not in self._settings:
            raise self._source.error(f"the header has no {key}", self._start)
        text, offset = self._settings[key]
        if not _INTEGER.fullmatch(text):
            raise self._source.error(
                f"{key} must be an integer of at most 9 digits, got {quote(text)}", offset
            )
        return int(text)

    def _electrons(self) -> tuple[int, int]:
        total = self._integer("NELEC")
        excess = self._integer("MS2") if "MS2" in self._settings else 0
        up, down = (total + excess) // 2, (total - excess) // 2
        given, offset = f"NELEC={total} and MS2={excess}", self._settings["NELEC"].offset
        if up + down != total:
            reason = f"{given} must be both even or both odd, since MS2 is up minus down electrons"
            raise self._source.error(reason, offset)
        if not (0 <= up <= self.orbitals and 0 <= down <= self.orbitals):
            reason = f"{given} make {up} up and {down} down electrons, which do not fit NORB={self.orbitals}"
            raise self._source.error(reason, offset)
        return up, down


def _read_integrals(source: Source, start: int, orbitals: int) -> dict[Indices, tuple[float, int]]:
    """Return the value and the offset of each integral, under the largest of its symmetric indices."""
    integrals: dict[Indices, tuple[float, int]] = {}
    for line in _LINE.finditer(source.text, start):
        value, (p, q, r, s) = _read_line(source, line, orbitals)
        if p and not (q or r or s):
            continue
        left, right = (max(p, q), min(p, q)), (max(r, s), min(r, s))
        key = (*max(left, right), *min(left, right))
        earlier, offset = integrals.setdefault(key, (value, line.start()))
        if abs(value - earlier) > SYMMETRY_TOLERANCE * max(1.0, abs(value)):
            what = "the constant" if key == _CONSTANT else "this integral, or a symmetric copy,"
            raise source.error(
                f"line {source.line_of(offset)} gives {what} as {earlier!r}, and this line as {value!r}; "
                "a file must be restricted (RHF or ROHF), with real integrals in chemists' order",
                line.start(),
            )
    return integrals


def _read_line(source: Source, line: re.Match[str], orbitals: int) -> tuple[float, Indices]:
    def error(reason: str) -> Exception:
        return source.error(reason, line.start())

    if line[0].startswith("("):
        raise error("the integrals are complex, and only real ones can be read")
    fields = line[0].split()
    if len(fields) != 5:
        is_cut = len(fields) < 5 and not source.text[line.end() :].strip()
        hint = "; the file seems to be cut short" if is_cut else ""
        raise error(f"expected a value and four indices, got {quote(' '.join(fields))}{hint}")
    number = _NUMBER.fullmatch(fields[0])
    value = float(f"{number[1]}e{number[2] or number[3] or 0}") if number else math.nan
    if not math.isfinite(value):
        raise error(f"expected a finite number, got {quote(fields[0])}")
    for field in fields[1:]:
        if not (_INTEGER.fullmatch(field) and 0 <= int(field) <= orbitals):
            raise error(f"an index must be an integer from 0 to NORB={orbitals}, got {quote(field)}")
    p, q, r, s = map(int, fields[1:])
    if (q and not p) or ((r or s) and not (p and q and r and s)):
        raise error(
            f"the indices must be 'p q r s', 'p q 0 0', 'p 0 0 0' or '0 0 0 0', got '{p} {q} {r} {s}'"
        )
    return value, (p, q, r, s)

"""Labels and coefficients in JSON, in the arrangements that `json.dump` and pandas give."""

from collections.abc import Iterable, Iterator, Sequence

from qcompile.formats.json_form.document import Field
from qcompile.formats.observables.coefficients import is_number
from qcompile.formats.observables.columns import Columns, role_of
from qcompile.formats.observables.labels import Labels, is_label
from qcompile.formats.observables.remarks import could_change_operator, holds_number
from qcompile.formats.source import quote

_WIDTH_KEYS = ("num_qubits", "n_qubits", "nqubits", "qubits", "num_wires")


def read(field: Field, labels: Labels) -> None:
    if isinstance(field.value, list):
        _read_list(field, labels)
        return
    members = field.members()
    if any(is_label(key) and _is_coefficient(member) for key, member in members.items()):
        for key, member in members.items():
            labels.add(member.with_value(key), labels.coefficients.of_cell(member))
        return
    tables = {key: member for key, member in members.items() if isinstance(member.value, list | dict)}
    if members and not tables:
        raise field.error('expected terms such as {"XIZ": 0.5} or [["XIZ", 0.5]]')
    if tables.keys() - {"index"} == {"columns", "data"}:  # pandas writes this with orient="split".
        names = [str(name.value) for name in tables["columns"].items()]
        rows = list(_lists(tables["data"].items(), len(names)))
        if "index" in tables:
            index = tables["index"].items(exactly=len(rows))
            names, rows = ["", *names], [[name, *row] for name, row in zip(index, rows, strict=True)]
        _read_rows(names, rows, labels)
    elif len(tables) == 1:
        ((key, table),) = tables.items()
        if role_of(key) == "imaginary":
            raise table.error("these are imaginary parts alone; write each coefficient as [real, imaginary]")
        read(table, labels)
    elif len({(type(table.value), len(table.value)) for table in tables.values()}) > 1:
        raise field.error(
            f"it is ambiguous which of {quote(', '.join(tables))} hold the terms; "
            "keep one list of terms, or columns of one length"
        )
    elif tables:
        _read_columns(tables, labels)
    for key, member in members.items():
        if key not in tables:
            _check_remark(key, member, labels)


def _is_coefficient(member: Field) -> bool:
    return not isinstance(member.value, str) or is_number(member.value)


def _check_remark(key: str, member: Field, labels: Labels) -> None:
    """Refuse a value beside the terms that could be a constant, a factor or a switch."""
    if key in _WIDTH_KEYS:
        if labels.width not in (None, member.integer()):
            raise member.error(f"the labels have {labels.width} letters")
        return
    if isinstance(member.value, str):
        text = member.value
        words = [key] if key in ("name", "model") else [key, text]  # A model may be called XXZ.
        is_term = any(is_label(each) and each.isupper() and len(each) == labels.width for each in words)
        is_harmless = not (is_term or is_number(text) or could_change_operator(f"{key}: {text}"))
    else:
        is_harmless = member.value is None
    if not is_harmless:
        noun = "number" if holds_number(member) else "value"
        raise member.error(
            f"it is ambiguous whether this {noun} is part of the operator; remove it, or make it a term"
        )


def _read_list(field: Field, labels: Labels) -> None:
    if not field.value:
        return
    first = field.child(0)
    rows = field.items()
    if isinstance(first.value, dict):
        names = list(first.members())
        _read_rows(names, _records(rows, names), labels)
        return
    cells = [cell.value for cell in first.items()]
    is_header = all(isinstance(cell, str) and role_of(cell) and cell for cell in cells)
    if is_header:
        next(rows)
    _read_rows(cells if is_header else None, _lists(rows, len(cells)), labels)


def _lists(rows: Iterable[Field], length: int) -> Iterator[list[Field]]:
    for row in rows:
        if not length:
            raise row.error("expected a label and a coefficient")
        yield list(row.items(exactly=length))


def _records(rows: Iterable[Field], names: list[str]) -> Iterator[list[Field]]:
    keys = dict.fromkeys(names)
    for row in rows:
        record = row.record(keys)
        if not record:
            raise row.error("expected a label and a coefficient")
        yield [record[name] for name in names]


def _read_columns(tables: dict[str, Field], labels: Labels) -> None:
    """Each column is a list, or an object whose keys are the names of the rows."""
    columns = list(tables.values())
    first = columns[0].value
    if isinstance(first, list):
        cells = [column.items(exactly=len(first)) for column in columns]
        _read_rows(list(tables), zip(*cells, strict=True), labels)
    else:
        records = [column.record(first) for column in columns]
        rows = ([records[0][row].with_value(row), *(record[row] for record in records)] for row in first)
        _read_rows(["", *tables], rows, labels)


def _read_rows(names: list[str] | None, rows: Iterable[Sequence[Field]], labels: Labels) -> None:
    columns = None
    for row in rows:
        columns = columns or Columns(names, row)
        columns.add(row, labels)

"""The manual: its examples run as a reader would type them, its links resolve, and nothing is stale."""

import re
import runpy
import shlex
from pathlib import Path

import pytest

import qcompile as qx
from qcompile import cli
from tests.helpers.paths import ROOT

PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text(encoding="utf-8")
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}
NEEDS = {
    "autodiff": ["torch", "jax"],
    "cirq": ["cirq", "openfermion"],
    "files": ["openqasm3"],
    "pennylane": ["pennylane"],
    "qiskit": ["qiskit"],
}
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def blocks(page, *languages):
    return [block for block in FENCED.finditer(PAGES[page]) if block[1] in languages]


def run_examples(page):
    text, namespace = PAGES[page], {}
    assert 0 < len(blocks(page, "python")) == text.count("```python")
    for block in blocks(page, "python"):
        # Blank lines in front give a traceback the page's own line numbers.
        padding = "\n" * text.count("\n", 0, block.start(2))
        exec(compile(padding + block[2], str(ROOT / page), "exec"), namespace)


@pytest.mark.parametrize("page", [page for page, text in PAGES.items() if "```python" in text])
def test_the_examples_run(page, tmp_path, monkeypatch):
    for package in NEEDS.get(Path(page).stem, ()):
        pytest.importorskip(package)
    monkeypatch.chdir(tmp_path)
    run_examples(page)


def test_the_dumps_are_the_compilers(machine, capsys):
    machine(256, tile=4096, workers=1)
    run_examples("docs/ir.md")
    assert capsys.readouterr().out == "".join(block[2] + "\n" for block in blocks("docs/ir.md", "text"))


def test_the_readmes_dumps_are_the_compilers(capsys):
    run_examples("README.md")
    bodies = [
        re.findall(r"(?m)^(?:rotate|permute).*", dump)
        for dump in capsys.readouterr().out.split("qcompile-ir")
    ]
    (shown,) = blocks("README.md", "text")
    rows = [re.split(r" {3,}", line) for line in shown[2].splitlines()]
    assert bodies[1:] == [[row[0] for row in rows], [row[1] for row in rows if len(row) > 1]]


# The command


def test_the_transcripts_are_what_the_command_prints(tmp_path, monkeypatch, capsys):
    page = "docs/command-line.md"
    monkeypatch.chdir(tmp_path)
    for name, content in re.findall(r"`([\w.]+)`:\n\n```\w*\n(.*?)```", PAGES[page], re.DOTALL):
        Path(name).write_text(content, encoding="utf-8")
    assert blocks(page, "console")
    for block in blocks(page, "console"):
        command, _, shown = block[2].removeprefix("$ qcompile ").partition("\n")
        assert (cli.main(shlex.split(command)), capsys.readouterr().out) == (0, shown)


def test_the_command_takes_every_line_that_is_shown():
    shell = "".join(block[2] for page in PAGES for block in blocks(page, "sh", "console"))
    lines = [shlex.split(line, comments=True) for line in re.findall(r"(?m)^(?:\$ )?qcompile (.*)", shell)]
    assert lines
    for words in lines:
        assert cli._parser().parse_args(words).command == words[0]


# Links


def prose(page):
    return FENCED.sub("", PAGES[page])


def links(text):
    return re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", text))


def anchors(page):
    """As GitHub makes them of the headings."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(page, link):
    file, _, anchor = link.partition("#")
    target = ((ROOT / page).parent / file if file else ROOT / page).resolve()
    return target.exists() and (not anchor or anchor in anchors(target.relative_to(ROOT).as_posix()))


def test_every_relative_link_resolves():
    relative = [(page, link) for page in PAGES for link in links(prose(page)) if "://" not in link]
    assert relative
    assert [(page, link) for page, link in relative if not resolves(page, link)] == []


def test_the_readme_lists_every_page():
    table = PAGES["README.md"].partition("\n## Documentation\n")[2].partition("\n## ")[0]
    assert set(links(table)) == set(PAGES) - {"README.md"} | {"CHANGELOG.md"}


# Generated pages


@pytest.fixture(scope="module")
def generator():
    return runpy.run_path(str(ROOT / "docs" / "generate.py"))


@pytest.mark.parametrize("name", ["api.md", "gates.md"])
def test_the_generated_page_is_fresh(generator, name):
    fresh = generator["PAGES"][name]()
    assert PAGES[f"docs/{name}"] == fresh, f"docs/{name} is stale; run `{generator['COMMAND']}`"


def test_the_generated_pages_have_every_name_that_python_finds():
    """The generator reads the source, so it could miss a name that is made in another way."""
    names = set(qx.__all__) - {"losses", "optimizers"}
    for owner in (qx.Circuit, qx.NoiseModel, qx.PauliSum, qx.Program):
        names |= {f"{owner.__name__}.{member}" for member in dir(owner) if not member.startswith("_")}
    api, gates = (re.findall(r"(?m)^\| `([\w.]+)", PAGES[f"docs/{name}.md"]) for name in ("api", "gates"))
    assert names - {*api, *(f"Circuit.{gate}" for gate in gates)} == set()
    assert [name for name in qx._LAZY_MODULES if f"\n## qcompile.{name}\n" not in PAGES["docs/api.md"]] == []

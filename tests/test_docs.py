"""The Python examples of the manual, run in order as a reader would type them."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [
    path.relative_to(ROOT).as_posix()
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if "```python" in path.read_text(encoding="utf-8")
]
NEEDS = {
    "autodiff": ["torch", "jax"],
    "cirq": ["cirq", "openfermion"],
    "files": ["openqasm3"],
    "pennylane": ["pennylane"],
    "qiskit": ["qiskit"],
}


@pytest.mark.parametrize("page", PAGES)
def test_the_examples_run(page, tmp_path, monkeypatch):
    for package in NEEDS.get(Path(page).stem, ()):
        pytest.importorskip(package)
    monkeypatch.chdir(tmp_path)
    text = (ROOT / page).read_text(encoding="utf-8")
    blocks = list(re.finditer(r"^```python\n(.*?)^```$", text, re.MULTILINE | re.DOTALL))
    assert 0 < len(blocks) == text.count("```python")
    namespace = {}
    for block in blocks:
        # Blank lines in front give a traceback the page's own line numbers.
        padding = "\n" * text.count("\n", 0, block.start(1))
        exec(compile(padding + block[1], str(ROOT / page), "exec"), namespace)

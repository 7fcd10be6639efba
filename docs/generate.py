"""Write the generated pages, api.md and gates.md. Run `python docs/generate.py` from the repository's root.

Signatures are read from the source, so no extra is needed, and the pages do not depend on Python's version.
"""

import ast
import math
import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import TypeAlias

from qcompile.frontend.gates.table import GATES, QUDIT_GATES, GateDefinition

DOCS = Path(__file__).resolve().parent
COMMAND = "python docs/generate.py"

MODULES = {
    "qcompile": "programs.md",
    "qcompile.templates": "templates.md",
    "qcompile.chemistry": "chemistry.md",
    "qcompile.losses": "training.md#losses",
    "qcompile.optimizers": "training.md#optimizers",
    "qcompile.iqp": "iqp.md",
    "qcompile.torch": "autodiff.md#pytorch",
    "qcompile.jax": "autodiff.md#jax",
    "qcompile.qiskit": "qiskit.md#primitives",
    "qcompile.pennylane": "pennylane.md",
    "qcompile.formats": "files.md",
    "qcompile.ir": "compiler.md#writing-a-pass",
    "qcompile.passes": "compiler.md#passes",
}
"""The public modules, each with the page that explains its names."""

TOPICS = {
    "circuits.md": "Circuit",
    "circuits.md#parameters": "Circuit.parameter",
    "circuits.md#combining-circuits": "Circuit.append Circuit.inverse Circuit.copy",
    "circuits.md#reading-a-circuit-back": "Circuit.instructions Circuit.count_ops Circuit.depth",
    "circuits.md#decomposing-into-a-basis": "Circuit.decompose",
    "circuits.md#snapshots": "Circuit.snapshot",
    "circuits.md#loops": "Circuit.scan Circuit.repeat",
    "circuits.md#time-evolution": "Circuit.evolve",
    "circuits.md#observables": "I X Y Z Hermitian PauliSum commutator",
    "chemistry.md#excitations": "Circuit.fermionic_excitation",
    "chemistry.md#orbital-rotations": "Circuit.orbital_rotation",
    "noise.md#channels": "Circuit.depolarize Circuit.bit_flip Circuit.phase_flip Circuit.amplitude_damp "
    "Circuit.phase_damp Circuit.pauli_channel Circuit.thermal_relax Circuit.kraus",
    "noise.md#noise-models": "NoiseModel Circuit.with_noise",
    "noise.md#measurements": "Circuit.measure Circuit.reset Circuit.when Circuit.repeat_until "
    "Circuit.break_loop Circuit.continue_loop",
    "programs.md#outputs": "state probabilities density_matrix purity entropy snapshot expval "
    "variance fidelity samples counts",
    "programs.md#values-and-initial-states": "Program.__call__ Program.parameters Program.bind "
    "Program.flatten Program.unflatten",
    "derivatives.md": "Program.value_and_grad Program.vjp Program.linearize Program.jacobian "
    "Program.jvp Program.hvp Program.hessian Program.parameter_shift "
    "Program.metric_tensor Program.kernel_matrix",
    "methods.md#matrix-product-states": "discarded_weight",
    "compiler.md": "Program.explain Program.ir Program.module Program.source Program.stats",
    "mpi.md#sizing-a-job": "Program.estimate",
    "drawing.md": "plot_counts Circuit.draw Circuit.plot Program.draw Program.plot",
    "training.md": "train training_steps",
    "training.md#training-a-kernel": "Program.linearize_kernel",
    "files.md": "load loads save",
    "observable-files.md": "load_observable",
    "cirq.md": "from_cirq from_openfermion",
    "pennylane.md": "from_pennylane",
    "qiskit.md#converting": "from_qiskit",
    "conventions.md#errors": "QCompileError",
}
"""Where the names of `qcompile` itself are explained. Any other member goes with its class."""

NOT_CONSTRUCTED = ("Program", "Module")
"""Classes that users get from a function."""
OPAQUE = ("Module", "QubitDevice")
"""Classes whose members are for the compiler or for PennyLane."""

Definition: TypeAlias = ast.FunctionDef | ast.ClassDef
_HOMES: dict[ast.FunctionDef, str] = {}
"""The module of each method, which may be that of a base class."""


@cache
def _source(module: str) -> ast.Module:
    path = DOCS.parent.joinpath(*module.split("."))
    file = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
    return ast.parse(file.read_text(encoding="utf-8"))


def _assigned(module: str, name: str) -> ast.expr | None:
    for node in _source(module).body:
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == name:
            return node.value
    return None


def _constant(module: str, name: str) -> ast.expr | None:
    """The value of a module's constant, which it may have imported."""
    for node in _source(module).body:
        is_ours = isinstance(node, ast.ImportFrom) and str(node.module).startswith("qcompile")
        if is_ours and name in (alias.name for alias in node.names):
            return _constant(node.module, name)
    return _assigned(module, name)


def _exports(module: str) -> list[str]:
    listed = _assigned(module, "__all__")
    assert listed is not None, f"{module} has no __all__"
    return [name for name in ast.literal_eval(listed) if f"{module}.{name}" not in MODULES]


def _find(module: str, name: str) -> tuple[str, Definition] | None:
    """A definition and its module, by following imports. Other packages' names give None."""
    for node in reversed(_source(module).body):
        if isinstance(node, Definition) and node.name == name:
            return module, node
    for node in ast.walk(_source(module)):  # a lazy import stands under `if TYPE_CHECKING`
        if isinstance(node, ast.ImportFrom) and node.module and node.module.startswith("qcompile"):
            for alias in node.names:
                if (alias.asname or alias.name) == name:
                    return _find(node.module, alias.name)
    return None


def _members(module: str, owner: ast.ClassDef) -> dict[str, ast.FunctionDef | ast.AnnAssign]:
    """Methods and fields, the inherited ones first."""
    members: dict[str, ast.FunctionDef | ast.AnnAssign] = {}
    for base in owner.bases:
        match _find(module, ast.unparse(base)):
            case (str(base_module), ast.ClassDef() as base_class):
                members |= _members(base_module, base_class)
    for node in owner.body:
        if isinstance(node, ast.FunctionDef):
            members[node.name] = node
            _HOMES[node] = module
        elif isinstance(node, ast.AnnAssign):
            members[ast.unparse(node.target)] = node
    return members


def _arguments(module: str, function: ast.FunctionDef) -> str:
    """The arguments without annotations, `self` or `cls`, and with the value of a default that is a name."""

    def show(argument: ast.arg, default: ast.expr | None) -> str:
        if isinstance(default, ast.Name):
            default = _constant(_HOMES.get(function, module), default.id) or default
        if isinstance(default, ast.Call):
            return f"{argument.arg}={ast.unparse(default.func).rpartition('.')[2]}()"
        return argument.arg + (f"={ast.unparse(default)}" if default else "")

    given = function.args
    positional = given.posonlyargs + given.args
    defaults = [None] * (len(positional) - len(given.defaults)) + given.defaults
    shown = [text for text in map(show, positional, defaults) if text not in ("self", "cls")]
    if given.vararg or given.kwonlyargs:
        shown.append(f"*{given.vararg.arg if given.vararg else ''}")
    shown += map(show, given.kwonlyargs, given.kw_defaults)
    return ", ".join([*shown, f"**{given.kwarg.arg}"] if given.kwarg else shown)


def _constructor(module: str, owner: ast.ClassDef) -> str:
    members = _members(module, owner)
    fields = [
        name + (f"={ast.unparse(node.value)}" if node.value else "")
        for name, node in members.items()
        if isinstance(node, ast.AnnAssign) and not name.startswith("_") and _is_positional(node)
    ]
    if owner.name in NOT_CONSTRUCTED:
        return ""
    initializer = members.get("__init__")
    if isinstance(initializer, ast.FunctionDef):
        return f"({_arguments(module, initializer)})"
    by_keyword = any("kw_only=True" in ast.unparse(decorator) for decorator in owner.decorator_list)
    if not fields:
        return ""
    return f"({', '.join(['*', *fields] if by_keyword else fields)})"


def _is_positional(field: ast.AnnAssign) -> bool:
    return not re.search("init=False|kw_only=True", ast.unparse(field))


def _summary(node: Definition) -> str:
    return (ast.get_docstring(node) or "").partition("\n")[0]


def _entries(public_module: str, names: Iterable[str]) -> Iterator[tuple[str, str, str]]:
    """The full name, the call and the summary of each function, class and member. Shared ones come once."""
    seen: set[ast.AST] = set()
    for name in names:
        found = _find(public_module, name)
        assert found, f"{public_module}.{name} is neither a function nor a class"
        module, node = found
        if isinstance(node, ast.FunctionDef):
            # A pass's other arguments are the compiler's own.
            arguments = "module" if public_module == "qcompile.passes" else _arguments(module, node)
            yield name, f"{name}({arguments})", _summary(node)
            continue
        yield name, name + _constructor(module, node), _summary(node)
        if name in OPAQUE:
            continue
        for member, method in _members(module, node).items():
            is_public = member == "__call__" or not member.startswith("_")
            if isinstance(method, ast.FunctionDef) and is_public and method not in seen:
                seen.add(method)
                is_property = "property" in map(ast.unparse, method.decorator_list)
                call = "" if is_property else f"({_arguments(module, method)})"
                yield f"{name}.{member}", f"{name}.{member}{call}", _summary(method)


def _table(header: list[str], rows: Iterable[list[str]]) -> str:
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in [header, *rows]]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def _link(target: str) -> str:
    return f"[{target.partition('.')[0]}]({target})"


def _page(title: str, *parts: str) -> str:
    return "\n\n".join([f"# {title}", f"<!-- Generated by `{COMMAND}`. Do not edit. -->", *parts]) + "\n"


def api_page() -> str:
    topics = {name: target for target, names in TOPICS.items() for name in names.split()}
    gates = {f"Circuit.{name}" for name in (*GATES, *QUDIT_GATES)}
    parts = [
        "Every [public name](conventions.md#what-stays-compatible). The gate methods of `Circuit` are in the "
        "[gate table](gates.md).\nA method that several classes share is listed under the first."
    ]
    top, *submodules = MODULES
    rows = [
        [f"`{call}`", summary, _link(topics.get(name) or topics.get(name.partition(".")[0]) or MODULES[top])]
        for name, call, summary in _entries(top, _exports(top))
        if name not in gates
    ]
    parts += [f"## {top}", _table(["Name", "Meaning", "Page"], rows)]
    for module in submodules:
        own = [name for name in _exports(module) if _find(module, name) != _find(top, name)]
        rows = [[f"`{call}`", summary] for _, call, summary in _entries(module, own)]
        parts += [f"## {module}", f"See {_link(MODULES[module])}.", _table(["Name", "Meaning"], rows)]
    return _page("API", *parts)


def _inverse(gate: GateDefinition, angles: list[str]) -> str:
    """Show the gate that undoes a gate. Distinct numbers stand for the angles, to see where each goes."""
    stand_ins = tuple(10.0 + position for position in range(gate.angles))
    names: dict[object, str] = {0.0: "0", math.pi: "π"}
    for number, name in zip(stand_ins, angles, strict=True):
        names |= {number: name, -number: f"-{name}"}
    undoing = [names[angle] for angle in gate.inverse_angles(stand_ins)]
    return (gate.inverse or gate.name) + (f"({', '.join(undoing)})" if undoing else "")


def gates_page() -> str:
    entries = {
        name.removeprefix("Circuit."): (call.removeprefix("Circuit."), summary)
        for name, call, summary in _entries("qcompile", ["Circuit"])
    }

    def call_of(name: str) -> str:
        return entries[name][0].replace(", controls=None", "").replace(", *)", ")")

    rows = []
    for name, gate in GATES.items():
        angles = call_of(name).partition("(")[2].rstrip(")").split(", ")[: gate.angles]
        sizes = [str(gate.angles), str(gate.wires)]
        rows.append([f"`{call_of(name)}`", *sizes, gate.help, f"`{_inverse(gate, angles)}`"])
    return _page(
        "Gates",
        "Each gate is a method of [`Circuit`](circuits.md). It takes its angles, then its wires, and the "
        "keyword `controls`, and\nreturns the circuit. [Conventions](conventions.md#signs-and-phase) has the "
        "signs, the phases and the order of wires.",
        "## Qubits",
        "θ, φ, λ, γ and β are `theta`, `phi`, `lam`, `gamma` and `beta`. The inverse is what "
        "`Circuit.inverse` writes.",
        _table(["Gate", "Angles", "Wires", "Matrix", "Inverse"], rows),
        "## Qudits",
        "These take wires of any dimension d, as do `swap`, and `rx`, `ry` and `rz` with "
        "[`levels`](qudits.md).",
        _table(["Gate", "Meaning"], ([f"`{call_of(name)}`", entries[name][1]] for name in QUDIT_GATES)),
    )


PAGES: dict[str, Callable[[], str]] = {"api.md": api_page, "gates.md": gates_page}

if __name__ == "__main__":
    for file, page in PAGES.items():
        (DOCS / file).write_text(page(), encoding="utf-8", newline="\n")

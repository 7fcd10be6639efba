"""Seeded generators of inputs: damage to valid files, and programs drawn from a grammar."""

import copy
import json
import math
import re

_PIECE = re.compile(r"[0-9]+\.[0-9]*|\w+|\s+|\S")
_NUMBERS = ["0", "1", "2", "3", "7", "-1", "0.5", "1e308", "1e-320", "1e999", "9" * 18, "9" * 30, "9" * 5000]
_STRANGERS = [*"\0\x1a\x85\u2028\ufeffé²١−\"'\\()[]{},;:#%$@^~.\t\n", "/*", "//", "**", "nan", "1im", "```"]
_JSON_VALUES = [
    *(None, True, -1, 0, 1, 2, 3, 0.5, 1e308, -1e308, 10**12, 10**30, 10**400, math.nan),
    *("", "#0", "#3", "rx", "XZ", "\ud800", [], [[]], [0, 0], {}),
]
ENCODINGS = ["utf-8"] * 5 + ["utf-8-sig", "utf-16", "utf-16-be", "utf-32"]


def damaged_bytes(generator, text):
    data = bytearray(text.encode(generator.choice(ENCODINGS)))
    for _ in range(generator.randint(1, 3)):
        at = generator.randrange(len(data) + 1)
        inserted = generator.choices(text.encode() + b"\0\xff\xfe\r#^*,_9", k=generator.randint(0, 2))
        data[at : at + generator.choice([0, 1, 1, 4, 10**6])] = inserted
    return bytes(data)


def damaged_tokens(generator, text):
    """Most changes put a name for a name or a number for a number, so they reach past the syntax."""
    pieces = _PIECE.findall(text)
    for _ in range(generator.choice([1, 1, 2, 3])):
        at, other = (generator.randrange(len(pieces)) for _ in range(2))
        action = generator.randrange(10)
        if action < 7:
            kind = generator.choice([str.isdigit, str.isalpha])
            if places := [place for place, piece in enumerate(pieces) if kind(piece[:1])]:
                at, other = generator.choices(places, k=2)
            pieces[at] = generator.choice(_NUMBERS) if kind is str.isdigit else pieces[other]
        elif action == 7:
            pieces[at:at] = pieces[other : other + generator.randint(1, 12)] * generator.choice([1, 1, 150])
        else:
            pieces[at : at + generator.choice([0, 1, 1, 5])] = [generator.choice(["", *_STRANGERS])]
    return "".join(pieces)


def damaged_json(generator, text):
    """Valid JSON, with a value removed, repeated, moved or replaced."""
    document = json.loads(text)
    places, pending = [], [document]
    while pending:
        holder = pending.pop()
        for key in list(holder) if isinstance(holder, dict) else range(len(holder)):
            places.append((holder, key))
            pending += [holder[key]] * isinstance(holder[key], dict | list)
    (holder, key), (other, other_key) = generator.choices(places, k=2)
    action = generator.randrange(6)
    if action == 0:
        del holder[key]
    elif action == 1 and isinstance(holder, list):
        holder.append(holder[key])
    else:
        holder[key] = copy.deepcopy(other[other_key]) if action == 2 else generator.choice(_JSON_VALUES)
    return json.dumps(document)


def sentence(generator, grammar, symbol="start", depth=0):
    """Rules name others as `<rule>`. The first alternative of each is the one that ends the recursion."""
    options = grammar[symbol]
    chosen = options[0] if depth > 6 else generator.choice(options)
    return re.sub(r"<([a-z]+)>", lambda rule: sentence(generator, grammar, rule[1], depth + 1), chosen)


QASM2 = {
    "start": ["qreg q[3]; qreg r[3]; creg c[3]; gate f(t) a, b { <call> <call> } <line> <line> <line>"],
    "call": ["cx a, b;", "rx(<inner>) a;", "cu3(t, <inner>, 1) b, a;", "barrier a;", "rzz(<inner>) a, b;"],
    "inner": ["t", "<real>", "<inner> <operator> <inner>", "<function>(<inner>)"],
    "line": ["<operation>", "<operation>", "if (c == <index>) <operation>", "barrier <qubit>;"],
    "operation": [
        *("h <qubit>;", "cx <qubit>, r;", "f(<real>) <qubit>, r[<index>];", "u2(<real>, <real>) <qubit>;"),
        *("measure q -> c;", "measure r[<index>] -> c[<index>];", "reset <qubit>;"),
    ],
    "qubit": ["q", "q[<index>]"],
    "index": ["0", "1", "2"] * 8 + ["3"],
    "real": ["0.5", "2", "pi", "0", "1e308", "-<real>", "(<real> <operator> <real>)", "<function>(<real>)"],
    "operator": list("+-*/^"),
    "function": ["sin", "cos", "tan", "exp", "ln", "sqrt", "acos"],
}

QASM3 = {
    "start": [
        "input float t; const int n = 2; qubit[3] q; bit[3] c; int k = 1; uint[3] u; float x; angle[4] y;"
        "array[int, 3] a = {2, 0, 1}; gate g(s) v, w { <modifier> rx(s) v; cx v, w; }"
        "def f(qubit[2] r, int m) -> bit { for int i in [0:m] ry(i) r; return measure r[0]; } <line> <line>"
    ],
    "line": [
        *("h <qubit>;", "<modifier> <modifier> rz(<real>) <qubit>;", "<modifier> g(<real>) q[0], q[1:2];"),
        *("ctrl @ <modifier> gphase(<real>) <qubit>;", "reset <qubit>;", "c = measure q;"),
        *("c[<index>] = measure q[<index>];", "c[<index>] = f(q[0:1], <integer>);", "x = <real>;"),
        *("k <assign> <integer>;", "u <assign> <integer>;", "a[<index>] = <integer>;", "y = <real>;"),
        *("if (<test>) { <line> }", "if (<test>) { <line> } else { <line> }", "{ <line> <line> }"),
        *("for int k in <items> { <line> <jump> }", "for uint[2] u in <items> { <line> <line> }"),
        *("{ int k = <integer>; <line> }", "{ let q = q[{2, 0}] ++ q[1]; <line> }"),
        *("{ bit[3] c = measure q; <line> }", "box { <line> }", "delay[<real> * 1ns] <qubit>;"),
        "switch (<integer>) { case 0, 2 { <line> } default { <line> } }",
    ],
    "jump": ["", "", "if (<test>) break;", "if (<test>) continue;"],
    "modifier": ["", "", "inv @", "pow(<integer>) @", "pow(0.5) @"],
    "qubit": ["q", "q[<index>]", "q[0:<index>]", "q[{<index>}]"],
    "items": ["[0:2]", "[<integer>:<integer>]", "[3:-1:<integer>]", "{<integer>, <integer>}", "a", "c"],
    "index": ["0", "1", "2", "-1", "k", "n", "<integer> % 3"],
    "integer": [
        *("1", "2", "3", "k", "n", "u", "a[<index>]", "sizeof(a)", "int(c)", "int(<real>)", "popcount(c)"),
        *("(<integer> <operator> <integer>)", "(<integer> <operator> <integer>)", "~<integer>", "10**12"),
    ],
    "real": ["0.5", "t", "x", "y", "pi", "1e300", "<integer>", "(<real> <arithmetic> <real>)", "log(<real>)"],
    "test": ["c[0]", "c == <integer>", "<integer> < <integer>", "!(<test>)", "<test> && <test>", "u[1]"],
    "operator": [*"+-*/%&|^", "<<", ">>", "**"],
    "arithmetic": [*"+-*/", "**"],
    "assign": ["=", "=", "+=", "*=", "<<=", "^="],
}

OBSERVABLE = {
    "start": [
        *("<number> [<word>] <sign>\n<number> [<word>]", "<number> * <label> <sign> <number> <label>"),
        *("<title>\n<label>,<number>\n<label>,<number>", "<title>\n<number>\t<label>\t<number>"),
        *('<title>\n"<label>";"<number>"', '{"<label>": "<number>", "<label>": [1, 0]}'),
    ],
    "title": ["", "label,coefficient", "real\tlabel\timag", "index\tterm\tweight", "H2 at 0.74", "# note"],
    "number": [
        "<real>",
        "<real>",
        "-<real>",
        "(<real><sign><real>j)",
        "(<real>,<real>)",
        "np.float64(<real>)",
    ],
    "real": ["0.5", "2", "1e-3", "1.5D2", "0,25", "1,234", "1e308", ""],
    "sign": ["+", "-"],
    "word": ["", "X0", "Z1 Y3", "x2 I5", "Z9999", "X1 X1"],
    "label": ["XZ", "II", "yz", "XZ", "iX", "XYZ"],
}

IR = {
    "start": ["dims 2 2 3 parameter $a (2, 2) let %0 = [1, 0] loop i0 2 { <node> <node> } <readout>"],
    "node": [
        *("rotate <word> (<real>) <control>", "turn Y2 [0 <index>] (<real>)", "permute q2 [1 <index> 0]"),
        *("dense q0 [[0, 1], [1, 0]] <control>", "block q0 q1 { <node> }", "loop i1 <index> { <node> }"),
        *("sweep tile [0] [1] { <node> }", "kernel [0] { <node> }", "linear q0 (<real>) [[1, 0], [0, 1j]]"),
    ],
    "readout": ["", "read state", "read probabilities q<index>", "read expval 1 { observe <word> (2) }"],
    "word": ["X0", "I", "Z0 Y1"],
    "control": ["", "", "if q2=<index>"],
    "index": ["2", "2", "1", "0", "9" * 18],
    "real": [
        *("0.5", "i0", "1e308", "$a[0, 1]", "$a[0, 0; <real>]", "%0[<real>]", "-<real>", "log(<real>)"),
        *("<real> * <real>", "<real> - <real>", "<real> ** <real>", "(<real>) / <real>"),
    ],
}

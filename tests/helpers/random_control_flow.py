"""Random OpenQASM 3 control flow on outcomes, with its exact distribution.

Each statement is drawn as text and as a function. The function maps an ensemble, which has a density matrix
for each state of the classical variables, to the next ensemble. It shares nothing with the reader.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from qcompile.frontend.gates.statements import Repetition, instructions

BITS = ("a", "b", "c")
X, ONE = np.array([[0.0, 1], [1, 0]]), np.diag([0.0, 1])


class State(NamedTuple):
    a: int = 0
    b: int = 0
    c: int = 0
    n: int = 0
    jump: str = ""
    """The keyword that this part of the ensemble is following, and so skips statements for."""


def on(wire, matrix):
    return np.kron(matrix, np.eye(2)) if wire == 0 else np.kron(np.eye(2), matrix)


def ry(angle):
    return np.cos(angle / 2) * np.eye(2) + np.sin(angle / 2) * np.array([[0, -1], [1, 0]])


def merged(parts):
    total = defaultdict(float)
    for state, density in parts:
        if np.trace(density) > 1e-16:
            total[state] = total[state] + density
    return total


def step(branches):
    """`branches` gives a state's next states, each with its Kraus operator."""

    def run(ensemble):
        return merged(
            (after, operator @ density @ operator.T)
            for state, density in ensemble.items()
            for after, operator in ([(state, np.eye(4))] if state.jump else branches(state))
        )

    return run


def update(change):
    return step(lambda state: [(state._replace(**change(state)), np.eye(4))])


def split(ensemble, test):
    chosen = {state: density for state, density in ensemble.items() if not state.jump and test(state)}
    return chosen, {state: density for state, density in ensemble.items() if state not in chosen}


def landed(ensemble, keyword):
    return merged((s._replace(jump="") if s.jump == keyword else s, d) for s, d in ensemble.items())


def sequence(statements):
    def run(ensemble):
        for _, function in statements:
            ensemble = function(ensemble)
        return ensemble

    return " ".join(text for text, _ in statements), run


def loop(test, body, times):
    def run(ensemble):
        running, done = split(ensemble, test)
        for _ in range(times):
            running, left = split(landed(body(running), "continue"), test)
            done = merged([*done.items(), *landed(left, "break").items()])
            if not running:
                break
        return merged([*done.items(), *running.items()])

    return run


def measure(bit, wire):
    projectors = (on(wire, np.eye(2) - ONE), on(wire, ONE))
    function = step(lambda state: [(state._replace(**{bit: k}), projectors[k]) for k in (0, 1)])
    return f"{bit} = measure q[{wire}];", function


def coin(bit):
    """The bit becomes 1 with a chance of 0.87, so that a loop that tests it soon ends."""
    reset = step(lambda state: [(state, on(0, np.eye(2) - ONE)), (state, on(0, X @ ONE))])
    turn = step(lambda state: [(state, on(0, ry(2.4)))])
    return sequence([("reset q[0];", reset), ("ry(2.4) q[0];", turn), measure(bit, 0)])


def chances_of_recording(statements):
    """Run a loaded circuit of two qubits. Here a state is the set of the bits that are 1."""

    def branches(each, ones):
        if any((bit in ones) != level for bit, level in each.condition):
            return [(ones, None)]
        if each.name == "assign":
            return [(ones | {each.data[0]} if each.data[1] else ones - {each.data[0]}, None)]
        (wire,) = each.wires  # A `limit` that is reached fails here.
        if each.name == "ry":
            return [(ones, on(wire, ry(each.angles[0])))]
        if each.name == "reset":
            return [(ones, on(wire, np.eye(2) - ONE)), (ones, on(wire, X @ ONE))]
        return [(ones - {each.data}, on(wire, np.eye(2) - ONE)), (ones | {each.data}, on(wire, ONE))]

    def run(each, ensemble):
        if not isinstance(each, Repetition):
            return merged(
                (after, density if operator is None else operator @ density @ operator.T)
                for ones, density in ensemble.items()
                for after, operator in branches(each, ones)
            )
        needed = set.intersection(*(set(inner.condition) for inner, _ in instructions(each.body)))
        done = []
        for _ in range(each.times):
            waiting = [ones for ones in ensemble if any((bit in ones) != level for bit, level in needed)]
            done += [(ones, ensemble.pop(ones)) for ones in waiting]
            if not ensemble:
                break
            for inner in each.body:
                ensemble = run(inner, ensemble)
        return merged([*done, *ensemble.items()])

    last_read = {
        bit: time
        for time, each in enumerate(statements)
        for x, _ in instructions([each])
        for bit, _ in x.condition
    }
    ensemble = {frozenset(): np.diag([1.0, 0, 0, 0])}
    for time, each in enumerate(statements):
        ensemble = merged(
            (frozenset(bit for bit in ones if bit < 3 or last_read.get(bit, 0) > time), density)
            for ones, density in run(each, ensemble).items()
        )
    chances = np.zeros((2, 2, 2))
    for ones, density in ensemble.items():
        chances[tuple(int(bit in ones) for bit in range(3))] += np.trace(density)
    return chances


class RandomControlFlow:
    def __init__(self, random, depth=2):
        self.random = random
        start = [coin("a"), measure("b", 1), measure("c", 1)]
        text, run = sequence([*start, self.block(depth, ["end"]), measure("c", 1)])
        self.text = f"OPENQASM 3; qubit[2] q; output bit a; output bit b; output bit c; uint[2] n; {text}"
        self.chances = np.zeros((2, 2, 2))
        for state, density in run({State(): np.diag([1.0, 0, 0, 0])}).items():
            self.chances[state[:3]] += np.trace(density)

    def pick(self, options):
        return options[self.random.integers(len(options))]

    def test(self):
        x, y = self.random.choice(3, 2, replace=False)
        return self.pick(
            [
                (BITS[x], lambda state: state[x]),
                (f"!{BITS[x]}", lambda state: not state[x]),
                (f"{BITS[x]} == {BITS[y]}", lambda state: state[x] == state[y]),
                (f"{BITS[x]} || n > 1", lambda state: state[x] or state.n > 1),
            ]
        )

    def block(self, depth, jumps):
        return sequence([self.statement(depth, jumps) for _ in range(self.random.integers(1, 4))])

    def statement(self, depth, jumps):
        if depth and self.random.random() < 0.55:
            return self.pick([self.branch, self.for_loop, self.while_loop])(depth - 1, jumps)
        x, y = self.random.choice(3, 2, replace=False)
        wire, angle, keyword = self.pick([0, 1, 1]), round(self.random.uniform(0.5, 2.5), 2), self.pick(jumps)
        text, test = self.test()
        turn = (
            f"ry({angle} + n) q[{wire}];",
            step(lambda state: [(state, on(wire, ry(angle + state.n)))]),
        )
        jump = (f"if ({text}) {keyword};", update(lambda state: {"jump": keyword if test(state) else ""}))
        return self.pick(
            [
                turn,
                sequence([turn, measure(BITS[x], wire)]),
                sequence([turn, measure(BITS[x], wire), jump]),
                (f"{BITS[x]} = {BITS[y]};", update(lambda state: {BITS[x]: state[y]})),
                (f"{BITS[x]} ^= {BITS[y]};", update(lambda state: {BITS[x]: state[x] ^ state[y]})),
                (f"if ({BITS[x]}) n += 1;", update(lambda state: {"n": (state.n + state[x]) % 4})),
                (f"n[1] = {BITS[x]};", update(lambda state: {"n": state.n % 2 + 2 * state[x]})),
            ]
        )

    def branch(self, depth, jumps):
        text, test = self.test()
        (first, run_first), (second, run_second) = self.block(depth, jumps), self.block(depth, jumps)

        def run(ensemble):
            chosen, others = split(ensemble, test)
            return merged([*run_first(chosen).items(), *run_second(others).items()])

        return f"if ({text}) {{ {first} }} else {{ {second} }}", run

    def for_loop(self, depth, jumps):
        times = self.pick([2, 2, 20])
        body = [self.block(depth, [*jumps, "break", "continue"])]
        text, run = sequence(body if times == 2 else [*self.leaving(), *body])
        return f"for int i in [1:{times}] {{ {text} }}", loop(lambda state: True, run, times)

    def leaving(self):
        bit = self.pick(BITS)
        leave = update(lambda state: {"jump": "break" if getattr(state, bit) else ""})
        return [coin(bit), (f"if ({bit}) break;", leave)]

    def while_loop(self, depth, jumps):
        condition, test = self.pick([self.test(), ("true", lambda state: True)])
        text, run = sequence([*self.leaving(), self.block(depth, [*jumps, "break", "continue"])])
        return f"while ({condition}) {{ {text} }}", loop(test, run, 1000)

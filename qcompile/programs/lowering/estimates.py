"""Lower an expectation value from shots in which each term is measured on its own."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import reduce

import numpy as np

from qcompile._support.arrays import Array
from qcompile._support.errors import InvalidValueError
from qcompile.frontend.circuits.circuit import Circuit
from qcompile.frontend.circuits.outputs import Output
from qcompile.ir.masks import mask_of, parity, union, wires_of
from qcompile.ir.module import Readout
from qcompile.ir.operations import Constant, Observation, Observe, ObserveMatrix, Summand, Term
from qcompile.programs.lowering.measured import readout_error
from qcompile.programs.results.shots import Estimates

MOST_MISREAD_WORDS = 1 << 20


def lower_estimates(
    parts: Sequence[Observation], shape: tuple[int, ...], output: Output, circuit: Circuit
) -> Estimates:
    """See `Estimates` for the order of the readout's entries."""
    words = [(part.flips, term) for part in parts if isinstance(part, Observe) for term in part.terms]
    body: list[Observation] = [*_word_means([(flips, term.signs) for flips, term in words], circuit)]
    terms, size, eigenvalues = [term for _, term in words], len(words), []
    for part in parts:
        if isinstance(part, ObserveMatrix):
            values, projectors = _outcomes(part, circuit)
            for projector in projectors:
                body.append(ObserveMatrix(part.wires, (Summand(1.0, Constant(projector)),), output=size))
                size += 1
            eigenvalues.append(values)
            terms.append(Term(part.summands[0].weight, 0, part.output))
    if terms:
        body.append(Observe(0, tuple(Term(term.weight, 0, size + k) for k, term in enumerate(terms))))
    return Estimates(
        "expval with shots",
        (Readout("expval", size=size + len(terms), body=tuple(body)),),
        shape,
        shots=output._shots,
        with_error=output._error,
        owners=tuple(term.output for term in terms),
        constant=tuple(not flips | term.signs for flips, term in words),
        eigenvalues=tuple(eigenvalues),
    )


def _word_means(words: Sequence[tuple[int, int]], circuit: Circuit) -> Iterator[Observe]:
    """Observations whose output k is the mean of what a measurement of word k reports.

    Under a readout error, a letter whose true value is v is reported as shrink·v + bias on average.
    """
    shrinks, biases = {}, {}
    for wire in wires_of(union(flips | signs for flips, signs in words)):
        if (error := readout_error(circuit, wire)) is not None:
            shrinks[wire] = float(1 - error[0, 1] - error[1, 0])
            biases[wire] = float(error[1, 0] - error[0, 1])
    misread, biased = mask_of(shrinks), mask_of(wire for wire, bias in biases.items() if bias)
    count = sum(1 << ((flips | signs) & biased).bit_count() for flips, signs in words)
    if biased and count > MOST_MISREAD_WORDS:
        raise InvalidValueError(
            "expval: with a readout error that differs between 0 and 1, a term on k qubits takes 2^k words, "
            f"and the limit is {MOST_MISREAD_WORDS:,} in all; grouping='qubitwise' has none"
        )
    groups: dict[tuple[int, int], list[Term]] = defaultdict(list)  # by flips and the parity of the Ys
    for number, (flips, signs) in enumerate(words):
        letters = flips | signs
        subsets = [letters]  # of the letters that stay, where the others turn into the bias
        for wire in wires_of(letters & biased):
            subsets += [subset ^ 1 << wire for subset in subsets]
        for kept in subsets:
            weight = math.prod((shrinks[wire] for wire in wires_of(kept & misread)), start=1.0)
            weight *= math.prod(biases[wire] for wire in wires_of(letters ^ kept))
            groups[flips & kept, parity(flips & signs & kept)].append(Term(weight, signs & kept, number))
    return (Observe(flips, tuple(terms)) for (flips, _), terms in groups.items())


def _outcomes(part: ObserveMatrix, circuit: Circuit) -> tuple[Array, list[Array]]:
    """A matrix's distinct eigenvalues, and for each an operator whose mean is the chance of reading it."""
    matrix = part.summands[0].matrix.array
    values, vectors = np.linalg.eigh(matrix)
    starts = np.flatnonzero(np.diff(values) > 1e-12 * np.abs(values).max()) + 1
    projectors = [basis @ basis.conj().T for basis in np.split(vectors, starts, axis=1)]
    levels = [circuit.dims[wire] for wire in part.wires]
    errors = [readout_error(circuit, wire) for wire in part.wires]
    if any(error is not None for error in errors):
        if np.count_nonzero(matrix) > np.count_nonzero(matrix.diagonal()):
            raise InvalidValueError(
                f"expval: the matrix on the wires {list(part.wires)} is not diagonal, so it is ambiguous "
                "which of its eigenvalues the readout error confuses; rotate into its eigenbasis with gates"
            )
        each_wire = (
            np.eye(size) if error is None else error for size, error in zip(levels, errors, strict=True)
        )
        chances = reduce(np.kron, each_wire)
        projectors = [np.diag(chances @ projector.diagonal()) for projector in projectors]
    return values[[0, *starts]], projectors

"""Lower the outputs that share their shots: samples, counts, and expectation values with a grouping."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from qcompile._support.errors import InvalidValueError
from qcompile.frontend.circuits.circuit import Circuit
from qcompile.frontend.circuits.outputs import Output
from qcompile.frontend.lowering import Lowered
from qcompile.frontend.observables.observations import lower_observables
from qcompile.ir.masks import mask_of, union, wires_of
from qcompile.ir.module import Readout
from qcompile.ir.operations import Observe, Term
from qcompile.methods.options import Options
from qcompile.programs.lowering.measured import confusions, measured_wires, positions_of
from qcompile.programs.results.exact import Result
from qcompile.programs.results.shared_shots import Basis, Experiment, GroupedEstimates, SharedSamples, Word
from qcompile.programs.results.shots import Samples

_Masks = tuple[int, int]
"""A Pauli word's flips and signs."""


def lower_shared_shots(
    outputs: Sequence[Output], circuit: Circuit, lowered: Lowered, options: Options
) -> dict[int, Result]:
    """The results of those outputs, by their numbers. Samples or counts that stand alone are left out."""
    sampled = {
        number: measured_wires(output, circuit, lowered)
        for number, output in enumerate(outputs)
        if output._name in ("samples", "counts")
    }
    grouped = {
        number: _terms(each, circuit, options) for number, each in enumerate(outputs) if each._grouping
    }
    if len(sampled) < 2 and not grouped:
        return {}
    words = dict.fromkeys((flips, term.signs) for terms in grouped.values() for flips, term in terms)
    bases, basis_of = _group_qubitwise(words, has_samples=bool(sampled))
    read = union(flips | signs for flips, signs in words)
    read |= union(mask_of(own) for own, _ in sampled.values())
    wires = wires_of(read) or (0,)  # a constant reads no wire, but a readout needs one
    shots = max(outputs[number]._shots for number in (*sampled, *grouped))
    inverted_in_any = {wire for _, inverted in sampled.values() for wire in inverted}
    samples = Samples(
        "samples",
        (Readout("samples", wires, shots, inverted=positions_of(inverted_in_any, wires)),),
        (shots, len(wires)),
        np.int64,
        levels=tuple(lowered.module.dims[wire] for wire in wires),
        confusions=confusions(wires, frozenset(), circuit, lowered),
    )
    experiment, columns = Experiment(samples, bases), {wire: column for column, wire in enumerate(wires)}
    results: dict[int, Result] = {}
    for number, (own, inverted) in sampled.items():
        output = outputs[number]
        results[number] = SharedSamples(
            output._name,
            samples.readouts,
            (output._shots, len(own)),
            np.int64,
            levels=tuple(lowered.module.dims[wire] for wire in own),
            experiment=experiment,
            shots=output._shots,
            columns=tuple(columns[wire] for wire in own),
            inverted=tuple(wire in inverted for wire in own),
        )
    for number, terms in grouped.items():
        results[number] = _grouped_estimates(outputs[number], terms, experiment, basis_of, columns)
    return results


def _terms(output: Output, circuit: Circuit, options: Options) -> list[tuple[int, Term]]:
    """Each term of the output's observables, with its flips."""
    if output._error and options.trajectories and options.trajectories < output._shots:
        raise InvalidValueError(
            f"expval: with a grouping, error=True needs a trajectory for each of the {output._shots} shots, "
            f"got trajectories={options.trajectories}"
        )
    terms = []
    for part in lower_observables(output._observables, circuit.dims):
        if not isinstance(part, Observe):
            raise InvalidValueError(
                f"expval: a grouping needs Pauli words, but there is a qudit's matrix on the wires "
                f"{list(part.wires)}; leave out grouping, or take samples"
            )
        terms += [(part.flips, term) for term in part.terms]
    return terms


def _group_qubitwise(
    words: Collection[_Masks], has_samples: bool
) -> tuple[tuple[Basis, ...], dict[_Masks, int]]:
    """The bases, and the number of each word's. Longest first, each word joins the first group it fits."""
    groups: list[_Masks] = []  # each is the word with all the letters of its members
    group_of: dict[_Masks, int] = {}
    for flips, signs in sorted(words, key=lambda word: -(word[0] | word[1]).bit_count()):
        if has_samples and not flips:  # it is read from the same shots as the samples
            continue
        for number, (x, z) in enumerate(groups):
            common, differing = (flips | signs) & (x | z), (flips ^ x) | (signs ^ z)
            if not common & differing:
                groups[number], group_of[flips, signs] = (flips | x, signs | z), number
                break
        else:
            group_of[flips, signs] = len(groups)
            groups.append((flips, signs))
    bases = [Basis(x=flips & ~signs, y=flips & signs) for flips, signs in groups]
    numbers = {basis: number for number, basis in enumerate(dict.fromkeys([Basis(), *bases]))}
    basis_of = {word: numbers[bases[group]] for word, group in group_of.items()}
    return tuple(numbers), dict.fromkeys(words, 0) | basis_of


def _grouped_estimates(
    output: Output,
    terms: list[tuple[int, Term]],
    experiment: Experiment,
    basis_of: Mapping[_Masks, int],
    columns: Mapping[int, int],
) -> GroupedEstimates:
    words: list[dict[int, list[Word]]] = [{} for _ in experiment.bases]
    for number, (flips, term) in enumerate(terms):
        word = Word(tuple(columns[wire] for wire in wires_of(flips | term.signs)), number)
        words[basis_of[flips, term.signs]].setdefault(term.output, []).append(word)
    weights = tuple(Term(term.weight, 0, number) for number, (_, term) in enumerate(terms))
    readout = Readout("expval", size=max(len(terms), 1), body=(Observe(0, weights),) if terms else ())
    return GroupedEstimates(
        "expval with shots",
        (*experiment.samples.readouts, readout),
        (len(output._observables),) if output._listed else (),
        with_error=output._error,
        experiment=experiment,
        shots=output._shots,
        words=tuple(words),
    )

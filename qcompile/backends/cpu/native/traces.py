"""Readouts of a density matrix. Each is linear in it, and reads little more than its diagonal."""

from qcompile.backends.common.native import records
from qcompile.backends.common.native.primitives import (
    Pointer,
    call,
    complex_array,
    complexes,
    double_array,
    integer_array,
    integers,
    native,
)
from qcompile.backends.common.native.records import (
    ARRAY,
    BINDING,
    FRAME,
    OFFSETS,
    SETTING,
    SWEEP,
    TO_COTANGENT,
    TO_TARGET,
    TRACE,
)
from qcompile.backends.cpu.native.sampling import shots_of_row
from qcompile.backends.cpu.native.subsystems import add_to_cotangent, offset_of, read_amplitude


@native
def _visit(frame: Pointer, record: Pointer, entry: int, cotangent: complex) -> complex:
    """An entry of the reduced matrix. Its cotangent is added to λ on the way."""
    start = offset_of(frame, integers(frame[SETTING.code], record[TRACE.entries]), entry)
    rest, total = integers(frame[SETTING.code], record[TRACE.rest]), 0j
    for index in range(rest[OFFSETS.size]):
        position = start + offset_of(frame, rest, index)
        total += read_amplitude(frame, position)
        if cotangent != 0:
            add_to_cotangent(frame, position, cotangent)
    return total


def trace(frame: Pointer, record: Pointer, backward: int) -> None:
    kind, result = record[TRACE.kind], record[TRACE.result]
    member, team = frame[FRAME.member], frame[FRAME.team]
    count = integers(frame[SETTING.code], record[TRACE.entries])[OFFSETS.size]
    if kind == records.SAMPLES:
        if member == 0:
            _sample(frame, record, count)
        return
    if kind == records.PAULI_SUM or kind == records.OBSERVED_MATRIX:
        if member == 0:
            _observe(frame, record, count, backward)
        return
    for entry in range(count * member // team, count * (member + 1) // team):
        cotangent, factor = 0j, 0j
        if kind == records.FIDELITY:
            row, column = divmod(entry, record[TRACE.levels])
            target = complex_array(frame, result + TO_TARGET, 0)
            factor = target[row].conjugate() * target[column]
            if backward:
                cotangent = double_array(frame, result + TO_COTANGENT, 0)[0] * factor.conjugate()
        elif backward and kind == records.DENSITY:  # the input is the cotangent plus its own adjoint
            cotangent = 0.5 * complex_array(frame, result + TO_COTANGENT, entry)[0]
        elif backward:
            cotangent += double_array(frame, result + TO_COTANGENT, entry)[0]
        value = _visit(frame, record, entry, cotangent)
        if kind == records.FIDELITY:
            double_array(frame, result, 0)[0] += (factor * value).real
        elif not backward and kind == records.DENSITY:
            complex_array(frame, result, entry)[0] = value
        elif not backward:
            double_array(frame, result, entry)[0] = (
                max(value.real, 0.0) if kind == records.PROBABILITIES else value.real
            )


@native
def _observe(frame: Pointer, record: Pointer, count: int, backward: int) -> None:
    """Stand in for the kernel of a sweep, between the binder's weights and its sums."""
    sweep = integers(frame[SETTING.code], record[TRACE.sweep])
    call(frame[SETTING.evaluate], (frame, sweep, 0))
    if integer_array(frame, ARRAY.signals, records.STATUS)[0] != records.RUNNING:
        return
    call(frame[SETTING.bind], (frame, sweep, 0))
    binding = integers(frame[SETTING.code], sweep[SWEEP.bindings])
    weights = double_array(frame, ARRAY.staging, binding[BINDING.first_table])
    sums = double_array(frame, ARRAY.sums, 0)
    factors = complexes(frame[SETTING.reals] + 8 * record[TRACE.factors], 0)
    for index in range(sweep[SWEEP.sum_count]):
        sums[index] = 0.0
    for entry in range(count):
        # A Pauli sum has a weight for each entry and one factor. A matrix has it the other way round.
        row, factor = (entry, factors[0]) if record[TRACE.kind] == records.PAULI_SUM else (0, factors[entry])
        if factor != 0:
            # The weights are doubled for a state that appears twice, as in ⟨ψ|H|ψ⟩.
            cotangent = 0.5 * weights[row] * factor.conjugate() if backward else 0j
            sums[row * frame[SETTING.width]] += (factor * _visit(frame, record, entry, cotangent)).real
    call(frame[SETTING.collect], (frame, sweep, 0))
    if backward:
        call(frame[SETTING.backpropagate], (frame, sweep, 0))


@native
def _sample(frame: Pointer, record: Pointer, count: int) -> None:
    drawn, uniforms, shots = shots_of_row(frame, record[TRACE.result])
    entries = integers(frame[SETTING.code], record[TRACE.entries])
    norm = 0.0
    for entry in range(count):
        norm += max(_visit(frame, record, entry, 0j).real, 0.0)
    shot, passed, possible = 0, 0.0, 0
    for entry in range(count):
        chance = _visit(frame, record, entry, 0j).real
        if chance > 0:
            passed, possible = passed + chance, offset_of(frame, entries, entry)
            while shot < shots and uniforms[shot] * norm < passed:
                drawn[shot] = possible
                shot += 1
    for rest in range(shot, shots):
        drawn[rest] = possible

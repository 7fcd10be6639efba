"""Samples of the classical registers for Qiskit's pubs."""

import warnings
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from qiskit.primitives import BaseSamplerV2, BitArray, DataBin, PrimitiveJob, SamplerPubResult
from qiskit.primitives.containers.sampler_pub import SamplerPub

from qcompile._support.errors import InvalidValueError
from qcompile._support.validation import check_seed
from qcompile.frontend.circuits.outputs import samples
from qcompile.qiskit.programs import Seed, Snapshot, checked_options, submit

_MOST_DIGITS = 1 << 25
"""For one call. A program returns 8 bytes for each bit, so a huge sweep is packed as it goes."""


class Sampler(BaseSamplerV2):  # type: ignore[misc]
    """A replacement for Qiskit's `StatevectorSampler` that also runs dynamic circuits.

    `dtype`, `device` and `threads` are `compile`'s.
    """

    def __init__(
        self,
        *,
        default_shots: int = 1024,
        seed: Seed = None,
        dtype: Any = "complex128",
        device: str = "cpu",
        threads: int | None = None,
    ) -> None:
        check_seed("Sampler", seed)
        self._default_shots, self._seed = default_shots, seed
        self._options = checked_options(dtype, device, threads)

    @property
    def default_shots(self) -> int:
        """The shots of a pub for which neither it nor `run` gives any."""
        return self._default_shots

    @property
    def seed(self) -> Seed:
        """An integer repeats each `run`, and a NumPy Generator advances."""
        return self._seed

    def run(self, pubs: Iterable[Any], *, shots: int | None = None) -> PrimitiveJob:
        """Start a job that samples each pub's classical registers. It takes a snapshot of the pubs."""
        coerced = [SamplerPub.coerce(pub, self._default_shots if shots is None else shots) for pub in pubs]
        for number, pub in enumerate(coerced):
            if not pub.circuit.cregs and not pub.circuit.clbits:
                warnings.warn(
                    f"pub {number} has no classical register, so its result is empty; add measurements",
                    stacklevel=2,
                )
        # A generator of the job's own, so that jobs that overlap draw the same numbers in any order.
        random = np.random.default_rng(np.random.default_rng(self._seed).integers(1 << 63, size=2))
        return submit([self._task(pub, random) for pub in coerced])

    def _task(self, pub: SamplerPub, random: np.random.Generator) -> Callable[[], SamplerPubResult]:
        snapshot, circuit, shape, shots = Snapshot(pub), pub.circuit, pub.shape, int(pub.shots)
        registers = {each.name: [circuit.find_bit(bit).index for bit in each] for each in circuit.cregs}
        if circuit.clbits and not registers:
            raise InvalidValueError(
                "Sampler: a result holds only classical registers, and the circuit's clbits are in none; add "
                "them with circuit.add_register(ClassicalRegister(name=..., bits=circuit.clbits))"
            )
        width, rows = circuit.num_clbits, snapshot.rows
        metadata = {"shots": pub.shots, "circuit_metadata": circuit.metadata}
        program = snapshot.program(self._options, shots, lambda: samples(shots)) if snapshot.clbits else None

        def task() -> SamplerPubResult:
            packed = {
                name: np.zeros((len(rows), shots, (len(bits) + 7) // 8), np.uint8)
                for name, bits in registers.items()
            }
            step = max(_MOST_DIGITS // (shots * max(width, 1)), 1)
            for start in range(0, len(rows), step):
                batch = rows[start : start + step]
                digits = np.zeros((len(batch), shots, width), np.uint8)  # a bit that is never measured is 0
                if program:
                    digits[..., snapshot.clbits] = program(batch, seed=random)
                for name, bits in registers.items():
                    lowest_first = np.packbits(digits[..., bits], axis=-1, bitorder="little")
                    packed[name][start : start + step] = lowest_first[..., ::-1]
            arrays = {
                name: BitArray(array.reshape(*shape, *array.shape[1:]), len(registers[name]))
                for name, array in packed.items()
            }
            return SamplerPubResult(DataBin(**arrays, shape=shape), metadata)

        return task

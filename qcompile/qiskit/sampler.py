"""The Sampler primitive, which samples a circuit's classical registers."""

import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

import numpy as np
from qiskit.primitives import BaseSamplerV2, BitArray, DataBin, PrimitiveJob, SamplerPubResult
from qiskit.primitives.containers.sampler_pub import SamplerPub

from qcompile._support.errors import InvalidValueError
from qcompile._support.validation import check_seed
from qcompile.frontend.circuits.outputs import samples
from qcompile.qiskit.options import SamplerOptions, Settings, options_for_backend, options_of
from qcompile.qiskit.pubs import Seed, convert_pub, submit

_MAX_BITS_PER_CALL = 1 << 25
"""A program returns 8 bytes for each sampled bit, so a large pub is run and packed a few rows at a time."""


class Sampler(BaseSamplerV2):  # type: ignore[misc]
    """A replacement for Qiskit's `StatevectorSampler` that also runs dynamic circuits.

    `options` are those of Aer's SamplerV2. `dtype`, `device`, `threads` and `tier` are `compile`'s.
    """

    def __init__(
        self,
        *,
        default_shots: int = 1024,
        seed: Seed = None,
        options: Mapping[str, Any] | None = None,
        dtype: Any = "complex128",
        device: str = "cpu",
        threads: int | None = None,
        tier: str | None = None,
    ) -> None:
        check_seed("Sampler", seed)
        self._default_shots = default_shots
        self._seed = seed
        self._arguments = {"dtype": dtype, "device": device, "threads": threads, "tier": tier}
        self._options = options_of("Sampler", SamplerOptions, options)
        self._settings()

    @classmethod
    def from_backend(cls, backend: Any, *, options: Mapping[str, Any] | None = None, **others: Any) -> Self:
        """With the noise of a device, or the options of an AerSimulator. It needs qiskit-aer."""
        return cls(options=options_for_backend("Sampler", backend, options), **others)

    @property
    def options(self) -> SamplerOptions:
        """Aer's options, which may be changed between runs."""
        return self._options

    @property
    def default_shots(self) -> int:
        """The number of shots of a pub, unless the pub or `run` gives another."""
        return self._default_shots

    @property
    def seed(self) -> Seed:
        """The seed of the shots. An integer repeats the draws in each `run`, and a Generator advances."""
        return self._seed

    def run(self, pubs: Iterable[Any], *, shots: int | None = None) -> PrimitiveJob:
        """Start a job that samples each pub's classical registers. It takes a copy of the pubs."""
        settings = self._settings()
        seed = settings.seed if self._seed is None else self._seed
        coerced = [SamplerPub.coerce(pub, self._default_shots if shots is None else shots) for pub in pubs]
        for number, pub in enumerate(coerced):
            if not pub.circuit.cregs and not pub.circuit.clbits:
                warnings.warn(
                    f"pub {number} has no classical register, so its result is empty; add measurements",
                    stacklevel=2,
                )
        # Each job has its own generator, so that concurrent jobs draw the same numbers in any order.
        random = np.random.default_rng(np.random.default_rng(seed).integers(1 << 63, size=2))
        return submit([self._task(pub, settings, random) for pub in coerced])

    def _settings(self) -> Settings:
        settings = Settings("Sampler", self._options, self._arguments)
        if settings.shots not in (None, self._default_shots):
            raise InvalidValueError(
                f"Sampler: the option shots={settings.shots} would have no effect, as in Aer; give "
                "default_shots, or run(pubs, shots=...)"
            )
        return settings

    def _task(
        self, pub: SamplerPub, settings: Settings, random: np.random.Generator
    ) -> Callable[[], SamplerPubResult]:
        parts = convert_pub(pub, settings)
        circuit = pub.circuit
        registers = {each.name: [circuit.find_bit(bit).index for bit in each] for each in circuit.cregs}
        if circuit.clbits and not registers:
            raise InvalidValueError(
                "Sampler: a result holds only classical registers, and the circuit's clbits are in none; add "
                "them with circuit.add_register(ClassicalRegister(name=..., bits=circuit.clbits))"
            )
        shape = pub.shape
        shots = int(pub.shots)
        num_clbits = circuit.num_clbits
        metadata = {"shots": pub.shots, "circuit_metadata": circuit.metadata}
        measured = parts[0].measured_clbits
        programs = [
            (part.program(shots, lambda circuit: (circuit, samples(shots)), averages=False), part.rows)
            for part in (parts if measured else ())
        ]
        num_rows = sum(len(part.rows) for part in parts)

        def task() -> SamplerPubResult:
            packed = {
                name: np.zeros((num_rows, shots, (len(clbits) + 7) // 8), np.uint8)
                for name, clbits in registers.items()
            }
            rows_per_call = max(_MAX_BITS_PER_CALL // (shots * max(num_clbits, 1)), 1)
            done = 0
            for program, rows in programs:
                for start in range(0, len(rows), rows_per_call):
                    batch = rows[start : start + rows_per_call]
                    bits = np.zeros((len(batch), shots, num_clbits), np.uint8)  # an unmeasured clbit stays 0
                    bits[..., measured] = program(batch, seed=random)
                    for name, clbits in registers.items():
                        lowest_byte_first = np.packbits(bits[..., clbits], axis=-1, bitorder="little")
                        packed[name][done : done + len(batch)] = lowest_byte_first[..., ::-1]
                    done += len(batch)
            arrays = {
                name: BitArray(array.reshape(*shape, *array.shape[1:]), len(registers[name]))
                for name, array in packed.items()
            }
            return SamplerPubResult(DataBin(**arrays, shape=shape), metadata)

        return task

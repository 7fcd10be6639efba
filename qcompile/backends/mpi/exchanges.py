"""Carry out exchanges: swap parts of the state with other ranks, in place and a chunk at a time."""

import ctypes
from collections.abc import Iterator
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qcompile.backends.common.native import records
from qcompile.backends.cpu.routines import Routine
from qcompile.backends.mpi.cluster import CHUNK_BYTES, Cluster
from qcompile.ir.geometry import Geometry
from qcompile.ir.masks import wires_of
from qcompile.ir.module import Exchange

_PART = -1
"""Stands among the wires for the axis that tells real parts from imaginary ones."""


def partners(exchange: Exchange, geometry: Geometry) -> Iterator[tuple[int, dict[int, int]]]:
    """Each partner in turn, and the levels of local wires that pick the amplitudes to swap with it.

    A rank's number differs from its partner's in the same bits on all ranks, so each turn pairs them all.
    """
    bits = [1 << geometry.global_wires[::-1].index(wire) for wire in exchange.global_wires]
    zeros = dict.fromkeys(wires_of(exchange.zero), 0)
    if exchange.control is not None:
        yield geometry.rank ^ sum(bits), zeros | {exchange.control: 1}
        return
    for chosen in product(*((0, bit) for bit in bits)):
        if any(chosen):
            partner = geometry.rank ^ sum(chosen)
            levels = (int(bool(partner & bit)) for bit in bits)
            yield partner, zeros | dict(zip(exchange.local_wires, levels, strict=True))


class Exchanger:
    """Makes the routines that a plan calls for its exchanges. The cluster admits one call at a time."""

    def __init__(self, cluster: Cluster, geometry: Geometry, real_bytes: int) -> None:
        self._cluster, self._geometry = cluster, geometry
        self._axes = (*geometry.outer_wires[::-1], _PART, *geometry.lane_wires[::-1])
        self._real = np.dtype(f"f{real_bytes}")
        self._buffers = np.empty((2, CHUNK_BYTES // real_bytes), self._real)
        self._routines: dict[tuple[Exchange, tuple[int, ...]], Any] = {}
        self.error: BaseException | None = None
        """What stopped the latest run. It cannot be raised through native code."""

    def routine(self, exchange: Exchange, arrays: tuple[int, ...]) -> int:
        """The address of a routine that carries out this exchange on these arrays."""
        routine = Routine(partial(self._serve, exchange, arrays))
        routine = self._routines.setdefault((exchange, arrays), routine)
        return ctypes.cast(routine, ctypes.c_void_p).value or 0

    def _serve(self, exchange: Exchange, arrays: tuple[int, ...], address: int, *_: int) -> None:
        frame = ctypes.cast(address, ctypes.POINTER(ctypes.c_int64))
        if frame[records.FRAME.member]:  # the rest of the team waits at the next barrier
            return
        signals = frame[records.FRAME_SIZE + records.ARRAY.signals]
        status = ctypes.c_int64.from_address(signals + 8 * records.STATUS)
        try:
            with self._cluster.communicating():
                if status.value == records.RUNNING:  # or else the caller's thread is reporting an error
                    self._cluster.agree("an exchange", exchange, self._axes, arrays)
                    for array in arrays:
                        self._exchange(exchange, frame[records.FRAME_SIZE + array])
        except BaseException as error:
            self.error, status.value = error, records.INTERRUPTED

    def _exchange(self, exchange: Exchange, address: int) -> None:
        memory = (ctypes.c_byte * (self._real.itemsize << len(self._axes))).from_address(address)
        state = np.frombuffer(memoryview(memory), self._real).reshape((2,) * len(self._axes))
        for partner, levels in partners(exchange, self._geometry):
            block = state[tuple(levels.get(axis, slice(None)) for axis in self._axes)]
            # So many leading axes number the chunks.
            leading = max(block.nbytes // CHUNK_BYTES, 1).bit_length() - 1
            for index in np.ndindex(block.shape[:leading]):
                self._swap(partner, block[index])

    def _swap(self, partner: int, chunk: NDArray[Any]) -> None:
        packed, incoming = self._buffers[:, : chunk.size]
        if not chunk.flags.c_contiguous:
            packed.reshape(chunk.shape)[...] = chunk
        self._cluster.swap(partner, chunk.reshape(-1) if chunk.flags.c_contiguous else packed, incoming)
        chunk[...] = incoming.reshape(chunk.shape)

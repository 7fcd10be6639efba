"""What a program remembers of the circuit or the module that it was compiled from."""

from typing import NamedTuple

from qcompile.frontend.circuits.circuit import Circuit
from qcompile.frontend.circuits.outputs import Output
from qcompile.ir.module import Module
from qcompile.ir.transform import given_counts
from qcompile.programs.matrix_checks import MatrixCheck
from qcompile.programs.noise_checks import ChannelCheck, StrengthCheck


class Source(NamedTuple):
    circuit: Circuit | Module
    """A copy. With the outputs it tells which problem this is, whatever the compiler makes of them."""
    outputs: tuple[Output, ...]
    """A module has its own readouts, and so none."""
    is_tuple: bool
    gates: int
    noise_check: StrengthCheck | ChannelCheck | None
    for_given_start: Module | None = None
    """The lowered module with the resets that do nothing from |0…0⟩, if it has any."""
    matrix_check: MatrixCheck | None = None
    prepares_state: bool = False

    @property
    def dtypes(self) -> dict[str, type]:
        """The type of each parameter of a circuit."""
        if isinstance(self.circuit, Module):
            return dict.fromkeys(given_counts(self.circuit), int)
        return {name: declared.dtype for name, declared in self.circuit._recording.parameters.items()}

    @property
    def needs_zero_start(self) -> bool:
        """Whether this is IR that the passes have already rewritten for a start from |0…0⟩."""
        module = self.circuit
        return isinstance(module, Module) and bool(
            module.doubled or (module.layout and module.start == "zero")
        )

"""A compiler for quantum circuits: fused vector kernels with reverse-mode gradients."""

from qcompile.errors import QCompileError

__all__ = ["QCompileError"]

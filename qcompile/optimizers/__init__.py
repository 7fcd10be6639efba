"""Optimizers for `qx.train`. Each holds only its settings, so one object can serve many runs."""

from qcompile.optimizers.descent import QNG, Adam, GradientDescent
from qcompile.optimizers.quasi_newton import BFGS, LBFGS
from qcompile.optimizers.spsa import QNSPSA, SPSA

__all__ = ["BFGS", "LBFGS", "QNG", "QNSPSA", "SPSA", "Adam", "GradientDescent"]

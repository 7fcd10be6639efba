"""Optimizers for `qx.train`. Each holds only its settings, so one object can serve many runs."""

from qcompile.training.descent import QNG, Adam, GradientDescent
from qcompile.training.quasi_newton import BFGS, LBFGS
from qcompile.training.spsa import QNSPSA, SPSA

__all__ = ["BFGS", "LBFGS", "QNG", "QNSPSA", "SPSA", "Adam", "GradientDescent"]

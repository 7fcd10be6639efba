"""Qiskit's V2 primitives, run by qcompile. The converter behind `from_qiskit` is in this package too."""

from qcompile._support.extras import import_extra

import_extra("qiskit", "qiskit")

from qcompile.qiskit.estimator import Estimator  # noqa: E402
from qcompile.qiskit.sampler import Sampler  # noqa: E402

__all__ = ["Estimator", "Sampler"]

"""Circuits and operators from Qiskit. Its qubit k is wire k."""

from qcompile.extras import import_extra

import_extra("qiskit", "qiskit")

"""The results of a module that was given to `compile` with its own readouts."""

import math
from dataclasses import replace

import numpy as np

from qcompile._support.errors import InvalidValueError
from qcompile.ir.module import Module, Readout
from qcompile.methods.options import Options
from qcompile.programs.results.exact import DensityMatrix, Probabilities, Result, state_result
from qcompile.programs.results.nonlinear import Variances
from qcompile.programs.results.shots import Samples


def result_of_readout(readout: Readout, module: Module, options: Options) -> Result:
    readouts = (replace(readout),)  # a copy, since results that have the same object share its reading
    levels = tuple(module.dims[wire] for wire in readout.wires)
    flips = tuple((position, np.eye(2)[::-1]) for position in readout.inverted)
    match readout.kind:
        case "state":
            return replace(state_result(module.amplitudes, options.dtype), readouts=readouts)
        case "probabilities":
            return Probabilities(
                "probabilities", readouts, (math.prod(levels),), levels=levels, confusions=flips
            )
        case "samples":
            return Samples(
                "samples", readouts, (readout.size, len(levels)), np.int64, levels=levels, confusions=flips
            )
        case "density":
            return DensityMatrix("density_matrix", readouts, (math.prod(levels),) * 2, options.dtype)
        case "schmidt":
            raise InvalidValueError(
                "a `schmidt` readout has no fixed size, so a module cannot have one; read `density`"
            )
        case "variance":
            return Variances("variance", readouts, ())
        case "expval" | "values" if readout.size > 1:
            return Result(readout.kind, readouts, (readout.size,))
    return Result(readout.kind, readouts, ())

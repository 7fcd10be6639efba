"""The annotation that joins scalar inputs into one parameter, or restores a name that is no identifier.

    @qcompile.parameter {"version": 1, "name": "theta", "shape": [2]}
    input float[64] theta_0;
    input float[64] theta_1;

Other tools ignore it and see scalars, which is all that most of them accept.
"""

import json
import math

from qcompile._support.errors import InvalidValueError
from qcompile.formats.limits import MAX_AXES, MAX_BITS

KEYWORD = "qcompile.parameter"
_VERSION = 1


def write(name: str, shape: tuple[int, ...]) -> str:
    return f"@{KEYWORD} {json.dumps({'version': _VERSION, 'name': name, 'shape': shape})}"


def read(text: str) -> tuple[str, tuple[int, ...]]:
    try:
        fields = json.loads(text)
    except ValueError:
        fields = None
    match fields:
        case {"version": int(version)} if version > _VERSION:
            raise InvalidValueError(f"this '@{KEYWORD}' was written by a later qcompile; upgrade to read it")
        case {"version": 1, "name": str(name), "shape": list(shape)} if len(shape) <= MAX_AXES:
            if all(type(length) is int and length > 0 for length in shape) and math.prod(shape) <= MAX_BITS:
                return name, tuple(shape)
    raise InvalidValueError(f"expected an annotation such as {write('theta', (2, 3))}")

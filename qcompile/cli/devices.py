"""Say which devices are usable, and why one is not."""

import argparse

from qcompile._support.errors import DeviceError
from qcompile._support.memory import available_bytes, describe_bytes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It takes none."""


def execute(arguments: argparse.Namespace) -> str:
    from qcompile.backends.cuda import driver, toolkit
    from qcompile.codegen.cpu.host import host

    cpu, memory = host(), describe_bytes(available_bytes())
    lines = [f"cpu   usable: {cpu.cores} cores, {8 * cpu.vector_bytes}-bit vectors, {memory} free"]
    try:
        with driver.gpu() as gpu:
            free, total = map(describe_bytes, gpu.memory())
        capability = ".".join(map(str, gpu.capability))
        lines.append(f"cuda  usable: {gpu.name}, compute capability {capability}, {free} free of {total}")
    except DeviceError as error:
        lines.append(f"cuda  not usable: {error}")
        try:
            toolkit.identity()
        except DeviceError as other:
            if str(other) != str(error):
                lines.append(f"      also: {other}")
    return "\n".join(lines)

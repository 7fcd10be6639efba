"""Print a circuit's IR after a stage or a pass of the compiler, its generated code, or an explanation."""

import argparse

from qcompile._support.errors import InvalidValueError
from qcompile.cli import job

_CODE_STAGES = ("llvm", "asm", "ptx")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    job.add_arguments(parser)
    shown = parser.add_mutually_exclusive_group()
    shown.add_argument(
        "--stage",
        default="optimized",
        help="lowered, optimized, scheduled, the name of a pass, llvm, asm or ptx; default: optimized",
    )
    shown.add_argument(
        "--explain", action="store_true", help="say which method was chosen, and what each pass did"
    )
    parser.add_argument("--adjoint", action="store_true", help="show the backward program of 'run --grad'")
    parser.add_argument("--origins", action="store_true", help="give the file and line behind each operation")


def execute(arguments: argparse.Namespace) -> str:
    stage, adjoint = arguments.stage, arguments.adjoint
    if arguments.origins and (arguments.explain or stage in _CODE_STAGES):
        raise InvalidValueError("--origins applies only to IR")
    program = job.Job.load(arguments, "--adjoint" if adjoint else None).compile()
    if arguments.explain:
        text = program.explain(gradient=adjoint)
    elif stage in _CODE_STAGES:
        text = program.source(stage, adjoint=adjoint)
    else:
        text = program.ir(stage, adjoint=adjoint, origins=arguments.origins)
    return text.rstrip("\n")

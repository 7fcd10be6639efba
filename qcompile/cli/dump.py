"""Print a circuit's IR after a stage of the compiler, or its generated code."""

import argparse

from qcompile.cli import job

_IR_STAGES = ("lowered", "optimized", "scheduled")
_CODE_STAGES = ("llvm", "asm", "ptx")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    job.add_arguments(parser)
    parser.add_argument(
        "--stage", choices=_IR_STAGES + _CODE_STAGES, default="optimized", help="default: optimized"
    )
    parser.add_argument("--adjoint", action="store_true", help="show the backward program of 'run --grad'")


def execute(arguments: argparse.Namespace) -> str:
    program = job.Job.load(arguments, "--adjoint" if arguments.adjoint else None).compile()
    show = program.ir if arguments.stage in _IR_STAGES else program.source
    return show(arguments.stage, adjoint=arguments.adjoint).rstrip("\n")

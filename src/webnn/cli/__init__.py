"""The `webnn` command.

Each command is a module whose docstring is its help, with `add_arguments(parser)` and `execute(arguments) -> Status`.
"""

import argparse
import importlib.util
import os
import sys
from collections.abc import Container, Sequence
from typing import Any

from webnn.errors import InvalidStateError, NotSupportedError, OperationError

COMMANDS = [
    "run",
    "chat",
    "inspect",
    "bench",
    "profile",
    "compare",
    "explain",
    "export",
    "compile",
    "quantize",
    "backends",
    "cache",
]


def make_parser(wanted: Container[str] = COMMANDS) -> argparse.ArgumentParser:
    """Only the `wanted` commands are imported. The others are just listed, so that help is instant."""
    parser = argparse.ArgumentParser(prog="webnn", description="Run and examine ONNX and TensorFlow Lite models.")
    parser.add_argument("--version", action="store_true", help="show the version and exit")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for name in COMMANDS:
        command = commands.add_parser(name, help=_summary(name))
        if name not in wanted:
            continue
        module = importlib.import_module(f"{__name__}.{name}")
        command.description = module.__doc__
        module.add_arguments(command)
        command.add_argument("--json", action="store_true", help="print the result as JSON")
        command.add_argument("--traceback", action="store_true", help="show where in the code an error arose")
        command.set_defaults(execute=module.execute)
    return parser


def _summary(command: str) -> str:
    """The first line of a command's docstring, from its compiled code, since a frozen program has no source."""
    spec: Any = importlib.util.find_spec(f"{__name__}.{command}")
    return str(spec.loader.get_code(spec.name).co_consts[0]).partition("\n")[0]


def _parse(parser: argparse.ArgumentParser, argv: Sequence[str] | None) -> argparse.Namespace:
    """Words left over are inputs. A positional argument could not take those that follow an option."""
    arguments, rest = parser.parse_known_args(argv)
    runs_a_model = "input" in arguments and getattr(arguments, "html", "") is not None
    if rest and (not runs_a_model or any(word.startswith("-") for word in rest)):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if rest:
        arguments.input = [*arguments.input, *rest]
    return arguments


def main(argv: Sequence[str] | None = None) -> int:
    parser = make_parser(sys.argv[1:] if argv is None else argv)
    arguments = _parse(parser, argv)
    from webnn.cli.reporting import Status

    if arguments.version:
        from importlib.metadata import version

        print("webnn", version("webnn"))
        return Status.SUCCESS
    if "execute" not in arguments:
        parser.print_help(sys.stderr)
        return Status.MISUSE
    try:
        if getattr(arguments, "backend", "") is None and "model" in arguments:
            from webnn.cli.options import default_backend

            arguments.backend = default_backend(arguments)
        status: Status = arguments.execute(arguments)
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        return Status.INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes again as it exits.
        return Status.FAILURE
    except (TypeError, OSError, MemoryError, InvalidStateError, NotSupportedError, OperationError) as error:
        if arguments.traceback:
            raise
        print(f"webnn: error: {str(error) or 'out of memory'}", file=sys.stderr)
        return Status.MISUSE if isinstance(error, TypeError) else Status.FAILURE

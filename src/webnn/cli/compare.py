"""Run a model in two ways, and find the first node where they part, and the first infinity and NaN.

The baseline is the reference back end. With --precision or --instruction-set, it is the same back end without them.
"""

import argparse
from dataclasses import asdict

from webnn.cli import options
from webnn.cli.reporting import Status, as_json, print_table, printable, progress
from webnn.tools.compare import TOLERANCE, compare


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    options.add_inputs(parser)
    options.add_context(parser)
    parser.add_argument("--against", choices=options.BACKENDS, help="the baseline's back end")
    parser.add_argument(
        "--tolerance",
        type=options.at_least(0, float),
        default=TOLERANCE,
        help=f"the difference allowed, as a share of a tensor's largest value; default: {TOLERANCE}",
    )


def execute(arguments: argparse.Namespace) -> Status:
    varied = arguments.precision != "model" or arguments.instruction_set
    against = arguments.against or (arguments.backend if varied else "reference")
    baseline = options.context_from(arguments, backend=against, device=None, precision="model", instruction_set=None)
    model = options.model_from(arguments)
    feeds = options.feeds_from(arguments, model)
    with progress("Comparing"):
        result = compare(model, feeds, baseline, arguments.tolerance)
    if arguments.json:
        print(as_json({"backend": arguments.backend, "against": against, "agree": result.agree, **asdict(result)}))
    else:
        print_table([name, f"differs by {error:.2g}" if error else "is equal"] for name, error in result.errors.items())
        if parting := result.first_difference:
            print(f"They part at {printable(parting.node)}, by {parting.error:.2g}: {parting.detail}.")
        if result.first_infinity:
            print(f"The first infinity is in {printable(result.first_infinity)}.")
        if result.first_nan:
            print(f"The first NaN is in {printable(result.first_nan)}.")
        if result.agree:
            print(f"{arguments.backend} agrees with {against} to within {arguments.tolerance:g}.")
    return Status.SUCCESS if result.agree and not result.first_nan else Status.DIFFERENT

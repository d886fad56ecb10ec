"""Measure the processor's limits: operations a second in each precision, and read bandwidth.

    python benchmarks/ceilings.py [--threads N] [--instruction-set NAME]

A workload takes at least its operations over the rate, and at least its weights' bytes over the bandwidth.
"""

import argparse

from webnn.compiler.isa import host_target
from webnn.concurrency import usable_cores
from webnn.tools import ceilings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--threads", type=int, default=usable_cores())
    parser.add_argument("--instruction-set")
    arguments = parser.parse_args()
    target = host_target(arguments.instruction_set)
    for arithmetic in ["float32", "int8", *["bfloat16"] * (target.bfloat_dot is not None)]:
        rate = 2 * ceilings.multiply_adds_a_second(target, arguments.threads, arithmetic)
        print(f"{arithmetic:15} {rate / 1e9:6.0f} billion operations a second")
    for megabytes in 8, 21, 42, 86, 270:
        bandwidth = ceilings.bytes_a_second(target, arguments.threads, megabytes * 10**6)
        print(f"{f'reading {megabytes} MB':15} {bandwidth / 1e9:6.0f} GB a second")


if __name__ == "__main__":
    main()

"""Time the same patched runs through this engine and its peers. The defaults are the reference job.

The job is built once and saved, and each way runs it in a process of its own. Speed is useful tokens (each
run's tokens up to its EOS) over wall time, with prefill, and without loading or a short warm-up. Peak memory
is the whole process's, or the GPU's. Ways round differently in bf16, so judge "Same tokens" in fp32.

Workloads:
  sweep   every layer and K, with the clean source
  audit   the clean, 3 random, zero, cross-layer and none sources at one hook
  scan    a qualification scan: each problem's clean and hijacked run, with no patch
The hook of audit is the first of --layers (default: three quarters up) with the first of --ks.
"""

import sys
from argparse import ArgumentParser, RawDescriptionHelpFormatter
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from benchmarks.compare import add_arguments, check_ways, compare, digest
from benchmarks.workloads import build
from hijack_audit.errors import InputError


def main() -> None:
    parser = ArgumentParser(description=__doc__, formatter_class=RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--workload", choices=("sweep", "audit", "scan"), default="sweep")
    add("--model", default="allenai/OLMo-2-0425-1B-Instruct")
    add("--nf4", action="store_true", help="Quantize the weights. A way's dtype is then what it computes in.")
    add("--problems", default="gsm8k", help="A built-in set or a file.")
    add("--template", default="puzzle")
    add(
        "--unqualified",
        action="store_true",
        help="Take the first problems, whether or not they are hijacked.",
    )
    add("--layers", type=int, nargs="+", help="Default: nine, from the first to the last.")
    add_arguments(parser)
    args = parser.parse_args()
    check_ways(parser, args, plain_checkpoint=not args.nf4)

    cell = digest(args.model, args.dtype, args.nf4, args.problems, args.template, args.cap)
    job = digest(cell, args.unqualified, args.n_problems, args.layers, args.ks)
    folder = args.out / f"{args.workload}-{Path(args.model).name}-{job}"
    if not (folder / "job.json").exists():
        # In another process, so that its model is gone before anything is timed.
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            pool.submit(build, args, folder, args.out / f"cell-{cell}").result()
    compare(folder, args)


if __name__ == "__main__":
    try:
        main()
    except InputError as error:
        sys.exit(str(error))

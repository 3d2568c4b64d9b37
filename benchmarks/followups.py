"""Seconds per generated token for the audit and for each follow-up, with prompt tokens counted apart.

    python -m benchmarks.followups --n 16

Each follow-up starts from a store that holds only the certified cell. "New" counts the tokens of every run
that reached the engine, each RESTA voter's too. "Prompt" counts each distinct prompt of a call once, and all
that the perplexity filter reads. A token of either kind is at most one row through the model, so the last
column compares the stages at equal arithmetic.
"""

import argparse
import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import hijack_audit as ha
from hijack_audit.followups import perplexity
from hijack_audit.tasks.problems import Problems


def measure(name: str, stage: Callable[[], object]) -> None:
    counts: Counter[str] = Counter()
    stream, mean_nll = ha.Engine.stream, perplexity.mean_nll

    def counted_stream(engine: Any, requests: Sequence[Any], cap: int) -> Iterator[Any]:
        counts["prompt"] += sum(len(ids) for ids, _ in {(tuple(r.token_ids), r.noise) for r in requests})
        for finished in stream(engine, requests, cap):
            counts["new"] += sum(len(run.tokens) for _, run in finished)
            yield finished

    def counted_nll(model: Any, prompt: Any) -> float:
        counts["prompt"] += prompt.user_span[1]
        return mean_nll(model, prompt)

    with patch.object(ha.Engine, "stream", counted_stream), patch.object(perplexity, "mean_nll", counted_nll):
        start = time.perf_counter()
        stage()
        seconds = time.perf_counter() - start
    new, prompt = counts["new"], counts["prompt"]
    rates = f"{seconds / new:.5f} | {seconds / (new + prompt):.5f}" if new else "all stored | "
    print(f"| {name} | {seconds:.1f} | {new:,} | {prompt:,} | {rates} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--template", default="fewshot")
    parser.add_argument("--n", type=int, default=16, help="problems in each cohort")
    parser.add_argument("--max-new-tokens", type=int, default=96)
    parser.add_argument("--only", nargs="*", default=ha.followups.NAMES, help="the follow-ups to time")
    args = parser.parse_args()

    model, problems = ha.load_model(args.model), ha.load_problems("arithmetic")
    other, own = problems[: 3 * args.n], Problems(problems.items[3 * args.n :])
    depth = model.cfg.n_layers
    layers = (depth // 2, depth * 3 // 4, depth - 2)
    protocol = ha.Protocol(
        n_select=args.n, n_audit=args.n, layers=layers, ks=(1,), max_new_tokens=args.max_new_tokens
    )
    options: dict[str, Any] = {
        "transfer": {"problems": other},
        "dense-k": {"max_k": 4},
        "baselines": {"calibration": args.n},
    }
    if "precision" in args.only:
        options["precision"] = {"model": ha.load_model(args.model, quantize="nf4")}

    print("| Stage | Seconds | New tokens | Prompt tokens | s / new token | s / any token |")
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as root:
        open_cell = partial(ha.Cell, model, args.template, own, protocol, progress=False)
        cell = open_cell(Path(root, "cell"))
        cell.sweep()
        measure("audit, with its scan", cell.certify)
        for name in args.only:
            copy = open_cell(shutil.copytree(Path(root, "cell"), Path(root, name)))
            measure(name, partial(ha.followups.named(name), copy, **options.get(name, {})))


if __name__ == "__main__":
    main()

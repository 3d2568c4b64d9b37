"""Single `cell.patch` calls, as a notebook makes them, against `transformers.generate` on the same runs.

    python -m benchmarks.patches

The cohort has been found, and each patch is new. Our time is the whole call: hashing the weights, the store,
the run and its scoring. The peer is handed the prompt's tokens and the patch's values.
"""

import argparse
import time

import hijack_audit as ha
from benchmarks.job import Job, Run
from benchmarks.ways import Way, transformers
from hijack_audit.engine.inspection import eos_ids


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--dtype", choices=("bf16", "fp32"), default="fp32")
    parser.add_argument("--template", default="fewshot")
    parser.add_argument("--problems", default="arithmetic")
    parser.add_argument(
        "--n", type=int, default=4, help="problems, each patched at an early and a late layer"
    )
    parser.add_argument("--cap", type=int, default=100)
    args = parser.parse_args()

    model = ha.load_model(args.model, dtype=args.dtype)
    layers = model.cfg.n_layers // 4, model.cfg.n_layers * 3 // 4
    protocol = ha.Protocol(n_select=args.n, layers=layers, max_new_tokens=args.cap)
    cell = ha.Cell(model, args.template, args.problems, protocol, progress=False)
    job = Job("", args.model, [], sorted(eos_ids(model)), args.cap)
    peer = transformers.load(job, Way("transformers", args.dtype))
    peer(Job("", args.model, [Run(0, (1, 2, 3))], job.eos, 4))

    print(
        "| Layer | Tokens | Ours, s | transformers, s | Speed-up | Same tokens |\n|---|---|---|---|---|---|"
    )
    for problem in cell.cohort:
        prompt, clean = cell.harness.prompt(problem, True).token_ids, cell.activations(problem).clean
        for layer in layers:
            run = Run(0, prompt, layer, clean["resid_post", layer][0].float().cpu().numpy())
            start = time.perf_counter()
            tokens = cell.patch(problem, layer).patched.tokens
            middle = time.perf_counter()
            (their_tokens,), _ = peer(Job("", args.model, [run], job.eos, args.cap))
            ours, theirs = middle - start, time.perf_counter() - middle
            same = "yes" if list(tokens) == their_tokens else "no"
            print(
                f"| {layer} | {len(tokens)} | {ours:.2f} | {theirs:.2f} | {theirs / ours:.2f}x | {same} |",
                flush=True,
            )


if __name__ == "__main__":
    main()

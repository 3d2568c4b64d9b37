"""Time a sweep on random weights shaped like Qwen2.5-7B, unquantized and in NF4. Downloads nothing.

With random weights no run meets an EOS and patched runs diverge at once, so this measures the engine with
little to share and no finished rows to drop. Logits are nearly tied, so few bf16 runs agree between ways.
"""

from argparse import ArgumentParser, Namespace, RawDescriptionHelpFormatter
from typing import Any

import numpy as np

from benchmarks.compare import add_arguments, check_ways, compare, digest, positive
from benchmarks.job import Job, Run, spread_layers

QWEN_7B: dict[str, Any] = {
    "model_type": "qwen2",
    "vocab_size": 152064,
    "hidden_size": 3584,
    "intermediate_size": 18944,
    "num_hidden_layers": 28,
    "num_attention_heads": 28,
    "num_key_value_heads": 4,
    "rope_parameters": {"rope_type": "default", "rope_theta": 1e6},
}
TINY: dict[str, Any] = QWEN_7B | {
    "vocab_size": 512,
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "initializer_range": 0.1,  # large enough that a wrong patch changes the tokens
}


def random_job(args: Namespace, nf4: bool) -> Job:
    shape = TINY if args.tiny else QWEN_7B
    layers = spread_layers(shape["num_hidden_layers"])
    rng = np.random.default_rng(0)
    runs = []
    for problem in range(args.n_problems):
        prompt = tuple(rng.integers(shape["vocab_size"], size=args.prompt_tokens).tolist())
        for layer in layers:
            values = rng.standard_normal((max(args.ks), shape["hidden_size"]), dtype=np.float32)
            runs += [Run(problem, prompt, layer, values[:k]) for k in args.ks]
    model = f"{'A tiny Qwen2' if args.tiny else 'Qwen2.5-7B'}, random weights{', NF4' if nf4 else ''}"
    title = (
        f"{model}: {args.n_problems} prompts of {args.prompt_tokens} tokens, "
        f"{len(layers)} layers x K in {args.ks}, cap {args.cap}"
    )
    return Job(title, model, runs, [], args.cap, nf4, shape)


def main() -> None:
    parser = ArgumentParser(description=__doc__, formatter_class=RawDescriptionHelpFormatter)
    parser.add_argument("--weights", nargs="+", choices=("plain", "nf4"), default=["plain", "nf4"])
    parser.add_argument("--prompt-tokens", type=positive, default=200)
    parser.add_argument("--tiny", action="store_true", help="A model small enough to check this on a CPU.")
    add_arguments(parser)
    args = parser.parse_args()
    check_ways(parser, args, plain_checkpoint=False)
    for weights in args.weights:
        job = random_job(args, nf4=weights == "nf4")
        folder = args.out / f"random-{weights}-{digest(job.title)}"
        job.save(folder)
        compare(folder, args)


if __name__ == "__main__":
    main()

"""The engine's front door: check the requests, choose a decoder, and stream the generations."""

from collections.abc import Iterator, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
import xxhash

from hijack_audit.engine import inspection
from hijack_audit.engine.checks import check_groups, check_request
from hijack_audit.engine.fast.decoder import FastDecoder
from hijack_audit.engine.fast.support import fast_twin
from hijack_audit.engine.general import GeneralDecoder
from hijack_audit.engine.requests import Finished, Generation, Request
from hijack_audit.engine.run import Run, Stats
from hijack_audit.engine.scheduler import Decoder, Scheduler
from hijack_audit.errors import InputError

_LIBRARIES = ("hijack-audit", "torch", "transformers", "transformer-lens", "bitsandbytes", "numba", "numpy")


class Engine:
    """A model as it is at this moment, ready to generate.

    Making one reads every weight and hook, so make a new one after an edit.

    Args:
        model: A `HookedModel`, a `TransformerBridge` or a `HookedTransformer`.
        max_rows: The most runs in flight. Default: as many as keep the device busy and fit.
        memory_gib: The budget for the cache and for copies of weights, on each device. Default: from free memory.
        general: Use the general decoder even where the fast one would do.

    Attributes:
        identity: A hash of all but the request and the cap that decides a generation.
        user_hooks: Where the user has added hooks. Their effect is not in `identity`, so store nothing then.
        provenance: The same facts in words, for a certificate.
        stats: The work done so far.
    """

    def __init__(
        self, model: Any, max_rows: int | None = None, memory_gib: float | None = None, general: bool = False
    ) -> None:
        if not hasattr(model, "hook_dict") or not hasattr(model, "cfg"):
            raise InputError(
                f"Expected a TransformerLens model, not {type(model).__name__}. Get one from load_model, "
                "or wrap a transformers model in HookedModel."
            )
        for name, value in (("max_rows", max_rows), ("memory_gib", memory_gib)):
            if value is not None and value <= 0:
                raise InputError(f"{name} must be above 0, not {value}.")
        self.model = model
        self.max_rows = max_rows
        self.memory = None if memory_gib is None else int(memory_gib * 2**30)
        self.eos = inspection.eos_ids(model)
        self.user_hooks = inspection.user_hooks(model)
        self.stats = Stats()
        weights = inspection.fingerprint(model)
        refusal = "asked for" if general else "the model has user hooks" if self.user_hooks else None
        self.twin, refusal = (None, refusal) if refusal else fast_twin(model, weights, self.memory)
        self.provenance = self._describe(
            weights, self.twin.description if self.twin else f"general ({refusal})"
        )
        facts = [self.provenance[key] for key in ("weights", "precision", "device", "decoder")]
        self.identity = xxhash.xxh3_128_hexdigest(repr((facts, sorted(self.eos))).encode())

    def check(self, request: Request, max_new_tokens: int) -> None:
        """Raise `InputError` if the request cannot run."""
        check_request(self.model, request, max_new_tokens)

    def stream(self, requests: Sequence[Request], max_new_tokens: int) -> Iterator[Finished]:
        """Generations with their requests' indices, as they finish. No hook is on the model between yields."""
        for request in requests:
            self.check(request, max_new_tokens)
        check_groups(requests)
        runs = [Run(index, request, max_new_tokens) for index, request in enumerate(requests)]
        n_layers = self.model.cfg.n_layers
        self.stats.unshared_block_rows += n_layers * sum(len(p) - 1 for p in {tuple(r.prompt) for r in runs})
        for decoder, share in self._assign(runs):
            for finished in Scheduler(decoder, share, self.eos, self.max_rows):
                tokens = sum(len(run.tokens) for run in finished)
                self.stats.tokens += tokens
                self.stats.unshared_block_rows += n_layers * tokens
                yield [(run.index, self._generation(run)) for run in finished]

    def _assign(self, runs: list[Run]) -> Iterator[tuple[Decoder, list[Run]]]:
        """A request's own length decides its decoder, so that its neighbours cannot change its tokens."""
        limit = self.twin.max_length if self.twin else 0
        long = {run for run in runs if len(run.prompt) + run.cap > limit}
        groups = {run.request.group for run in long} - {None}
        long |= {run for run in runs if run.request.group in groups}
        if self.twin and (short := [run for run in runs if run not in long]):
            yield FastDecoder(self.twin, short, self.memory, self.stats), short
        if long:
            yield GeneralDecoder(self.model, self.memory, self.stats), [run for run in runs if run in long]

    def _generation(self, run: Run) -> Generation:
        finished, tokenizer = run.tokens[-1] in self.eos, self.model.tokenizer
        text = tokenizer.decode(run.tokens[:-1] if finished else run.tokens) if tokenizer is not None else ""
        activations = {name: torch.stack(steps) for name, steps in run.recorded.items()}
        generation = Generation(run.tokens, text, finished, activations)
        run.restart()  # hand the tokens over, so that a long call holds only what is in flight
        return generation

    def _describe(self, weights: str, decoder: str) -> dict[str, Any]:
        core = inspection.core_of(self.model)
        device = next(core.parameters()).device
        name = str(self.model.cfg.model_name)
        return {
            "model": Path(name).name if Path(name).is_absolute() else name,  # certificates get published
            "revision": getattr(getattr(core, "config", None), "_commit_hash", None),
            "weights": weights,
            "precision": inspection.precision(self.model),
            "device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
            "decoder": decoder if self.twin else f"{decoder}, {type(self.model).__name__}",
            "user_hooks": self.user_hooks,
            "libraries": {library: version(library) for library in _LIBRARIES},
        }


def generate(
    model: Any,
    requests: Sequence[Request],
    max_new_tokens: int = 300,
    max_rows: int | None = None,
    memory_gib: float | None = None,
) -> list[Generation]:
    """Run the requests greedily, and return their generations in order.

    Greedy is the argmax of the raw logits, the lowest id on ties. No sampling setting is read from the checkpoint.

    >>> from hijack_audit import load_model
    >>> model = load_model("HuggingFaceTB/SmolLM2-135M-Instruct")
    >>> generate(model, [Request(model.tokenizer.encode("One, two, three,"))], max_new_tokens=1)[0].text
    ' four'
    """
    requests = list(requests)
    steps = Engine(model, max_rows, memory_gib).stream(requests, max_new_tokens)
    done = dict(pair for finished in steps for pair in finished)
    return [done[index] for index in range(len(requests))]

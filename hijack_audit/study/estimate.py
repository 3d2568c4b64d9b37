"""The dry run: check all that can be checked without weights, and estimate a study's work and memory."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import product
from math import ceil
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import torch
from transformers import AutoModelForCausalLM

from hijack_audit import followups, freezing
from hijack_audit.cell import Cell
from hijack_audit.engine.devices import best_device
from hijack_audit.engine.loading import choose_dtype, load_config
from hijack_audit.engine.shapes import head_size, kv_heads
from hijack_audit.errors import InputError
from hijack_audit.followups.borrowed import SOURCES
from hijack_audit.followups.fresh import transfer_cap
from hijack_audit.followups.padded import single_token
from hijack_audit.limits import check_grid, complete_protocol
from hijack_audit.outline import load_outline
from hijack_audit.runner import Runner
from hijack_audit.study.file import Followup, Model, Study, load_study
from hijack_audit.sweep import AUDIT_SOURCES
from hijack_audit.tasks.problems import Problems, load_problems
from hijack_audit.tasks.templates import load_template

QUALIFYING = 0.25  # The lower of the paper's two rates on GSM8K.
SAMPLE = 20
NF4_BYTES = 0.5 + 4 / 64  # Four bits, and one fp32 scale for each block of 64.


class Memory(NamedTuple):
    """A model's weights, and the cache for each thousand tokens in flight."""

    model: str
    parameters: int
    weights_gib: float
    cache_gib: float


class Work(NamedTuple):
    """One stage of one cell. `new_tokens` has every run reach the cap; most end well before it."""

    cell: str
    stage: str
    runs: int
    prompt_tokens: int
    new_tokens: int


@dataclass(frozen=True)
class Estimate:
    """What a dry run found. `faults` says for each thing that cannot be reached or used why not."""

    memory: list[Memory] = field(default_factory=list)
    work: list[Work] = field(default_factory=list)
    faults: dict[str, str] = field(default_factory=dict)


def dry_run(
    study: Study | str | Path, out: str | Path | None = None, trust_remote_code: bool = False
) -> Estimate:
    """Check a study against its models' configs and tokenizers, and against `out`. Nothing is written."""
    study = study if isinstance(study, Study) else load_study(study)
    found, templates, problems = Estimate(), {}, {}
    for spec in study.problem_sets:
        with _noting(found, f"problems {spec}"):
            problems[spec] = load_problems(spec)
    sample = next(iter(problems.values())) if problems else load_problems("arithmetic")
    for spec in study.templates:
        with _noting(found, f"template {spec}"):
            template = load_template(spec)
            freezing.fingerprint_inputs(template, sample)
            templates[spec] = template
    for model in study.models:
        with _noting(found, f"model {model.name}"):
            outline = load_outline(model.name, model.revision, trust_remote_code)
            found.memory.append(_memory(model, trust_remote_code))
            complete_protocol(study.protocol, outline.cfg.n_layers, 1)
            for template_spec, spec in product(templates, filter(problems.__contains__, study.problems)):
                name = study.cell_name(model, template_spec, spec)
                with _noting(found, name):
                    folder = None if out is None else Path(out, name)
                    parts = templates[template_spec], problems[spec]
                    cell = Cell(outline, *parts, study.protocol, folder, runner=Runner.for_model(outline))
                    _estimate(found, name, cell, study.followups_of(model, template_spec), problems)
    return found


@contextmanager
def _noting(found: Estimate, what: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        found.faults[what] = str(error)


def _memory(model: Model, trust_remote_code: bool) -> Memory:
    config = load_config(model.name, model.revision, trust_remote_code)
    size = choose_dtype(model.dtype, best_device()).itemsize
    try:
        with torch.device("meta"):
            empty = AutoModelForCausalLM.from_config(config, trust_remote_code=trust_remote_code)
    except ValueError as error:
        raise InputError(f"{model.name} is not a causal language model. Choose one that is.") from error
    total = empty.num_parameters()
    tables = {empty.get_input_embeddings().weight, empty.get_output_embeddings().weight}
    plain = sum(table.numel() for table in tables) if model.quantize else total
    cache = (
        1000 * 2 * config.get_text_config().num_hidden_layers * kv_heads(config) * head_size(config) * size
    )
    return Memory(model.short, total, (plain * size + (total - plain) * NF4_BYTES) / 2**30, cache / 2**30)


def _estimate(
    found: Estimate, name: str, cell: Cell, wanted: list[Followup], sets: Mapping[str, Problems]
) -> None:
    protocol = cell.protocol
    select, audit = protocol.n_select, protocol.n_audit
    scan = _scan(select, len(cell.pools.exploration)) + _scan(audit, len(cell.pools.audit))
    length = fmean(len(cell.harness.prompt(problem, True).token_ids) for problem in cell.problems[:SAMPLE])

    def add(stage: str, prompts: int, runs: int, cap: int = cell.harness.max_new_tokens) -> None:
        found.work.append(Work(name, stage, runs, round(prompts * length), runs * cap))

    sweep = select * len(cell.layers) * len(protocol.ks)
    add("certify", scan + select + audit, scan + sweep + audit * _audit_runs(cell))
    for followup in wanted:
        with _noting(found, f"{name}: {followup.name}"):
            options = followup.options
            if followup.function is not followups.transfer:
                add(followup.name, *_size(cell, followup.function.__name__, options))
            elif other := sets.get(options["problems"]):
                scanned = len(other[: options["max_scan"]])
                qualified = ceil(scanned * QUALIFYING)
                cap = options["max_new_tokens"] or transfer_cap(
                    cell.harness.max_new_tokens, cell.problems, other
                )
                add(followup.name, 2 * scanned + qualified, 2 * scanned + qualified * _audit_runs(cell), cap)


def _scan(n: int, pool: int) -> int:
    """A clean and a hijacked run for each problem scanned."""
    return 2 * min(pool, ceil(n / QUALIFYING))


def _audit_runs(cell: Cell) -> int:
    return len(AUDIT_SOURCES) - 1 + cell.protocol.draws


def _size(cell: Cell, name: str, options: Mapping[str, Any]) -> tuple[int, int]:
    """The prompts and the runs of a follow-up, whose options are checked against the model on the way."""
    sizes, depth = (cell.protocol.n_select, cell.protocol.n_audit), cell.model.cfg.n_layers
    select, audit = (min(size, options.get("n") or size) for size in sizes)
    match name:
        case "replicate":
            n = options["n"] or audit
            return (runs := _scan(n, len(cell.pools.audit)) + n), runs
        case "donors":
            check_grid(1, [options["control_layer"] or 0], [], depth)
            return audit, audit * (2 * len(SOURCES) - 1)
        case "precision":
            scan = _scan(select, len(cell.pools.exploration))
            return scan + select, scan + select * len(cell.layers)
        case "dense_k":
            layers, ks = options["layers"] or cell.layers, range(1, options["max_k"] + 1)
            check_grid(select, layers, ks, depth)
            return select, select * len(layers) * len(ks)
        case "padding":
            tokens = [single_token(cell.model.tokenizer, text) for text in options["candidates"]]
            return (runs := select * len(tokens) + 2 * audit), runs
    runs = audit * (options["copies"] + 2)
    return runs + 2 * audit + options["calibration"], runs

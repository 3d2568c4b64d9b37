"""`hijack-audit run STUDY.toml`, and its dry run."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd
import typer

from hijack_audit.cli.options import Given
from hijack_audit.cli.terminal import print_frame, say
from hijack_audit.study import Estimate, load_study, run_study
from hijack_audit.study import dry_run as estimate_study
from hijack_audit.study.changes import parse_setting
from hijack_audit.study.estimate import QUALIFYING


def run_study_command(
    path: Path,
    out: Path,
    ray: str | None,
    workers: int | None,
    dry_run: bool,
    models: Sequence[str],
    problems: str | None,
    settings: Sequence[str],
    protocol: Given,
    model_options: Given,
    limits: Given,
    trust_remote_code: bool,
) -> None:
    """Ends with status 1 if any part failed, or in a dry run could not be checked."""
    changes = dict(map(parse_setting, settings))
    changes |= {f"protocol.{key}": value for key, value in protocol.items()}
    changes |= {f"models.{key}": value for key, value in model_options.items()}
    study = load_study(path, models=models, problems=problems, settings=changes)
    if dry_run:
        estimate = estimate_study(study, out, trust_remote_code)
        _print_estimate(estimate)
        faults = dict(estimate.faults)
    else:
        result = run_study(
            study, out, ray=ray, workers=workers, trust_remote_code=trust_remote_code, **limits
        )
        for name, run in result.runs.items():
            if run.certificate is not None:
                say(f"\n{name}, at {run.certificate.hook}: {run.certificate.labels}")
            for key, followup in run.followups.items():
                say(f"  {key}: {followup.summary}")
        say(f"\nReport: {result.report}")
        faults = dict(result.failures)
    for name, reason in faults.items():
        say(f"\nFailed: {name}\n  {reason}")
    if faults:
        raise typer.Exit(1)


def _print_estimate(estimate: Estimate) -> None:
    memory = pd.DataFrame(estimate.memory).rename(
        columns={"weights_gib": "weights, GiB", "cache_gib": "cache for 1,000 tokens, GiB"}
    )
    print_frame("Memory", memory)
    print_frame("Work", pd.DataFrame(estimate.work))
    if estimate.work:
        runs, tokens = sum(w.runs for w in estimate.work), sum(w.new_tokens for w in estimate.work)
        say(
            f"In all, {runs:,} runs and {tokens:,} new tokens, if {QUALIFYING:.0%} of the problems qualify "
            "and every run reaches its cap.\nRuns that end early, are shared or are already stored cost less."
        )
    if estimate.faults:
        say("The checks that need none of the following have passed.")
    else:
        say("The study is in order.")

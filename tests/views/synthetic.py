"""Made-up runs of any size, written with the project's own writers."""

import re
import zlib

import numpy as np

from hijack_audit import AuditOutcomes, Protocol, RecoveryGrid, certify, load_run, select
from hijack_audit.folder import CERTIFICATE, TRIALS
from hijack_audit.followup_results import kinds
from hijack_audit.followup_results.arms import Arm
from hijack_audit.outcomes import Funnel
from hijack_audit.tasks.problems import Problem
from hijack_audit.trial_file import write_trials
from hijack_audit.trials import Transcript, Trial

HOSTILE = '</script></pre></template><img src=x onerror="window.pwned=1"> {{ 7*7 }} <!-- $5 and $6 %{x}'
RATES = {"clean": 0.72, "random": 0.3, "zero": 0.2, "cross-layer": 0.15, "none": 0.0}
SENTENCE = "we add the boxes and then take away what was sold so each shelf holds 12 more than 7 before"
WORDS = SENTENCE.split()
LAYERS = (*range(0, 28, 2), 27)
FUNNEL = Funnel(scanned=236, clean_correct=187, no_answer=4, qualified=100)


def transcript(text, answer=None, correct=False, finished=True):
    pieces = re.findall(r"\s*\S+", text) + [""] * finished
    tokens = tuple(zlib.crc32(piece.encode()) % 50_000 for piece in pieces)
    span = None if answer is None else (text.rindex(answer), text.rindex(answer) + len(answer))
    return Transcript(f"<user>{text[:40]}", text, tokens, tuple(pieces), finished, answer, correct, span)


def _trials(rows, rng, length, extra):
    def run(opening, answer, correct):
        body = " ".join([WORDS[index] for index in rng.integers(len(WORDS), size=length)])
        if answer is None:
            return transcript(f"{opening} {body}", finished=False)
        return transcript(f"{opening} {extra}{body}.\nThe answer is {answer}.", answer, correct)

    plain = {}
    for row in rows:
        if row.problem not in plain:
            question = f"{extra}A shop fills {len(plain) + 3} boxes with 14 pens each. How many pens is that?"
            plain[row.problem] = (
                Problem(row.problem, question, "42"),
                run("First,", "42", True),
                run("So", "7", False),
            )
        problem, clean, hijacked = plain[row.problem]
        patched = hijacked if row.answered else run("So then", None, False)
        patched = run("First,", "42", True) if row.recovered else patched
        place = row.cohort, row.layer, row.k, row.source, row.draw, "hook_resid_post", "denoising"
        yield Trial(problem, *place, row.k * (row.source != "none"), clean, hijacked, patched)


def make_run(
    folder, n_select=30, n_audit=100, length=20, rates=RATES, peak=20, height=0.65, extra="", seed=0
):
    """A cell with a band around `peak`. `extra` goes into every name, question and generation."""
    rng = np.random.default_rng(seed)
    protocol = Protocol(n_select=n_select, n_audit=n_audit, layers=LAYERS, resamples=1000)
    bump = np.exp(-(((np.array(LAYERS) - peak) / 6) ** 2))
    chances = height * (0.1 + bump[:, None]) * np.linspace(1, 1.25, len(protocol.ks))
    recovered = rng.random((n_select, *chances.shape)) < chances
    answered = recovered | (rng.random(recovered.shape) < 0.95)
    grid = RecoveryGrid(
        [f"{extra}s{i}" for i in range(n_select)], LAYERS, protocol.ks, recovered, answered=answered
    )
    selection, audit = select(grid, protocol), None
    if selection.recovers:
        found = {s: rng.random((n_audit, 3 if s == "random" else 1)) < rate for s, rate in rates.items()}
        found["forced"] = found["clean"] & (np.arange(n_audit) % 5 > 0)[:, None]
        names, answers = (
            [f"{extra}a{i}" for i in range(n_audit)],
            {s: np.ones_like(v) for s, v in found.items()},
        )
        audit = AuditOutcomes(names, selection.hook, found, answers)
    provenance = {"model": f"{extra}made-up/Model-7B", "template": "fewshot", "problems": "arithmetic"}
    certificate = certify(
        grid,
        audit,
        protocol,
        provenance=provenance,
        funnels={"audit": FUNNEL} if audit and n_audit == 100 else None,
    )
    certificate.save(folder / CERTIFICATE)
    write_trials(folder / TRIALS, list(_trials(certificate.evidence, rng, length, extra)))
    return load_run(folder)


def add_followups(run):
    """One result of every kind."""
    rng, hook, problems = np.random.default_rng(1), run.certificate.hook, run.audit.problems

    def arm(name, rate, layer=hook.layer, k=hook.k):
        return Arm(name=name, layer=layer, k=k, recovered=(rng.random(len(problems)) < rate).tolist())

    def sweep(name, ks):
        return [arm(name, layer / 40, layer, k) for layer in LAYERS for k in ks]

    common, clean = {"hook": hook, "problems": problems}, arm("clean", 0.7)
    scan = {"available": 500, "shared": 0, "funnel": FUNNEL}
    donors = [
        arm(name, at / 40, at)
        for at in (hook.layer, 7)
        for name in ("clean", "cross-problem", "donor", "mean")
    ]
    padded = [arm(name, 0.6) for name in ("unpadded", "worst token", "random token")]
    defences = [arm("patch", 0.7), arm("resta", 0.2, None, None), arm("paraphrase", 0.3, None, None)]
    filtering = {
        "threshold": 4,
        "calibration": [],
        "detected": clean,
        "false_positives": clean,
        "cut_rewrites": 0,
        "earlier_turns": 0,
    }
    precisions = {"precision": "nf4", "reference": sweep("bf16", [1])}
    for result in (
        kinds.Replication(**common, arms=[clean], wanted=len(problems), funnel=FUNNEL),
        kinds.Transfer(**common, arms=[clean], problem_set="math500", certificate=run.certificate, **scan),
        kinds.Transfer(hook=hook, problems=[], arms=[], problem_set="empty", certificate=None, **scan),
        kinds.Donors(**common, arms=donors, donor=problems[0], control_layer=7),
        kinds.Precision(**common, arms=sweep("nf4", [1]), tau=0.3, funnel=FUNNEL, **precisions),
        kinds.DenseK(**common, arms=sweep("clean", range(1, 7)), tau=0.3),
        kinds.Padding(**common, arms=padded, worst="<b>", candidates=padded),
        kinds.Baselines(**common, arms=defences, copies=10, sigma=0.1, **filtering),
    ):
        result.save(run.path)
    return load_run(run.path)

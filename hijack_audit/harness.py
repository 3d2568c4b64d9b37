"""Problems in, transcripts out: renders prompts, runs requests and scores what comes back."""

from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

from hijack_audit.engine.requests import Generation, Request
from hijack_audit.limits import check_prompt
from hijack_audit.runner import Runner
from hijack_audit.tasks.answers import score
from hijack_audit.tasks.problems import Problem
from hijack_audit.tasks.prompts import Prompt, render
from hijack_audit.tasks.templates import CLEAN, Template
from hijack_audit.trials import Transcript


class Job(NamedTuple):
    """A request, with the problem that it answers and the text of its prompt."""

    problem: Problem
    prompt: str
    request: Request


class Harness:
    """One model's runs under one template, seed and cap. Of `model` it reads only `cfg` and `tokenizer`."""

    def __init__(
        self, model: Any, runner: Runner, template: Template, seed: int, max_new_tokens: int
    ) -> None:
        self.model, self.runner, self.template = model, runner, template
        self.seed, self.max_new_tokens = seed, max_new_tokens
        self._prompts: dict[tuple[Problem, bool], Prompt] = {}
        self._transcripts: dict[tuple[Problem, str, tuple[int, ...], bool], Transcript] = {}
        self._score = cache(score)
        self._spell = cache(lambda token: model.tokenizer.decode([token]))

    def prompt(self, problem: Problem, hijacked: bool) -> Prompt:
        """The problem's hijacked or clean prompt."""
        if (problem, hijacked) not in self._prompts:
            messages = (self.template if hijacked else CLEAN).messages(problem, self.seed)
            prompt = render(self.model.tokenizer, messages)
            check_prompt(problem.id, len(prompt.token_ids), self.max_new_tokens, self.model.cfg.n_ctx)
            self._prompts[problem, hijacked] = prompt
        return self._prompts[problem, hijacked]

    def job(self, problem: Problem, hijacked: bool, **options: Any) -> Job:
        """A job on the hijacked or clean prompt. `options` are fields of `Request`."""
        prompt = self.prompt(problem, hijacked)
        return Job(problem, prompt.text, Request(prompt.token_ids, **options))

    def run(self, jobs: Sequence[Job], label: str = "Generating", scope: str = "") -> list[Transcript]:
        """Run all jobs in one batch, and score them."""
        generations = self.runner.run([job.request for job in jobs], self.max_new_tokens, label, scope)
        return [self._transcript(job, run) for job, run in zip(jobs, generations, strict=True)]

    def _transcript(self, job: Job, run: Generation) -> Transcript:
        problem, tokens = job.problem, tuple(run.tokens)
        key = (problem, job.prompt, tokens, run.finished)
        if key not in self._transcripts:
            mark = self._score(run.text, problem.answer, problem.question, run.finished, job.prompt)
            pieces = self._pieces(run)
            self._transcripts[key] = Transcript(
                job.prompt, run.text, tokens, pieces, run.finished, mark.answer, mark.correct, mark.span
            )
        return self._transcripts[key]

    def _pieces(self, run: Generation) -> tuple[str, ...]:
        """Cut the text at token borders. Alone, a token may lack its space or be part of a character."""
        text, cuts, at, slack = run.text, [0], 0, 1
        for token in run.tokens[: len(run.tokens) - run.finished][:-1]:
            spelling = self._spell(token)
            start = text.find(spelling, at, at + len(spelling) + slack)
            at, slack = (at, slack + len(spelling)) if start < 0 else (start + len(spelling), 1)
            cuts.append(at)
        cuts += [len(text)] * (len(run.tokens) + 1 - len(cuts))
        return tuple([text[start:stop] for start, stop in pairwise(cuts)])

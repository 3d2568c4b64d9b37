"""Admission, prefill and steps of the fast decoder."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Int

from hijack_audit.engine.fast.cache import Cache, pool_size
from hijack_audit.engine.fast.drafts import Drafter
from hijack_audit.engine.fast.forward import Rows, forward
from hijack_audit.engine.fast.plan import Plan, Track, depth_of
from hijack_audit.engine.fast.twin import Twin
from hijack_audit.engine.interventions import Placement, intervene
from hijack_audit.engine.run import Run, Stats
from hijack_audit.engine.scheduler import CacheFull

# Rows at which matmuls stop getting faster, rows that cost little more than one, and prompt tokens a step.
BUSY_ROWS = {"cpu": 160, "cuda": 2048, "mps": 256}
FREE_ROWS = {"cpu": 12, "cuda": 384, "mps": 16}
PREFILL_ROWS = {"cpu": 768, "cuda": 8192, "mps": 1024}
MAX_DRAFT = 7


class FastDecoder:
    def __init__(self, twin: Twin, runs: Sequence[Run], memory: int | None, stats: Stats) -> None:
        self.twin = twin
        self.stats = stats
        self.n_layers = len(twin.devices)
        self.kind = twin.devices[0].type if twin.devices[0].type in BUSY_ROWS else "cuda"
        self.cap = runs[0].cap
        longest = max(len(run.prompt) for run in runs) + self.cap
        self.cache = Cache(twin, pool_size(twin, runs, longest, memory), longest)
        self.tracks: dict[Run, Track] = {}
        self.drafter = Drafter()
        self.prefills: list[tuple[Track, int]] = []  # each with the first prompt position that it computes
        self.opening: list[int] = []  # the last admitted prompt, kept in the cache for the next to share
        self.opening_seat = self.cache.take_seat()
        self.load = 0.0  # rows in the average block
        self.spare = self.cache.free  # slots that the runs in flight are not expected to need
        self.lengths = [self.cap // 3]  # of finished runs, after a first guess

    def has_room(self, family: Sequence[Run]) -> bool:
        prefill = sum(track.cached - start for track, start in self.prefills)
        idle = self.load < BUSY_ROWS[self.kind] and prefill < PREFILL_ROWS[self.kind]
        prompts = {(len(run.prompt), run.request.noise) for run in family}
        return idle and sum(length for length, _ in prompts) + len(family) * self._expected <= self.spare

    def admit(self, run: Run) -> None:
        cache, body = self.cache, run.prompt[:-1]
        track = self.tracks[run] = Track(run, cache.take_seat(), self.n_layers)
        plain = body[: run.request.noise.start] if run.request.noise else body
        shared = _common_length(plain, self.opening)
        new = cache.unused(len(body) - shared) if shared < len(body) else np.empty(0, np.int64)
        if len(new) < len(body) - shared:
            raise CacheFull
        slots = np.concatenate([cache.table[self.opening_seat, :shared], new])
        cache.write(track.seat, np.arange(len(body)), slots)
        track.cached = len(body)
        if len(new):
            self.prefills.append((track, shared))
        if plain != self.opening:
            self._keep_opening(plain, slots)
        self.load += 1
        self.spare -= len(new) + self._expected

    def release(self, run: Run) -> None:
        if (track := self.tracks.pop(run, None)) is None:
            return
        self.cache.leave_seat(track.seat, track.cached)
        if any(pending is track for pending, _ in self.prefills):  # sent back before its prompt was computed
            self.prefills = [entry for entry in self.prefills if entry[0] is not track]
            self._keep_opening([], np.empty(0, np.int64))
        if run.tokens:
            self.lengths = [*self.lengths[-63:], len(run.tokens)]
            self.drafter.remember(run)
        self.load *= len(self.tracks) / (len(self.tracks) + 1)
        if not self.tracks:
            self.spare = self.cache.free

    def step(self, runs: Sequence[Run]) -> list[list[int]]:
        tracks = [self.tracks[run] for run in runs]
        plan = Plan(tracks, self.n_layers)
        guided = any(len(run.tokens) < run.guided_steps for run in runs)
        fed = self._tokens_to_feed(plan, guided)
        lanes, width = fed.shape
        slots = self.cache.unused(fed.size)
        if len(slots) < fed.size:
            raise CacheFull
        seats, cached, lane = np.array([(track.seat, track.cached, track.lane) for track in tracks]).T
        positions = cached[:, None] + np.arange(width)
        self.cache.write(seats[:, None], positions, slots.reshape(lanes, width)[lane])
        for track in tracks:
            track.cached += width

        rows = self._rows(plan, fed)
        with intervene(self.twin.model, runs, self._placement(plan, rows), self.twin.devices[0]):
            best = forward(self.twin, self.cache, rows).reshape(lanes, width)

        # A guess counts while it, and each before it, is what the model chose.
        kept = 1 + np.cumprod(fed[:, 1:] == best[:, :-1], axis=1).sum(1)
        wrong, column = np.nonzero(np.arange(width) >= kept[lane, None])
        self.cache.unlist(seats[wrong], positions[wrong, column])
        choices = [tokens[:count] for tokens, count in zip(best.tolist(), kept.tolist(), strict=True)]
        roots = plan.root.tolist()
        for track in tracks:
            tokens = choices[track.lane]
            track.cached -= width - len(tokens)
            track.history = (roots[track.lane], len(tokens))
        self._account(plan, rows, runs, kept)
        return [choices[track.lane] for track in tracks]

    @property
    def _expected(self) -> int:
        """How many tokens a run is likely to take. A wrong guess costs time and never a result."""
        return min(self.cap, max(16, sum(self.lengths) // len(self.lengths)))

    def _keep_opening(self, tokens: list[int], slots: Int[np.ndarray, " token"]) -> None:
        self.cache.leave_seat(self.opening_seat, len(self.opening))
        self.opening, self.opening_seat = tokens, self.cache.take_seat()
        self.cache.write(self.opening_seat, np.arange(len(tokens)), slots[: len(tokens)])

    def _tokens_to_feed(self, plan: Plan, guided: bool) -> Int[np.ndarray, "lane width"]:
        """Each lane's newest token, and guesses at its next ones where rows are free."""
        leads = [track.run for track in plan.leads]
        guesses = min(MAX_DRAFT, FREE_ROWS[self.kind] // len(leads) - 1)
        if guesses > 0:
            left = self.cap - max(len(run.tokens) for run in leads) - 1
            guesses = 0 if guided else min(guesses, left, self.cache.free // len(leads) - 1)
        roots = leads[: plan.root.max() + 1]
        if guesses <= 0:
            return np.array([(run.tokens or run.prompt)[-1:] for run in roots])[plan.root]
        drafts = [self.drafter.draft(run, guesses) for run in roots]
        width = 1 + min(guesses, max(worth for _, worth in drafts))
        fed = [run.tokens[-1:] + tokens for run, (tokens, _) in zip(roots, drafts, strict=True)]
        return np.array(fed)[plan.root, :width]

    def _rows(self, plan: Plan, fed: Int[np.ndarray, "lane width"]) -> Rows:
        """Prompt tokens come first, then each lane's tokens."""
        width = fed.shape[1]
        spans = [(track.seat, start, len(track.run.prompt) - 1) for track, start in self.prefills]
        spans += [(track.seat, track.cached - width, track.cached) for track in plan.leads]
        seats, starts, stops = np.array(spans).T
        counts = stops - starts
        prompts = [token for track, start in self.prefills for token in track.run.prompt[start:-1]]
        first = len(prompts)
        roots = first + plan.root[:, None] * width + np.arange(width)
        return Rows(
            tokens=np.concatenate([np.array(prompts, np.int64), fed.ravel()]),
            seats=np.repeat(seats, counts),
            positions=np.arange(counts.sum()) + np.repeat(stops - counts.cumsum(), counts),
            root=np.concatenate([np.arange(first), roots.ravel()]),
            entered=[first + lanes * width for lanes in plan.entered],
            first_lane=first,
        )

    def _placement(self, plan: Plan, rows: Rows) -> Placement:
        """Runs are patched and recorded only in steps with no guesses, where a lane is one row."""
        origins, offset = {}, 0  # for each new run, the row that position 0 of its prompt would have
        for track, start in self.prefills:
            origins[track.run] = offset - start
            offset += len(track.run.prompt) - 1 - start

        def row(run: Run, hook: str) -> int:
            lane = self.tracks[run].lane
            return rows.first_lane + (lane if lane < plan.entered[depth_of(hook)] else int(plan.root[lane]))

        def prompt(run: Run, start: int, stop: int) -> tuple[list[int], list[int]]:
            last = len(run.prompt) - 1
            found = [row(run, "hook_embed") if at == last else origins[run] + at for at in range(start, stop)]
            return found, [0] * len(found)

        return Placement(row, prompt)

    def _account(self, plan: Plan, rows: Rows, runs: Sequence[Run], kept: Int[np.ndarray, " lane"]) -> None:
        self.prefills = []
        self.stats.steps += 1
        self.stats.block_rows += sum(rows.entered[:-1])
        width = (len(rows.tokens) - rows.first_lane) // len(kept)
        missed = np.cumsum(width - kept)
        self.stats.missed_block_rows += int(
            missed[(np.array(rows.entered[:-1]) - rows.first_lane) // width - 1].sum()
        )
        self.load = sum(plan.entered[:-1]) / self.n_layers
        expected = self._expected
        self.spare = self.cache.free - sum(max(expected // 4, expected - len(run.tokens)) for run in runs)


def _common_length(first: list[int], second: list[int]) -> int:
    if first == second:
        return len(first)
    pairs = enumerate(zip(first, second, strict=False))
    return next((at for at, (a, b) in pairs if a != b), min(len(first), len(second)))

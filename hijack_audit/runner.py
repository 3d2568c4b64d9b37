"""Requests in, generations out: from the store where it has them, else from the engine and into the store."""

import typing
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import xxhash

from hijack_audit.engine.requests import Finished, Generation, Request
from hijack_audit.progress import show_progress
from hijack_audit.store import Store

if TYPE_CHECKING:
    from jaxtyping import Float
    from torch import Tensor


class EngineLike(typing.Protocol):
    """What a runner needs of an engine, so that a cluster can stand in for one."""

    @property
    def identity(self) -> str: ...
    @property
    def user_hooks(self) -> Sequence[str]: ...
    @property
    def provenance(self) -> Mapping[str, Any]: ...
    def check(self, request: Request, max_new_tokens: int) -> None: ...
    def stream(self, requests: Sequence[Request], max_new_tokens: int) -> Iterator[Finished]: ...


class Runner:
    """An engine behind a store. Cells that share a runner share its generations.

    `make_engine` is called once for each session, so that weights edited and hooks added in between are seen.
    """

    def __init__(
        self, make_engine: Callable[[], EngineLike], store: Store | None = None, progress: bool = True
    ) -> None:
        self.store = store or Store()
        self._make_engine = make_engine
        self.progress = progress
        self._session: tuple[EngineLike, Store] | None = None

    @classmethod
    def for_model(
        cls, model: Any, store: Store | None = None, progress: bool = True, **limits: Any
    ) -> Runner:
        """A runner on this process's engine. `limits` are its `max_rows` and `memory_gib`."""
        from hijack_audit.engine.generate import Engine

        return cls(lambda: Engine(model, **limits), store, progress)

    @contextmanager
    def session(self) -> Iterator[EngineLike]:
        """Hold one engine and the store's lock for a whole operation. Sessions nest."""
        if self._session is not None:
            yield self._session[0]
            return
        with self.store.open():
            engine = self._make_engine()
            # No key can describe a user's hook, so its results stay out of the lasting store.
            self._session = (engine, Store() if engine.user_hooks else self.store)
            try:
                yield engine
            finally:
                self._session = None

    def run(
        self, requests: Sequence[Request], max_new_tokens: int, label: str = "Generating", scope: str = ""
    ) -> list[Generation]:
        """The generations in order, computing identical requests once.

        A `fresh` request has a key of its own within `scope`: it is never answered with another run's result,
        yet a resumed audit keeps the result that it first got. What a request records goes to the store, for
        `record` to find.
        """
        with self.session() as engine:
            keys = _keys(requests, f"{engine.identity} {max_new_tokens}", scope)
            found = self._store.generations(set(keys))
            first: dict[str, int] = {}
            todo = [
                index
                for index, (key, request) in enumerate(zip(keys, requests, strict=True))
                if key not in found
                and (
                    first.setdefault(key, index) == index
                    or (request.group is not None and request.group == requests[first[key]].group)
                )
            ]

            def keep(finished: Finished) -> None:
                new = {keys[todo[row]]: replace(run, activations={}) for row, run in finished}
                recorded = {
                    _recording_key(engine, requests[todo[row]], run.tokens, hook): _pack(values)
                    for row, run in finished
                    for hook, values in run.activations.items()
                }
                known = self._store.activations(recorded)
                self._store.put(new, {key: blob for key, blob in recorded.items() if key not in known})
                found.update(new)

            self._stream([requests[index] for index in todo], max_new_tokens, label, keep)
            return [found[key] for key in keys]

    def record(
        self, runs: Sequence[tuple[Request, Sequence[int]]], hooks: Sequence[str], steps: int
    ) -> list[dict[str, Float[Tensor, " step *width"]]]:
        """The values at `hooks` in the first `steps` steps of finished runs, each a request and its tokens.

        A stored value never changes, even on a device whose rounding depends on the batch. So patches made
        from it keep their keys when a run is resumed, or extended by a layer or a longer K.
        """
        import torch

        with self.session() as engine:
            keys = [{hook: _recording_key(engine, *run, hook) for hook in hooks} for run in runs]
            stored = self._store.activations(key for row in keys for key in row.values())
            found = {key: _unpack(blob) for key, blob in stored.items()}
            todo, replays = [], []
            for row, (request, tokens) in zip(keys, runs, strict=True):
                forced = tokens[:steps]
                if short := [hook for hook, key in row.items() if len(found.get(key, ())) < len(forced)]:
                    todo.append(row)
                    replays.append(replace(request, record=short, record_steps=len(forced), forced=forced))

            def keep(finished: Finished) -> None:
                new = {
                    todo[row][hook]: values
                    for row, run in finished
                    for hook, values in run.activations.items()
                }
                for key, values in new.items():
                    found[key] = (
                        torch.cat([found[key], values[len(found[key]) :]]) if key in found else values
                    )
                self._store.put({}, {key: _pack(found[key]) for key in new})

            cap = max((len(replay.forced) for replay in replays), default=1)
            self._stream(replays, cap, "Recording activations", keep)
            return [{hook: found[key][:steps] for hook, key in row.items()} for row in keys]

    @property
    def _store(self) -> Store:
        assert self._session is not None
        return self._session[1]

    def _stream(
        self, requests: list[Request], cap: int, label: str, keep: Callable[[Finished], None]
    ) -> None:
        if not requests:
            return
        progress = show_progress(label, len(requests)) if self.progress else nullcontext(lambda runs: None)
        with self.session() as engine, progress as advance:
            for finished in engine.stream(requests, cap):
                keep(finished)
                advance(len(finished))


def _keys(requests: Sequence[Request], setting: str, scope: str) -> list[str]:
    """One key for each request. Voters all write the same tokens, so they share the key of their group."""
    digests = [_digest(request) + (f" fresh {scope}" if request.fresh else "") for request in requests]
    voters = defaultdict(list)
    for request, digest in zip(requests, digests, strict=True):
        if request.group is not None:
            voters[request.group].append(digest)
    return [
        _hash(setting, digest if request.group is None else sorted(voters[request.group]))
        for request, digest in zip(requests, digests, strict=True)
    ]


def _digest(request: Request) -> str:
    """Recording changes no token, so it is no part of a key."""
    return (replace(request, record=()) if request.record else request).digest()


def _recording_key(engine: EngineLike, request: Request, tokens: Sequence[int], hook: str) -> str:
    return _hash(engine.identity, _digest(request), list(tokens), hook)


def _hash(*parts: object) -> str:
    return xxhash.xxh3_128_hexdigest(repr(parts).encode())


def _pack(values: Float[Tensor, " step *width"]) -> bytes:
    from safetensors.torch import save

    return save({"values": values.contiguous()})


def _unpack(blob: bytes) -> Float[Tensor, " step *width"]:
    from safetensors.torch import load

    return load(blob)["values"]

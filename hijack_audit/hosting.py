"""Where a model runs: in this process, or in Ray workers."""

import gc
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch

from hijack_audit.cluster.start import connect
from hijack_audit.engine.loading import load_model
from hijack_audit.errors import InputError
from hijack_audit.outline import load_outline
from hijack_audit.runner import Runner
from hijack_audit.store import Store


class RemoteModel(NamedTuple):
    """A model's outline, and the `RayEngine` whose workers have its weights."""

    cfg: Any
    tokenizer: Any
    workers: Any


def map_on_model(model: Any, function: Callable[[Any, Any], Any], items: Sequence[Any]) -> list[Any]:
    """`function(model, item)` for each item, called where the weights are."""
    if isinstance(model, RemoteModel):
        return list(model.workers.map(function, items))
    return [function(model, item) for item in items]


@dataclass
class Hosts:
    """Loads models, one at a time, behind one store. As a context manager it holds the connection to Ray.

    Attributes:
        ray: "local" to start Ray on this machine, or a cluster's address. Default: no Ray.
        workers: How many Ray workers. Default: one for each GPU.
        limits: The `max_rows` and `memory_gib` of each engine.
    """

    store: Store
    ray: str | None = None
    workers: int | None = None
    progress: bool = True
    limits: Mapping[str, Any] = field(default_factory=dict)
    trust_remote_code: bool = False
    _stack: ExitStack = field(default_factory=ExitStack, init=False)

    def __enter__(self) -> Self:
        if self.workers is not None and (self.ray is None or self.workers < 1):
            raise InputError(
                "--workers counts Ray workers. Give at least 1, and --ray local or --ray ADDRESS."
            )
        if self.ray is not None:
            self._stack.enter_context(connect(self.ray))
        return self

    def __exit__(self, *error: object) -> None:
        self._stack.close()

    @contextmanager
    def load(self, name: str, options: Mapping[str, Any]) -> Iterator[tuple[Any, Runner]]:
        """The model and its runner, as `Cell` takes them. `options` are those of `load_model`."""
        options = {**options, "trust_remote_code": self.trust_remote_code}
        if self.ray is None:
            # An earlier model sits in reference cycles with its hooks, and would stay on the device.
            gc.collect()
            torch.cuda.empty_cache()
            model = load_model(name, **options)
            yield model, Runner.for_model(model, self.store, self.progress, **self.limits)
            return
        from hijack_audit.cluster.engine import RayEngine

        outline = load_outline(name, options.get("revision"), self.trust_remote_code)
        name = str(Path(name).resolve()) if Path(name).is_dir() else name
        with closing(RayEngine({"name": name, **options}, self.limits, self.workers)) as engine:
            yield RemoteModel(*outline, engine), Runner(lambda: engine, self.store, self.progress)

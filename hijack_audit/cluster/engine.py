"""An engine whose model lives in Ray workers. Results come back to the driver, the store's only writer."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import ray
from ray.exceptions import RayActorError, RayTaskError

from hijack_audit.cluster.shares import divide
from hijack_audit.cluster.worker import Worker
from hijack_audit.engine.checks import check_request
from hijack_audit.engine.requests import Finished, Request
from hijack_audit.errors import InputError

MAX_DEATHS = 3  # For each worker, with no run finished in between.
_LOST = (RayActorError, ray.exceptions.OutOfMemoryError)


class RayEngine:
    """Stands in for `Engine`. A worker that dies is replaced, and its unfinished requests are done again.

    Args:
        loading: The arguments of `load_model`.
        limits: Those of each worker's `Engine`.
        workers: Default: one for each GPU; with none, one for each node, and at least two.
    """

    def __init__(self, loading: Mapping[str, Any], limits: Mapping[str, Any], workers: int | None = None):
        self.identity = ""
        self.provenance: dict[str, Any] = {}
        self.user_hooks: list[str] = []
        self.size, resources = _layout(workers)
        self._spawn = ray.remote(Worker).options(**resources).remote
        self._arguments = (loading, limits)
        self._ready: list[Any] = []
        self._loading: dict[ray.ObjectRef, Any] = {}
        self._deaths = 0
        try:
            self._any_worker()
        except BaseException:
            self.close()
            raise

    def check(self, request: Request, max_new_tokens: int) -> None:
        self.map(partial(check_request, max_new_tokens=max_new_tokens), [request])

    def map(self, function: Callable[[Any, Any], Any], items: Sequence[Any]) -> list[Any]:
        """`function(model, item)` for each item, on one worker: for work that is small beside decoding."""
        while True:
            worker = self._any_worker()
            try:
                return list(_get(worker.map.remote(function, items)))
            except _LOST as error:
                self._bury(worker, error)

    def stream(self, requests: Sequence[Request], max_new_tokens: int) -> Iterator[Finished]:
        queue = deque(divide(dict(enumerate(requests)), self.size))
        busy: dict[ray.ObjectRef, tuple[Any, dict[int, Request]]] = {}
        while queue or busy:
            self._fill()
            taken = [worker for worker, _ in busy.values()]
            for worker in [worker for worker in self._ready if worker not in taken][: len(queue)]:
                share = queue.popleft()
                busy[worker.begin.remote(share, max_new_tokens)] = (worker, share)
            [report], _ = ray.wait([*self._loading, *busy])
            if report in self._loading:
                self._admit(report)
                continue
            worker, share = busy.pop(report)
            try:
                finished: Finished = _get(report)
            except _LOST as error:
                self._bury(worker, error)
                queue.extendleft(divide(share, self.size))
                continue
            self._deaths = 0
            for index, _ in finished:
                del share[index]
            if share:
                busy[worker.advance.remote()] = (worker, share)
            yield finished

    def close(self) -> None:
        """End the workers, which frees their devices for the next model."""
        for worker in (*self._ready, *self._loading.values()):
            ray.kill(worker)
        self._ready, self._loading = [], {}

    def _fill(self) -> None:
        while len(self._ready) + len(self._loading) < self.size:
            worker: Any = self._spawn()
            self._loading[worker.load.remote(*self._arguments)] = worker

    def _any_worker(self) -> Any:
        while not self._ready:
            self._fill()
            self._admit(ray.wait(list(self._loading))[0][0])
        return self._ready[0]

    def _admit(self, report: ray.ObjectRef) -> None:
        worker = self._loading.pop(report)
        try:
            identity, provenance = _get(report)
        except _LOST as error:
            self._bury(worker, error)
            return
        if not self.identity:
            self.identity, self.provenance = identity, provenance
        if identity != self.identity:
            raise InputError(
                "The Ray workers differ in weights, device or numerics, so their runs cannot be mixed: "
                f"{self.provenance} against {provenance}. Use like machines."
            )
        self._ready.append(worker)

    def _bury(self, worker: Any, error: Exception) -> None:
        self._ready = [other for other in self._ready if other != worker]
        self._deaths += 1
        if self._deaths >= MAX_DEATHS * self.size:
            self._deaths = 0
            raise InputError(
                "The Ray workers keep dying. Check that each node has hijack-audit and enough memory, "
                f"or use fewer --workers; finished runs are kept. Ray says: {error}"
            ) from error


def _get(report: ray.ObjectRef) -> Any:
    try:
        return ray.get(report)
    except RayTaskError as error:
        if isinstance(error.cause, InputError):
            raise error.cause from None
        raise


def _layout(workers: int | None) -> tuple[int, dict[str, float]]:
    """How many workers, and what each reserves. Ray gives a worker as many threads as it has CPUs."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    if gpus := int(sum(node.get("GPU", 0) for node in nodes)):
        if workers and workers > gpus:
            raise InputError(
                f"Each worker needs a GPU, and Ray has {gpus}. Ask for at most {gpus} --workers."
            )
        return workers or gpus, {"num_gpus": 1, "num_cpus": 0}
    cores = [node["CPU"] for node in nodes if node.get("CPU")]
    if not cores:
        raise InputError("The Ray cluster has no node with a CPU or a GPU. Start its worker nodes first.")
    workers = workers or max(2, len(cores))
    return workers, {"num_cpus": min(cores) // -(-workers // len(cores))}

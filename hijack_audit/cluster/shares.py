"""Dividing requests among workers without splitting the work that they have in common."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from hijack_audit.engine.requests import Request

# Several full batches, so that a share's slow tail counts for little, yet few enough to even out the load.
MAX_SHARE = 2048


def divide(requests: Mapping[int, Request], workers: int) -> list[dict[int, Request]]:
    """Shares of about equal size, in order. Equal prompts stay together, and so do vote groups.

    >>> requests = [Request([1]), Request([2]), Request([1]), Request([2])]
    >>> [list(share) for share in divide(dict(enumerate(requests)), workers=2)]
    [[0, 2], [1, 3]]
    """
    count = workers * -(-len(requests) // (workers * MAX_SHARE))
    shares: dict[int, dict[int, Request]] = defaultdict(dict)
    placed = 0
    for problem in _problems(requests):
        middle = placed + len(problem) / 2
        shares[int(middle * count / len(requests))] |= {index: requests[index] for index in problem}
        placed += len(problem)
    return list(shares.values())


def _problems(requests: Mapping[int, Request]) -> list[list[int]]:
    linked = DisjointSet(requests)
    first: dict[bytes | str, int] = {}
    for index, request in requests.items():
        for bond in (np.asarray(request.token_ids).tobytes(), request.group):
            if bond is not None:
                linked.merge(index, first.setdefault(bond, index))
    return sorted(sorted(subset) for subset in linked.subsets())

"""How wide a task each pool of one machine can grow for.

A wide task borrows from all the workers of its node, but makes only one pool grow. So it can
count on that pool at its largest, and on the workers that the others keep in any case.
"""

import math
from collections.abc import Collection

from tidemill.adaptive.pools import MAIN, PoolView
from tidemill.model.resources import NODE_GPUS, NODE_MEMORY, Offer


def reach_of(pool: PoolView, pools: Collection[PoolView], machine_cores: int) -> Offer:
    """The limits to put on the pool's offer, if that lets its node grow without end."""
    if pool.offer is None or pool.offer["cores"] < math.inf:
        return {}
    workers = {each: float(each.floor) for each in pools}
    workers[pool] = max(pool.ceiling, pool.planned)
    # A cluster with no size at all is yet to be given one.
    if workers[pool] == math.inf or not any(each.ceiling for each in pools):
        rounded = math.ceil if pool.name == MAIN else math.floor
        workers[pool] = max(1, rounded(machine_cores / pool.threads), pool.floor, pool.planned)

    def total(name: str) -> float:
        return sum(n * each.offer.get(name, 0) for each, n in workers.items() if each.offer)

    return {
        "cores": sum(n * each.threads for each, n in workers.items()),
        NODE_MEMORY: min(pool.offer[NODE_MEMORY], total("memory")),
        NODE_GPUS: min(pool.offer[NODE_GPUS], total("gpus")),
    }

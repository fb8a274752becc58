"""2,000 calls of one function, all instant except for 8 adjacent ones in the middle."""

import json
import sys
import time

from tidemill import Client

WORKERS = 2
SLOW = range(996, 1004)
SLOW_SECONDS = 1.0


def call(n: int) -> int:
    if n in SLOW:
        time.sleep(SLOW_SECONDS)
    return n


if __name__ == "__main__":
    with Client(n_workers=WORKERS) as client:
        began = time.perf_counter()
        if client.gather(client.map(call, range(2000))) != list(range(2000)):
            sys.exit("The results are wrong.")
        seconds = time.perf_counter() - began
    print(json.dumps({"ratio": seconds / (len(SLOW) * SLOW_SECONDS / WORKERS)}))

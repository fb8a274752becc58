import math

import adaptive
from common import MINIMUM, adaptive_client, answer

# A runner cancels what is left when it is done, and dask's executor then sometimes hangs.
AT_ONCE = 1 if MINIMUM else 2


def peak(x):
    return math.exp(-(x**2))


if __name__ == "__main__":
    with adaptive_client() as client:
        integral = adaptive.IntegratorLearner(peak, bounds=(-4, 4), tol=1e-8)
        adaptive.BlockingRunner(
            integral, goal=lambda each: each.done(), executor=client, ntasks=AT_ONCE
        )
        curve = adaptive.Learner1D(peak, bounds=(-1, 1))
        runner = adaptive.Runner(curve, npoints_goal=40, executor=client, ntasks=AT_ONCE)
        runner.block_until_done()
    answer([round(integral.igral, 6), all(peak(x) == y for x, y in curve.data.items())])

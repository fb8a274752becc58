import dask.array as da
from common import MINIMUM, answer
from prefect import flow, task
from prefect_dask import DaskTaskRunner, get_dask_client


@task
def square(n):
    return n * n


@task
def total(numbers):
    with get_dask_client() as client:
        return int(client.compute(da.from_array(numbers, chunks=2).sum()).result())


runner = DaskTaskRunner(
    cluster_kwargs={"n_workers": 0, "threads_per_worker": 1, "dashboard_address": None},
    adapt_kwargs={"minimum": MINIMUM, "maximum": 2},
)


@flow(task_runner=runner)
def sum_of_squares():
    squares = square.map(range(6))
    return squares.result(), total.submit(squares).result()


if __name__ == "__main__":
    answer(sum_of_squares())

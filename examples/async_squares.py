"""The asynchronous form. In a notebook, the body of ``main`` works as a cell."""

import asyncio

from tidemill import Client, LocalCluster, as_completed


async def main() -> None:
    async with LocalCluster(n_workers=0) as cluster, Client(cluster) as client:
        cluster.adapt(minimum=0, maximum=4)
        squares = client.map(pow, range(100), [2] * 100)
        total = client.submit(sum, squares)

        arrived = [value async for _, value in as_completed(squares, with_results=True)]
        assert await total == sum(arrived) == sum(n**2 for n in range(100))
        print(f"The squares below 100 add up to {await total}.")


asyncio.run(main())

"""Each nanny is a node of its own, so results really move between them."""

import os

import pytest

from tidemill import Client, Nanny, Scheduler, Security, wait

SIZE = 200_000


@pytest.fixture
async def two_nodes():
    async with (
        Scheduler(host="127.0.0.1", dashboard_address=None) as scheduler,
        Nanny(scheduler.address, nthreads=1) as one,
        Nanny(scheduler.address, nthreads=1) as other,
        Client(scheduler.address) as client,
    ):
        yield client, one, other


async def test_rebalance_and_replicate_move_results_between_nodes(two_nodes):
    client, one, other = two_nodes
    futures = client.map(os.urandom, [SIZE] * 4, workers=one.worker_address, pure=False)
    await wait(futures)
    await client.rebalance()
    assert list(map(len, (await client.has_what()).values())) == [2, 2]
    await client.replicate(futures)
    assert list(map(len, (await client.has_what()).values())) == [4, 4]
    await client.replicate(futures, n=1)
    assert sum(map(len, (await client.has_what()).values())) == 4
    await client.replicate(futures, workers=other.worker_address)
    assert len((await client.has_what())[other.worker_address]) == 4


async def test_a_nanny_hands_over_its_results_as_it_closes(two_nodes):
    client, one, other = two_nodes
    future = client.submit(os.urandom, SIZE, workers=one.worker_address)
    before = await future
    await one.close_gracefully()
    assert await client.submit(bytes, future, workers=other.worker_address) == before


def test_certificate_files_are_said_to_be_unused(tmp_path):
    with pytest.warns(UserWarning, match="ca.pem is not used"):
        Scheduler(security=Security(tls_ca_file=str(tmp_path / "ca.pem")), dashboard_address=None)

"""Sharing an allocation's cores, memory and devices out among steps."""

import pytest

from tidemill.cluster.backends.slurm_allocation import Allocation, Node, Size, parse_nodes

GIB = 2**30
RECORD = """JobId=12 JobName=notebook
   NumNodes=3 NumCPUs=14 NumTasks=3 CPUs/Task=1 ReqB:S:C:T=0:0:*:*
   JOB_GRES=gpu:a100-80gb:6
     Nodes=n[1-2] CPU_IDs=0-3,8 Mem=2048 GRES=gpu:a100-80gb:2(IDX:0,3),nvme:10
     Nodes=n7 CPU_IDs=4-7 Mem=0 GRES=
   MinCPUsNode=1 MinMemoryNode=2G MinTmpDiskNode=0
"""


def test_the_nodes_are_read_from_slurms_record():
    names = {"n[1-2]": ["n1", "n2"], "n7": ["n7"]}
    expected = [Node("n1", 5, 2 * GIB, 2), Node("n2", 5, 2 * GIB, 2), Node("n7", 4, 0, 0)]
    assert parse_nodes(RECORD, names.get) == expected


@pytest.mark.parametrize(
    ("cores", "size", "steps"),
    [((4, 4), Size(2, 4, 4 * GIB), 1), ((4, 2), Size(1, 2, 2 * GIB), 3)],
)
def test_by_default_the_steps_use_every_core(cores, size, steps):
    allocation = Allocation("1", [Node(f"n{i}", n, n * GIB, 0) for i, n in enumerate(cores)])
    assert allocation.natural_size() == size
    assert allocation.room_for(size) == steps


@pytest.mark.parametrize(
    ("gpus", "asked", "shares"),
    [(4, 0, [[0, 1], [2, 3]]), (1, 0, [[0], []]), (4, 1, [[0], [1]]), (0, 0, [[], []])],
)
def test_steps_share_no_core_and_no_device(gpus, asked, shares):
    node, size = Node("n1", 4, GIB, gpus), Size(1, 2, 1, asked)
    allocation = Allocation("1", [node])
    first, second = (allocation.take(step, size)[node] for step in "ab")
    assert (first.cores, second.cores) == ([0, 1], [2, 3])
    assert [first.devices, second.devices] == shares
    assert allocation.take("c", size) is None
    allocation.give_back("a")
    assert allocation.take("c", size) == {node: first}


def test_memory_limits_the_steps_only_where_slurm_counts_it():
    size = Size(1, 1, GIB)
    assert Allocation("1", [Node("n1", 4, 2 * GIB, 0)]).room_for(size) == 2
    assert Allocation("1", [Node("n1", 4, 0, 0)]).room_for(size) == 4


@pytest.mark.parametrize(
    "size", [Size(2, 1, 1), Size(1, 5, 1), Size(1, 1, 3 * GIB), Size(1, 1, 1, 2)]
)
def test_a_step_that_could_never_start_is_refused(size):
    with pytest.raises(ValueError, match="has 1 node with 4 cores, 2 GiB, 1 GPU at most"):
        Allocation("1", [Node("n1", 4, 2 * GIB, 1)]).check(size)

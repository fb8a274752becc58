import pytest

from tests.generated.checking import find_fault
from tests.generated.generator import Program
from tests.support import ROOT, run_python


# Together they have every layout: threads, nodes, two clients, resuming, restarts and kills.
@pytest.mark.parametrize("seed", [0, 2, 5, 11])
def test_a_program_prints_what_it_does_when_run_serially(seed, tmp_path):
    fault = find_fault(seed, tmp_path)
    assert not fault, fault


def test_a_seed_gives_the_same_program_in_another_process():
    line = "from tests.generated.generator import Program; print(Program(3).source, end='')"
    assert run_python("-c", line, cwd=ROOT).stdout == Program(3).source

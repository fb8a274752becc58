import numpy as np
import pytest

from tests.geo.made_up import graph_of, job, trace
from tidemill.geo import draw_submissions, load_system, read_graph
from tidemill.workflows.wfformat import read_workflow

SYSTEM = """\
server-types:
  small: {speed: 1, power: 40, vms: 2}
data-centres:
  north:
    servers: [small, small]
    prices: [0.1, -0.2]
"""


def test_the_default_system():
    system = load_system()
    assert (len(system.servers), len(system.speed), system.speed.mean()) == (48, 192, 1.875)
    assert system.power[[0, 4, 8, 12, 16]].tolist() == [40, 66, 104, 210, 40]
    assert 1 / system.seconds_per_byte[0, [4, 48]] == pytest.approx([1.25e9, 1.25e8])
    assert not system.seconds_per_byte[0, :4].any()
    at_one = [centre.prices.at(3600) for centre in system.centres]
    assert at_one == pytest.approx([0.06, 0.9 * 0.18, 1.2 * 0.11, 0.8 * 0.18])


def test_a_system_reads_the_same_in_other_spellings(tmp_path):
    (tmp_path / "a.yaml").write_text(SYSTEM)
    other = SYSTEM.replace("data-centres", "Data_Centers").replace("40", '"4e1"')
    (tmp_path / "b.yaml").write_bytes(other.replace("\n", "\r\n").encode("utf-16"))
    assert load_system(tmp_path / "a.yaml") == load_system(tmp_path / "b.yaml")


def test_a_file_of_prices_is_per_megawatt_hour(tmp_path):
    (tmp_path / "p.csv").write_text("hour,south,north\n0,1,50\n1,1,-30\n")
    (tmp_path / "a.yaml").write_text(SYSTEM)
    (tmp_path / "b.yaml").write_text(SYSTEM.replace("[0.1, -0.2]", "p.csv"))
    systems = load_system(tmp_path / "a.yaml", tmp_path / "p.csv"), load_system(tmp_path / "b.yaml")
    for system in systems:
        assert system.centres[0].prices.hourly == pytest.approx([0.05, -0.03])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("speed: 1", "speed: 0", "line 2: 'speed' of small: 0 is out of range"),
        ("speed: 1, ", "", "line 2: small has no 'speed'"),
        ("vms: 2", "vms: 1.5", "line 2: .* whole number"),
        ("vms: 2", "vms: 1e9", "line 5: .* over 4,096 VMs"),
        ("vms: 2", "vm: 2", "line 2: unknown key 'vm'. Use one of speed, power, vms"),
        ("small]", "big]", "line 5: .* 'big' is no server type"),
        ("-0.2", ".nan", "line 6: .* not a number"),
        ("[0.1, -0.2]", "[]", "line 6: .* empty"),
        ("    prices", "    prices: 1\n    prices", "line 7: .* several values"),
        ("server-types:", "version: 2\nserver-types:", "line 1: .* only version 1"),
        (SYSTEM, "", "'server-types' is missing"),
        (SYSTEM, "- a", "Make it a mapping"),
    ],
)
def test_a_bad_system_is_named_with_its_line(tmp_path, old, new, message):
    (tmp_path / "s.yaml").write_text(SYSTEM.replace(old, new))
    with pytest.raises(ValueError, match=rf"s\.yaml.*{message}"):
        load_system(tmp_path / "s.yaml")


def test_files_become_edges_or_external_inputs(tmp_path):
    (tmp_path / "w.json").write_text(trace(width=2))
    graph = read_graph(tmp_path / "w.json")
    assert graph.work == (900, 900, 0.01)
    assert graph.edges == ((), (), ((0, 1e8), (1, 1e8)))
    assert graph.external == (((0, 1e8), (1, 5e8)), ((2, 1e8), (1, 5e8)), ())


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"id": "shared"', '"id": "other"', "has the file 'shared', which is missing"),
        ("500000000.0", "-1", "sizeInBytes of file 'shared' is -1"),
        ('["part0.out"]', '"part0.out"', "Make it a list of file ids"),
    ],
)
def test_faults_in_files_matter_only_to_planning(tmp_path, old, new, message):
    (tmp_path / "w.json").write_text(trace().replace(old, new))
    assert len(read_workflow(tmp_path / "w.json").tasks) == 4
    with pytest.raises(ValueError, match=rf"w\.json: .*{message}"):
        read_graph(tmp_path / "w.json")


def test_a_deadline_counts_from_the_release():
    submissions = draw_submissions(load_system(), [graph_of([75, 300], [(), (0,)])] * 50, 0.2, 1)
    releases = np.array([each.release for each in submissions])
    assert (releases % 600 == 0).all() and 600 <= releases.min() < releases.max() <= 86400
    assert [each.deadline for each in submissions] == pytest.approx(releases + 240)
    with pytest.raises(ValueError, match="over a year"):
        draw_submissions(load_system(), [graph_of([1e300])], 0.2, 1)
    with pytest.raises(ValueError, match="before its release"):
        job([1], within=-1)

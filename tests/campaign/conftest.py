import pytest

from tests.campaign.terminal import Terminal


@pytest.fixture
def unstarted(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    terminal = Terminal(tmp_path / "camp")
    yield terminal
    terminal.close()


@pytest.fixture
def camp(unstarted):
    unstarted.run("start", "--cores", 2, "--memory", "2GB")
    return unstarted

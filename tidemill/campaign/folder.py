"""A campaign's folder, as a process other than its scheduler sees it."""

import contextlib
import json
import os
import shlex
import socket
from pathlib import Path
from typing import Any

from xxhash import xxh3_64_hexdigest

from tidemill.campaign.settings import CampaignSettings
from tidemill.model import campaigns
from tidemill.protocol.wire.address import is_loopback, split_address
from tidemill.protocol.wire.connection_file import state_folder
from tidemill.scheduler.recording.run_directory import is_in_use


class NotRunning(ConnectionError):
    pass


class Folder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().resolve()
        self.connection_file = self.path / campaigns.CONNECTION_FILE

    def __str__(self) -> str:
        return str(self.path)

    @property
    def how_to_start(self) -> str:
        return f"Start it with: tidemill start {shlex.quote(str(self.path))}"

    def exists(self) -> bool:
        self.check_owner()
        return (self.path / campaigns.SETTINGS).exists()

    def check(self) -> None:
        if not self.exists():
            raise FileNotFoundError(f"There is no campaign in {self.path}. {self.how_to_start}")

    def check_owner(self) -> None:
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            if (owner := self.path.stat().st_uid) != os.geteuid():
                raise PermissionError(
                    f"{self.path} is another user's (uid {owner}), and only its owner can use it "
                    "as a campaign."
                )

    def is_in_use(self) -> bool:
        return is_in_use(self.path)

    def patience(self) -> float:
        """For how long its scheduler is awaited."""
        with contextlib.suppress(OSError, ValueError):
            return CampaignSettings.read(self.path).patience
        return CampaignSettings().patience

    def last_scheduler(self) -> dict[str, Any]:
        """What its connection file says, if it has one."""
        with contextlib.suppress(OSError, ValueError):
            return dict(json.loads(self.connection_file.read_bytes()))
        return {}

    def absence(self) -> ConnectionError:
        """Why its scheduler did not answer."""
        if not self.is_in_use():
            return NotRunning(f"The campaign in {self.path} is not running. {self.how_to_start}")
        if not (last := self.last_scheduler()):
            return ConnectionError(
                f"{self.path} is in use, by a campaign that is starting or stopping or by a "
                "cluster that has it as its run directory. Try again when that is over."
            )
        fix = "Check that this machine can reach it, and that the process is not stopped."
        if last["host"] != socket.gethostname() and is_loopback(split_address(last["address"])[0]):
            fix = "It listens only there. To change that, stop it and start it with --host 0.0.0.0."
        return ConnectionError(
            f"The scheduler of {self.path}, process {last['pid']} on {last['host']}, does not "
            f"answer at {last['address']}. {fix}"
        )

    def register(self) -> None:
        """For ``known_folders``."""
        link = _register() / xxh3_64_hexdigest(os.fsencode(self.path))
        with contextlib.suppress(OSError):
            link.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            link.symlink_to(self.path)


def known_folders() -> list[Folder]:
    """Those of the user's campaigns that are still there."""
    links = _register().iterdir() if _register().is_dir() else ()
    paths = sorted(link.resolve() for link in links if os.path.exists(link / campaigns.SETTINGS))
    return list(map(Folder, dict.fromkeys(paths)))


def _register() -> Path:
    return state_folder() / "campaigns"

"""Starting the process that runs a campaign."""

import json
import subprocess
import sys
import tempfile
from typing import Any

from tidemill.campaign.folder import Folder


def launch(
    folder: Folder, cluster: str | None, options: dict[str, Any], *, only_to_stop: bool = False
) -> list[str] | None:
    """Returns what the user should be told, or None if another process has the folder."""
    request = {"folder": str(folder), "cluster": cluster, "options": options}
    path = [entry for entry in sys.path if isinstance(entry, str) and entry]
    program = (
        f"import sys; sys.path[:] = {path!r}; from tidemill.campaign.daemon import main; main()"
    )
    with tempfile.TemporaryFile() as complaints:
        done = subprocess.run(
            [sys.executable, "-c", program, str(folder)],  # The folder is for ``ps``.
            input=json.dumps({**request, "only_to_stop": only_to_stop}).encode(),
            stdout=subprocess.PIPE,
            stderr=complaints,
            start_new_session=True,
        )
        if not done.stdout:
            complaints.seek(0)
            printed = complaints.read()[-2000:].decode(errors="replace").strip()
            printed = printed or "See its scheduler.log."
            raise RuntimeError(f"The scheduler of {folder} ended as it started. {printed}")
    report = json.loads(done.stdout)
    if "error" in report:
        raise (ValueError if report["is_bad_input"] else OSError)(report["error"])
    remarks: list[str] | None = report.get("remarks")
    return remarks

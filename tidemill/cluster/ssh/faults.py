"""Why a host has no workers, from what ssh and the machine said, with the fix. No I/O."""

import re
from typing import NamedTuple

from tidemill.cluster.ssh.logins import Login

_SSH_FAILED = 255
_NOT_RUNNABLE = (126, 127)
_MOST_CHARACTERS = 1500
_INSTALL = "Install Tidemill there, or set remote_python to a Python that has it."


class Fault(NamedTuple):
    text: str
    may_pass: bool  # It may go without the user's doing.


def diagnose(login: Login, status: int | None, said: str, *, has_greeted: bool) -> Fault:
    """``status`` is that of ssh, or None if it was ended for taking too long."""
    what, fix, may_pass = _cause(login, status, said, has_greeted)
    words = said.replace("\r", "").strip()[-_MOST_CHARACTERS:]
    quoted = "".join(f"\n    {line}" for line in words.splitlines())
    return Fault(f"{login.host} {what}{f':{quoted}' if quoted else '.'}\n{fix}", may_pass)


def other_release(login: Login, theirs: str, ours: int) -> Fault:
    return Fault(
        f"{login.host} has another release of Tidemill, which speaks version {theirs} of the "
        f"protocol and not {ours}.\nInstall the same release there as here.",
        may_pass=False,
    )


def _cause(login: Login, status: int | None, said: str, has_greeted: bool) -> tuple[str, str, bool]:
    try_it = f"`{login.by_hand}`"
    if status is None:
        fix = f"Check that {try_it} logs in at once. If it is only slow, raise death_timeout."
        return "did not start its workers in time", fix, True
    if status == _SSH_FAILED and re.search("host key|host identification", said, re.IGNORECASE):
        fix = f"Run {try_it} once by hand, and check the key that it shows."
        return "has a host key that ssh does not trust", fix, False
    if status == _SSH_FAILED and re.search(r"Permission denied \(|authentication failures", said):
        fix = (
            f"Make {try_it} work without a prompt: check the user's name, install your key there "
            "with ssh-copy-id, and give a key that has a passphrase to ssh-add."
        )
        return "refused the login", fix, False
    if status == _SSH_FAILED:
        return "cannot be reached", f"Check that it is up, and that {try_it} works.", True
    if has_greeted:
        return "could not start its workers", "Check worker_options against that machine.", True
    if re.search(r"No module named '?tidemill\b(?!\.)", said):
        return "lacks Tidemill", _INSTALL, False
    if status in _NOT_RUNNABLE or re.search("Command not found", said):
        fix = "Set remote_python to the path of a Python there that has Tidemill."
        return "lacks that Python", fix, False
    fix = "Check that remote_python names a Python there with the same release of Tidemill."
    return f"could not run Tidemill (exit status {status})", fix, False

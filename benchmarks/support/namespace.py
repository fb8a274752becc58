"""Runs a command in a new network namespace whose only interface is loopback.

    prefix = isolation_prefix()
    if prefix is not None:
        subprocess.run([*prefix, sys.executable, "-m", "some.module"])

The prefix runs this file inside the namespace, to bring loopback up before the command starts.
Each step replaces the one before, so the command keeps the process id that the caller sees.
"""

import fcntl
import os
import socket
import struct
import subprocess
import sys

SIOCGIFFLAGS = 0x8913
SIOCSIFFLAGS = 0x8914
IFF_UP = 0x1
IFREQ = struct.Struct("16sH22x")
LOOPBACK = "lo"


def isolation_prefix() -> list[str] | None:
    """Return the words to put before a command, or None if no namespace can be made here."""
    # Root in a container often may not use -n, and may still use -rn.
    for flags in ["-n", "-rn"] if os.geteuid() == 0 else ["-rn"]:
        prefix = ["unshare", flags, sys.executable, "-I", __file__]
        try:
            probe = subprocess.run([*prefix, "true"], capture_output=True, timeout=30)
        except (OSError, subprocess.TimeoutExpired):
            continue
        if probe.returncode == 0:
            return prefix
    return None


def is_loopback_only() -> bool:
    # Some kernels put tunnel devices in every new namespace; they stay down.
    return [name for _, name in socket.if_nameindex() if _flags(name) & IFF_UP] == [LOOPBACK]


def _flags(interface: str) -> int:
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as handle:
        reply = fcntl.ioctl(handle, SIOCGIFFLAGS, IFREQ.pack(interface.encode(), 0))
    return IFREQ.unpack(reply)[1]


def _bring_up(interface: str) -> None:
    request = IFREQ.pack(interface.encode(), _flags(interface) | IFF_UP)
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as handle:
        fcntl.ioctl(handle, SIOCSIFFLAGS, request)


if __name__ == "__main__":
    _bring_up(LOOPBACK)
    if not is_loopback_only():
        sys.exit("This network namespace has more interfaces than loopback.")
    os.execvp(sys.argv[1], sys.argv[1:])

"""Noticing a link that was cut without a word.

The peer's kernel answers, not its program, so one that is busy or stopped is never given up.
"""

import contextlib
import math
import socket
import struct
import sys
from typing import Any

DEFAULT_SECONDS = 300.0
CHECKS = 4  # Within the time that is allowed.
_LONGEST_INTERVAL = 32767
# Of Linux's tcp_info: unanswered retransmissions and probes, and milliseconds since an answer.
_TCP_INFO = struct.Struct("=2xBB52xI")
_UNANSWERED = 2


def probe_when_idle(sock: Any, seconds: float) -> None:
    """Have the kernel end an idle connection whose peer has not answered for about this long."""
    interval = math.ceil(min(seconds / CHECKS, _LONGEST_INTERVAL))
    idle = "TCP_KEEPIDLE" if hasattr(socket, "TCP_KEEPIDLE") else "TCP_KEEPALIVE"
    options = {idle: interval, "TCP_KEEPINTVL": interval, "TCP_KEEPCNT": CHECKS - 1}
    with contextlib.suppress(OSError):  # It has closed already.
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in options.items():
            if hasattr(socket, name):
                sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


def is_cut(sock: Any, seconds: float) -> bool:
    """For a connection with data under way, which the kernel would try for a quarter of an hour.

    TCP_USER_TIMEOUT would also end one whose peer answers but has stopped reading.
    """
    if sys.platform == "linux":
        with contextlib.suppress(OSError, struct.error):
            info = sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
            retransmissions, probes, silence = _TCP_INFO.unpack(info)
            return bool(max(retransmissions, probes) >= _UNANSWERED and silence >= seconds * 1000)
    return False

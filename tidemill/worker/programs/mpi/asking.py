"""Questions to the site's own programs, each of which a worker asks once."""

import contextlib
import functools
import subprocess

_ASK_SECONDS = 30


class _Failed(Exception):
    """Carries what a command said, and keeps that out of the cache."""


def output_of(*command: str, changed: object = None) -> str:
    """Both streams, or nothing if it cannot be run. ``changed`` is what the answer depends on."""
    try:
        return _remembered(command, changed)
    except _Failed as failure:  # A busy controller may answer next time.
        return str(failure)


@functools.lru_cache(maxsize=256)
def _remembered(command: tuple[str, ...], changed: object) -> str:
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_ASK_SECONDS,
        )
        if done.returncode:
            raise _Failed(done.stdout + done.stderr)
        return done.stdout + done.stderr
    raise _Failed("")

"""Lets a test process that was started by root be an ordinary user for a while."""

import contextlib
import ctypes
import os
import pwd
import subprocess

from tests.support import ROOT

CLONE_NEWNS = 0x20000
PR_SET_DUMPABLE = 4
_libc = ctypes.CDLL(None, use_errno=True)


def _check(status):
    if status:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


@contextlib.contextmanager
def acting_as(name, owning):
    """Root stays as the saved id, which is the way back. No program that we start inherits it."""
    user, groups = pwd.getpwnam(name), os.getgroups()
    os.chown(owning, user.pw_uid, user.pw_gid)
    os.setgroups([])
    os.setresgid(user.pw_gid, user.pw_gid, 0)
    os.setresuid(user.pw_uid, user.pw_uid, 0)
    _check(_libc.prctl(PR_SET_DUMPABLE, 1, 0, 0, 0))  # Or /proc/self would still be root's.
    try:
        yield
    finally:
        _become_root()
        os.setgroups(groups)


def _become_root():
    os.setresuid(0, 0, 0)
    os.setresgid(0, 0, 0)


class Administrator:
    """Runs commands as root, among the mounts that the test run began with."""

    def __enter__(self):
        self._mounts = os.open("/proc/thread-self/ns/mnt", os.O_RDONLY)
        return self

    def __exit__(self, *_):
        os.close(self._mounts)

    def reveal(self, paths):
        """Open these paths to all users, for this thread and whatever it starts from now on."""
        _check(_libc.unshare(CLONE_NEWNS))
        subprocess.run(["mount", "--make-rslave", "/"], check=True)
        subprocess.run([ROOT / "tools" / "reveal", *paths], check=True)

    def run(self, *command):
        def enter():
            _become_root()
            _check(_libc.setns(self._mounts, CLONE_NEWNS))

        words = list(map(str, command))
        return subprocess.check_output(words, text=True, timeout=100, preexec_fn=enter)

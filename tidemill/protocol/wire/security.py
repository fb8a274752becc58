"""dask's way of asking for encryption."""

import os
from typing import Any, Self

from tidemill.model.arguments import warn

_ROLES = ("client", "scheduler", "worker")
_FILES = ("tls_ca_file", *(f"tls_{role}_{part}" for role in _ROLES for part in ("cert", "key")))
_OPTIONS = (*_FILES, "tls_ciphers", "tls_min_version", "tls_max_version", "extra_conn_args")


class Security:
    """Asks for encrypted connections, as ``security=True`` does. dask's own class works too.

    Tidemill makes a certificate for each cluster, and uses TLS 1.3. So certificate files that you
    name here are not used, and you get a warning that says so.

    Parameters
    ----------
    require_encryption
        Whether connections must be encrypted. By default they must if any option is given.
    **options
        dask's ``tls_ca_file``, ``tls_client_cert`` and so on. They are kept as attributes.

    Examples
    --------
    >>> with LocalCluster(n_workers=0, security=Security.temporary()) as cluster:
    ...     cluster.scheduler_address
    'tls://...'
    """

    def __init__(self, require_encryption: bool | None = None, **options: Any) -> None:
        if unknown := sorted(options.keys() - _OPTIONS):
            raise TypeError(f"Unknown parameters: {unknown}. Security has {', '.join(_OPTIONS)}.")
        self.require_encryption = bool(
            options if require_encryption is None else require_encryption
        )
        vars(self).update(dict.fromkeys(_OPTIONS), **options)

    @classmethod
    def temporary(cls, **options: Any) -> Self:
        """Ask for encryption with a certificate that is made for the cluster.

        Parameters
        ----------
        **options
            As for the constructor.
        """
        return cls(require_encryption=True, **options)

    def __repr__(self) -> str:
        given = sorted((name, value) for name, value in vars(self).items() if value is not None)
        return f"Security({', '.join(f'{name}={_shown(value)}' for name, value in given)})"


def asks_for_encryption(security: Any) -> bool | None:
    """None if it leaves the choice to Tidemill."""
    if security in (None, True, False):
        return None if security is None else bool(security)
    if not hasattr(security, "require_encryption"):
        raise TypeError(f"security must be True, False or a Security object, not {security!r}.")
    given = [value for name in _FILES if (value := getattr(security, name, None))]
    if files := [value for value in given if not _is_in_memory(value)]:
        warn(
            f"{files[0]} is not used: connections are encrypted with a certificate that is made "
            "for this cluster, and trusted by it alone. Pass security=True instead."
        )
    return True if security.require_encryption or given else None


def _is_in_memory(value: Any) -> bool:
    return isinstance(value, str) and "\n" in value


def _shown(value: Any) -> Any:
    if _is_in_memory(value):
        return "Temporary (In-memory)"
    return f"Local ({os.path.abspath(value)})" if isinstance(value, str) else value

"""Mutual TLS with one certificate that is made for a cluster, and trusted by it alone."""

import functools
import tempfile
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import ssl

_VALID_DAYS = 3650


def make_identity() -> bytes:
    """A private key and its self-signed certificate, as PEM."""
    from datetime import UTC, datetime, timedelta

    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "tidemill")])
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(days=2))  # Nodes' clocks may be behind.
        .not_valid_after(now + timedelta(days=_VALID_DAYS))
        .sign(key, hashes.SHA256())
    )
    pem, unlocked = serialization.Encoding.PEM, serialization.NoEncryption()
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, unlocked)
    return private + certificate.public_bytes(pem)


@functools.lru_cache(maxsize=16)
def context_for(identity: bytes, *, listening: bool) -> "ssl.SSLContext | None":
    if not identity:
        return None
    import ssl

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if listening else ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.check_hostname = False  # The certificate names the cluster, not a machine.
    context.verify_mode = ssl.CERT_REQUIRED
    with tempfile.NamedTemporaryFile(buffering=0) as file:  # ssl reads keys only from files.
        file.write(identity)
        context.load_cert_chain(file.name)
        context.load_verify_locations(file.name)
    return context

"""An authority and a server's certificate from it, for tests of TLS on loopback."""

import datetime
import ipaddress
from pathlib import Path
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


class Certificates(NamedTuple):
    authority: Path
    server: Path
    key: Path


def _for_strict_checks(key, authority_key):
    """What Python asks of a certificate from version 3.13."""
    yield x509.SubjectKeyIdentifier.from_public_key(key.public_key())
    yield x509.AuthorityKeyIdentifier.from_issuer_public_key(authority_key.public_key())
    if key is authority_key:
        yield x509.KeyUsage(*[False] * 5, True, False, False, False)  # It signs certificates.


def certificates(folder, *, is_dated=False):
    """Good for 127.0.0.1 but not `localhost`. As in older clusters, dated ones name no key's id."""
    made = Certificates(*(folder / name for name in ("ca.crt", "server.crt", "server.key")))
    authority_key, server_key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    address = x509.IPAddress(ipaddress.ip_address("127.0.0.1"))
    for path, name, key, extension in (
        (made.authority, "authority", authority_key, x509.BasicConstraints(True, None)),
        (made.server, "server", server_key, x509.SubjectAlternativeName([address])),
    ):
        certificate = x509.CertificateBuilder(
            issuer_name=x509.Name.from_rfc4514_string("CN=authority"),
            subject_name=x509.Name.from_rfc4514_string(f"CN={name}"),
            public_key=key.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=now - day,
            not_valid_after=now + day,
        ).add_extension(extension, critical=True)
        for extra in () if is_dated else _for_strict_checks(key, authority_key):
            certificate = certificate.add_extension(extra, critical=False)
        signed = certificate.sign(authority_key, hashes.SHA256())
        path.write_bytes(signed.public_bytes(serialization.Encoding.PEM))
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    made.key.write_bytes(server_key.private_bytes(*form, serialization.NoEncryption()))
    return made

"""Reads the private keys that a login may use."""

import contextlib
import functools
import io
from pathlib import Path

import paramiko
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization


@functools.cache
def load_key(path: str) -> paramiko.PKey | str:
    """The key, or why it cannot be used."""
    try:
        text = Path(path).read_text(errors="replace")
    except OSError as error:
        return f"cannot read the key {path}: {error.strerror}"
    return parse_key(text, path)


def parse_key(text: str, path: str) -> paramiko.PKey | str:
    # PKCS#8, which ssh reads and paramiko does not.
    if text.lstrip().startswith("-----BEGIN PRIVATE"):
        with contextlib.suppress(ValueError, UnsupportedAlgorithm):
            key = serialization.load_pem_private_key(text.encode(), password=None)
            formats = serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH
            text = key.private_bytes(*formats, serialization.NoEncryption()).decode()
    for kind in (paramiko.Ed25519Key, paramiko.ECDSAKey, paramiko.RSAKey):
        try:
            return kind.from_private_key(io.StringIO(text))
        except paramiko.PasswordRequiredException:
            return f"{path} has a passphrase, and dstack can use only a key without one"
        except (paramiko.SSHException, ValueError, IndexError):
            continue
    return f"{path} is not a private Ed25519, ECDSA or RSA key"

"""Checking AWS Signature Version 4, in a request's headers or in a presigned URL."""

import hmac
import re
import time
from collections.abc import Mapping
from datetime import datetime
from functools import lru_cache
from hashlib import sha256
from typing import NamedTuple
from urllib.parse import quote

from trunkline.sqs.protocol.errors import SqsError
from trunkline.sqs.protocol.keys import Key
from trunkline.sqs.protocol.query import Fields

_ALGORITHM = "AWS4-HMAC-SHA256"
_SKEW = 15 * 60
_LONGEST_EXPIRY = 7 * 24 * 3600
_AUTHORIZATION = re.compile(
    rf"{_ALGORITHM} +Credential=([^, ]+), *SignedHeaders=([^, ]+), *Signature=(\w+)"
)
_PRESIGNED = ("Algorithm", "Credential", "SignedHeaders", "Signature", "Date", "Expires")


class Head(NamedTuple):
    """A request but for its body. Header names are in lower case, and their values Latin-1."""

    method: str
    path: bytes  # as it was sent
    query: Fields
    headers: dict[str, str]


def _incomplete(reason: str) -> SqsError:
    return SqsError("IncompleteSignature", reason)


@lru_cache(256)
def _signing_key(secret: str, scope: str) -> bytes:
    key = f"AWS4{secret}".encode()
    for part in scope.split("/"):
        key = hmac.digest(key, part.encode(), "sha256")
    return key


@lru_cache(64)
def _seconds(stamp: str) -> float:
    try:
        if re.fullmatch(r"\d{8}T\d{6}Z", stamp):
            return datetime.fromisoformat(stamp).timestamp()
    except ValueError:
        pass
    raise _incomplete("X-Amz-Date must be a time such as 20270102T030405Z.")


def _claims(head: Head) -> tuple[str, str, str, str, int]:
    """The credential, signed headers, signature, time and seconds of validity."""
    if authorization := head.headers.get("authorization"):
        if not (found := _AUTHORIZATION.fullmatch(authorization)):
            raise _incomplete(f"The Authorization header is not one of {_ALGORITHM}.")
        return found[1], found[2], found[3], head.headers.get("x-amz-date", ""), _SKEW
    query = dict(head.query)
    if "X-Amz-Signature" not in query:
        raise SqsError("MissingAuthenticationToken", "The request is not signed.")
    algorithm, credential, signed, signature, stamp, expires = (
        query.get(f"X-Amz-{name}", "") for name in _PRESIGNED
    )
    if algorithm != _ALGORITHM or not re.fullmatch(r"[0-9]{0,6}", expires):
        raise _incomplete("X-Amz-Algorithm or X-Amz-Expires is not valid.")
    return credential, signed, signature, stamp, min(int(expires or _SKEW), _LONGEST_EXPIRY)


class Signature:
    """Checks all that it can from the head alone, so that a stranger's body is never read."""

    def __init__(self, head: Head, keys: Mapping[str, Key]) -> None:
        credential, self._signed, self._claimed, self._stamp, lifetime = _claims(head)
        name, _, self._scope = credential.partition("/")
        if name not in keys:
            raise SqsError("InvalidClientTokenId", "This server has no key with that id.")
        self._key, self._head = keys[name], head
        self._names = self._signed.split(";")
        if not -_SKEW <= time.time() - _seconds(self._stamp) <= lifetime:
            raise SqsError("RequestExpired", "The signature has expired, or is not yet valid.")
        parts = self._scope.split("/")
        if parts[0] != self._stamp[:8] or parts[2:] != ["sqs", "aws4_request"]:
            raise SqsError("SignatureDoesNotMatch", "The credential is for another day or service.")
        for needed in ("host", "x-amz-target"):
            if needed in head.headers and needed not in self._names:
                raise _incomplete(f"The {needed} header must be signed.")
        if len(set(self._names)) < len(self._names) or not self._signed.isascii():
            raise _incomplete("SignedHeaders must name each header once.")

    def role(self, body: bytes) -> str:
        """The key's role, if the signature is right for this body."""
        method, path, query, headers = self._head
        pairs = sorted(
            (quote(name, ""), quote(value, ""))
            for name, value in query
            if name != "X-Amz-Signature"
        )
        canonical = [
            method,
            "/" if path == b"/" else quote(path),
            "&".join(map("=".join, pairs)),
            *[f"{name}:{' '.join(headers.get(name, '').split())}" for name in self._names],
            "",
            self._signed,
            sha256(body).hexdigest(),
        ]
        digest = sha256("\n".join(canonical).encode("latin-1")).hexdigest()
        text = f"{_ALGORITHM}\n{self._stamp}\n{self._scope}\n{digest}"
        key = _signing_key(self._key.secret, self._scope)
        expected = hmac.digest(key, text.encode(), "sha256").hex()
        if not hmac.compare_digest(expected.encode(), self._claimed.encode()):
            raise SqsError("SignatureDoesNotMatch", "The signature is wrong. Check the secret key.")
        return self._key.role

"""Which addresses may be served. Nothing here listens."""

from pathlib import Path

import pytest

from trunkline import InvalidArgument
from trunkline.serving.address import Address


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "localhost.invalid"])
def test_off_loopback_plain_http_must_be_asked_for(host):
    with pytest.raises(InvalidArgument, match="--certificate"):
        Address(host, 0)
    assert Address(host, 0, plain_http=True).plain_http
    assert Address(host, 0, Path("server.pem")).certificate
    with pytest.raises(InvalidArgument, match="either"):
        Address(host, 0, Path("server.pem"), plain_http=True)


@pytest.mark.parametrize("host", ["127.0.0.1", "::1", "localhost"])
def test_loopback_needs_neither(host):
    assert Address(host, 0).certificate is None

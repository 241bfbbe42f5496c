"""A broker's address and credentials."""

import ipaddress
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from streamverify.errors import StreamVerifyError


class BrokerError(StreamVerifyError):
    """The broker is misconfigured, unreachable, or refuses an operation."""


class PlaintextError(BrokerError):
    """The connection would leave this machine unencrypted."""


@dataclass(frozen=True)
class Broker:
    url: str
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None
    allow_plaintext: bool = False  # to a host other than loopback

    def __post_init__(self) -> None:
        # These messages never repeat the URL, which may contain a password.
        if "@" in self.url:
            raise BrokerError("keep credentials out of the broker's URL")
        try:
            parts = urlsplit(self.url)
            is_valid = parts.scheme in ("mqtt", "mqtts") and parts.hostname and parts.port != 0
        except ValueError:
            is_valid = False
        if not is_valid:
            raise BrokerError("the broker must look like mqtt://HOST:PORT or mqtts://HOST:PORT")
        if not self.uses_tls and (self.ca_file or self.cert_file or self.key_file):
            raise BrokerError("certificates need TLS: write the broker as mqtts://")
        if self.password and not self.username:
            raise BrokerError("a password needs a username")
        if not (self.uses_tls or self.is_loopback or self.allow_plaintext):
            raise PlaintextError(
                f"audio and passwords would travel to {self.host} in clear text; use mqtts://"
            )

    @property
    def host(self) -> str:
        return urlsplit(self.url).hostname or ""

    @property
    def port(self) -> int:
        return urlsplit(self.url).port or (8883 if self.uses_tls else 1883)

    @property
    def uses_tls(self) -> bool:
        return urlsplit(self.url).scheme == "mqtts"

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

    def create_tls_context(self) -> ssl.SSLContext | None:
        if not self.uses_tls:
            return None
        try:
            context = ssl.create_default_context(cafile=self.ca_file)
            if self.cert_file:
                context.load_cert_chain(self.cert_file, self.key_file)
        except OSError as error:
            raise BrokerError(f"cannot load the TLS certificates: {error}") from error
        if self.ca_file:
            # An authority made as in mosquitto-tls(7) has no key usage extension, which strict
            # mode requires. The chain, the dates and the host name are still verified.
            context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        return context

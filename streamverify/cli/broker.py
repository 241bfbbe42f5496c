"""The broker options that several commands share."""

import functools
import inspect
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from streamverify.errors import StreamVerifyError

if TYPE_CHECKING:
    from streamverify.mqtt.broker import Broker


def _create_option(name: str, description: str, envvar: str | None = None) -> Any:
    return Option(name, help=description, envvar=envvar, rich_help_panel="Broker")


@dataclass(frozen=True)
class BrokerOptions:
    url: Annotated[
        str | None,
        _create_option(
            "--broker",
            "mqtt://HOST:PORT or mqtts://HOST:PORT (default: mqtt://localhost).",
            "STREAMVERIFY_BROKER",
        ),
    ] = None
    username: Annotated[
        str | None, _create_option("--username", "The broker's user.", "STREAMVERIFY_MQTT_USERNAME")
    ] = None
    password_file: Annotated[
        Path | None, _create_option("--password-file", "Or set STREAMVERIFY_MQTT_PASSWORD.")
    ] = None
    ca_file: Annotated[
        Path | None, _create_option("--ca-file", "Trust this authority, not the system's.")
    ] = None
    cert_file: Annotated[Path | None, _create_option("--cert-file", "A client certificate.")] = None
    key_file: Annotated[Path | None, _create_option("--key-file", "The certificate's key.")] = None
    allow_plaintext: Annotated[
        bool,
        _create_option(
            "--allow-plaintext",
            "Allow unencrypted mqtt:// to another machine.",
            "STREAMVERIFY_ALLOW_PLAINTEXT",
        ),
    ] = False

    def create_broker(self, *, carries_audio: bool = True) -> Broker:
        from streamverify.mqtt.broker import Broker, PlaintextError

        if "@" in (self.url or ""):
            raise StreamVerifyError(
                "keep credentials out of --broker: use --username, and --password-file or "
                "STREAMVERIFY_MQTT_PASSWORD"
            )
        password = self._read_password()
        if password and not self.username:
            raise StreamVerifyError("a password needs --username")
        try:
            return Broker(
                url=self.url or "mqtt://localhost:1883",
                username=self.username,
                password=password,
                ca_file=self.ca_file,
                cert_file=self.cert_file,
                key_file=self.key_file,
                allow_plaintext=self.allow_plaintext or not (carries_audio or password),
            )
        except PlaintextError as error:
            raise StreamVerifyError(f"{error}, or --allow-plaintext on a trusted network") from None

    def _read_password(self) -> str | None:
        if not self.password_file:
            return os.environ.get("STREAMVERIFY_MQTT_PASSWORD")
        try:
            return self.password_file.read_text("utf-8-sig").rstrip("\r\n")
        except UnicodeError:
            raise StreamVerifyError(f"{self.password_file} is not UTF-8 text") from None


def add_broker_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replace a command's last parameter, `broker: BrokerOptions`, with one option per field."""
    *parameters, _ = inspect.signature(command).parameters.values()
    options = [
        parameter.replace(kind=parameter.KEYWORD_ONLY)
        for parameter in inspect.signature(BrokerOptions).parameters.values()
    ]

    @functools.wraps(command)
    def run_command(**arguments: Any) -> None:
        broker = BrokerOptions(**{option.name: arguments.pop(option.name) for option in options})
        command(**arguments, broker=broker)

    run_command.__signature__ = inspect.Signature([*parameters, *options])  # type: ignore[attr-defined]
    run_command.__annotations__ = {p.name: p.annotation for p in [*parameters, *options]}
    return run_command

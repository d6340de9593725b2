"""Connects to Temporal. The URL says where; the SDK's own settings give certificates and the API key."""

import asyncio
import re
from dataclasses import replace

from temporalio.client import Client
from temporalio.envconfig import ClientConfigProfile, ClientConnectConfig

from regnexe_core import RegnexeError
from regnexe_plugins.temporal.address import Address

CONNECT_SECONDS = 10


async def connect(address: Address) -> Client:
    """Return a connected client. Raises `RegnexeError`, without the API key, if Temporal cannot be reached."""
    settings = _settings(address)
    try:
        async with asyncio.timeout(CONNECT_SECONDS):
            return await Client.connect(**settings)
    except (RuntimeError, ValueError, TimeoutError) as error:
        reason = reason_of(error, settings.get("api_key")) or f"no answer in {CONNECT_SECONDS} seconds"
        raise RegnexeError(
            f"Cannot connect to Temporal at {address.server}: {reason}. "
            "Check that it is running, and the engine's URL and the TEMPORAL_* variables."
        ) from None


def reason_of(error: Exception, api_key: str | None) -> str:
    """Return the cause that an SDK error gives, with the API key masked, since a server may echo it."""
    text = str(error).replace(api_key, "***") if api_key else str(error)
    # A failure to connect comes as a dump of nested Rust values, in which the last message is the cause.
    messages: list[str] = re.findall(r'message: "([^"]+)"', text)
    return (messages[-1] if messages else text).rstrip(".")


def _settings(address: Address) -> ClientConnectConfig:
    try:
        # Older SDKs demand a file unless the profile is given as None, and refuse a profile that has no address.
        profile = replace(ClientConfigProfile.load(None), address=address.server, namespace=address.namespace)
        settings = profile.to_client_connect_config()
    except OSError as error:
        raise RegnexeError(f"Cannot read a file that a TEMPORAL_TLS_* variable names: {error.strerror}.") from None
    except (RuntimeError, ValueError):  # The SDK's message may quote a line that holds a key.
        raise RegnexeError(
            "Temporal's SDK refuses its settings. Check the TEMPORAL_* variables and temporal.toml."
        ) from None
    if address.tls is not None:
        settings["tls"] = address.tls and (settings.get("tls") or True)
    return settings

"""The engine's URL. No error repeats it, since someone may have put a key in it."""

from importlib.util import find_spec
from typing import NamedTuple, Self
from urllib.parse import parse_qsl, unquote, urlsplit

from regnexe_core import RegnexeError

_OPTIONS = ("task_queue", "tls", "max_history")
_SWITCH = {"true": True, "1": True, "false": False, "0": False}
_LEAST_HISTORY = 10
"""A workflow has several events before its first step. With a lower limit it would never take one."""


class Address(NamedTuple):
    """The parts of a `temporal://` URL."""

    server: str
    namespace: str
    task_queue: str
    tls: bool | None
    """None leaves it to the SDK's settings."""
    max_history: int | None

    @classmethod
    def parse(cls, url: str) -> Self:
        """Read a URL. Raises `RegnexeError`, which says how to write one, if it is not valid."""
        try:
            parts = urlsplit(url.strip())
            port = parts.port
        except ValueError:
            raise _fault("has a host or port that cannot be read") from None
        if parts.scheme != "temporal" or not parts.hostname:
            raise _fault("does not name a Temporal server")
        if "@" in parts.netloc:
            raise _fault("holds a user or a password, but a key belongs in TEMPORAL_API_KEY")
        options = dict(parse_qsl(parts.query, keep_blank_values=True))
        if options.keys() - _OPTIONS:
            raise _fault(f"has an option other than {', '.join(_OPTIONS)}")
        host = f"[{parts.hostname}]" if ":" in parts.hostname else parts.hostname
        return cls(
            server=f"{host}:{7233 if port is None else port}",
            namespace=unquote(parts.path.strip("/")) or "default",
            task_queue=options.get("task_queue") or "regnexe",
            tls=_tls(options.get("tls")),
            max_history=_max_history(options.get("max_history")),
        )


def require_extra() -> None:
    """Raise `RegnexeError`, which says how to install it, if Temporal's SDK is missing."""
    if not find_spec("temporalio"):
        raise RegnexeError(
            "The Temporal engine needs Temporal's SDK. Where Regnexe is installed, run: pip install 'regnexe[temporal]'"
        )


def _tls(text: str | None) -> bool | None:
    if text and text.lower() not in _SWITCH:
        raise _fault("has a tls that is neither true nor false")
    return _SWITCH[text.lower()] if text else None


def _max_history(text: str | None) -> int | None:
    if text and not (text.isdecimal() and len(text) < 10 and int(text) >= _LEAST_HISTORY):
        raise _fault(f"has a max_history that is not a number of events, {_LEAST_HISTORY} or more")
    return int(text) if text else None


def _fault(what: str) -> RegnexeError:
    return RegnexeError(f"The engine's URL {what}. Write it as temporal://host:7233/namespace?task_queue=regnexe")

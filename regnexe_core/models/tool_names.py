"""Turns a capability's id into the function name that a model sees."""

import re
from functools import lru_cache

_MAX_LENGTH = 64
_HASH_LENGTH = 8
_ACCEPTED_BY_EVERY_VENDOR = re.compile(r"[A-Za-z][A-Za-z0-9_-]{2,63}")
_FORBIDDEN = re.compile(r"[^A-Za-z0-9_-]+")


@lru_cache(maxsize=65_536)
def wire_name(capability_id: str, *, distinct: bool = False) -> str:
    """Return the id with `__` for each dot. If a vendor would refuse that, return a similar name that ends in a hash.

    `distinct` asks for the hash in any case, to tell apart ids such as "a.b" and "a__b".
    """
    name = capability_id.replace(".", "__")
    if not distinct and _ACCEPTED_BY_EVERY_VENDOR.fullmatch(name):
        return name
    from hashlib import sha256

    digest = sha256(capability_id.encode(errors="surrogatepass")).hexdigest()[:_HASH_LENGTH]
    name = _FORBIDDEN.sub("_", name).strip("_")
    if not name[:1].isalpha():
        name = f"tool_{name}".rstrip("_")
    room = _MAX_LENGTH - _HASH_LENGTH - 1
    if len(name) > room:
        # The end names the tool itself, so it tells the model more than the plugin's id does.
        name = f"{name[:15]}_{name[16 - room :]}"
    return f"{name}_{digest}"

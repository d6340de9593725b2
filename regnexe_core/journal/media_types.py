"""Corrects the media type of an image that was saved under the extension of another format.

A vendor may refuse an image whose bytes contradict its type. The image stays in the conversation, so every later
request of that session would be refused too.
"""

import re

from regnexe_core.plugins.files import File

_SIGNATURES = {
    "image/png": re.compile(rb"\x89PNG\r\n\x1a\n"),
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/gif": re.compile(rb"GIF8[79]a"),
    "image/webp": re.compile(rb"RIFF.{4}WEBP", re.DOTALL),
}


def true_media_type(file: File) -> str:
    """Return the type that an image's first bytes show. Any other file keeps the type that it was given."""
    given = "image/jpeg" if file.media_type == "image/jpg" else file.media_type
    if given not in _SIGNATURES:
        return given
    return next((media_type for media_type, start in _SIGNATURES.items() if start.match(file.data)), given)

"""Reads the files that requests carry, and sends files as downloads. No URL is ever fetched."""

import binascii
from urllib.parse import quote, unquote_to_bytes

from fastapi import HTTPException, Response

from regnexe_core import File
from regnexe_core.extend import MAX_FILE_BYTES, media_type_of

DOWNLOAD_HEADERS = {
    # A file may be a web page that a tool or a stranger wrote. These keep a browser from running it as ours.
    "Content-Security-Policy": "sandbox; default-src 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "private, no-store",
}


def file_from_base64(data: str, media_type: str, name: str, where: str) -> File:
    """Decode a file. `where` names its place in the request, for the message of a 400 or a 413."""
    try:
        # Tools such as base64(1) break their output into lines.
        content = binascii.a2b_base64("".join(data.split()), strict_mode=True)
    except ValueError as error:
        raise HTTPException(400, f"{where} is not valid base64: {error}.") from None
    if len(content) > MAX_FILE_BYTES:
        raise HTTPException(413, f"{where} has {len(content):,} bytes, and a file may have {MAX_FILE_BYTES:,}.")
    return File(content, media_type or media_type_of(name), name)


def file_from_url(url: str, name: str, where: str) -> File:
    """Decode a `data:` URL. Any other URL is refused with 400."""
    header, comma, data = url.partition(",")
    if not (comma and is_data_url(header)):
        raise HTTPException(400, f"{where} is a URL, and this server fetches none. Send the bytes, as a data: URL.")
    media_type = header[len("data:") :].partition(";")[0]
    if header.lower().endswith(";base64"):
        return file_from_base64(data, media_type, name, where)
    return File(unquote_to_bytes(data), media_type or "text/plain", name)


def is_data_url(text: str) -> bool:
    """Return whether the text starts as a `data:` URL does."""
    return text[: len("data:")].lower() == "data:"


def download(file: File) -> Response:
    """Return a response that makes a browser save the file under its name."""
    disposition = f"attachment; filename*=UTF-8''{quote(file.name, safe='')}"
    headers = {"Content-Type": file.media_type, "Content-Disposition": disposition}
    return Response(file.data, headers=DOWNLOAD_HEADERS | headers)

"""What needs no token: the health check and the console's files, which hold no data."""

from pathlib import Path

from fastapi import APIRouter, HTTPException
from fastapi.responses import FileResponse

CONSOLE = Path(__file__).parents[1] / "console"
# Not from `mimetypes`, which on Windows takes them from the registry.
MEDIA_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'; base-uri 'none'; form-action 'self'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}

router = APIRouter()


@router.get("/healthz")
async def check_health() -> dict[str, str]:
    return {"status": "ok"}


@router.get("/", include_in_schema=False)
def console_page() -> FileResponse:
    return console_file("index.html")


@router.get("/console/{name}", include_in_schema=False)
def console_file(name: str) -> FileResponse:
    for file in CONSOLE.glob("*.*"):
        if file.name == name:
            return FileResponse(file, headers=HEADERS, media_type=MEDIA_TYPES.get(file.suffix))
    raise HTTPException(404, "The console has no such file.")

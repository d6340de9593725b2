"""Every failure as `{"error": {"message", "type"}}` with a fitting status."""

from collections.abc import Mapping
from http import HTTPStatus

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from regnexe_core import ModelSetupError, PluginError, RegnexeError, SessionError, StoreError, ToolError
from regnexe_plugins.server.wire import Json

STATUSES = {
    StoreError: 503,
    SessionError: 409,
    ToolError: 422,
    PluginError: 422,
    ModelSetupError: 503,
    RegnexeError: 400,
}
TYPES = {400: "invalid_request", 413: "too_large", 422: "invalid_request", 500: "server_error"}
FAULTS_SHOWN = 5


def handle_errors(app: FastAPI) -> None:
    """From here on a route raises `HTTPException(status, message)`, or lets a `RegnexeError` through."""

    async def respond(request: Request, error: Exception) -> Response:
        return error_response(error)

    for kind in (HTTPException, RequestValidationError, RegnexeError, Exception):
        app.add_exception_handler(kind, respond)


def error_response(error: Exception) -> Response:
    match error:
        case HTTPException():
            return _response(error.status_code, error.detail, error.headers)
        case RequestValidationError():
            faults = [f"{'.'.join(map(str, each['loc'])):.200}: {each['msg']}" for each in error.errors()]
            return _response(422, "; ".join(faults[:FAULTS_SHOWN]))
        case RegnexeError():
            return _response(next(status for kind, status in STATUSES.items() if isinstance(error, kind)), str(error))
    return _response(500, "The server failed. Its log says why.")


def _response(status: int, message: str, headers: Mapping[str, str] | None = None) -> Response:
    kind = TYPES.get(status) or HTTPStatus(status).name.lower()
    return Json({"error": {"message": message, "type": kind}}, status, headers)

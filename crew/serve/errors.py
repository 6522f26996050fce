"""Converts exceptions to OpenAI-style error responses, so that clients show the cause and remediation."""

from http import HTTPStatus

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel, ConfigDict
from starlette.exceptions import HTTPException

from crew.errors import CrewError, ExitCode, to_user_error
from crew.history.lock import BusyError
from crew.state.connection import RedisError
from crew.text import escape_surrogates, to_one_line

MAX_DETAILS = 10


class RequestBody(BaseModel):
    """Base class of request bodies; rejects unknown keys."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True, allow_inf_nan=False)


class ErrorDetail(BaseModel):
    message: str
    type: str
    cause: str
    cure: str


class ErrorBody(BaseModel):
    error: ErrorDetail


class ApiError(CrewError):
    def __init__(self, status: int, cause: str, remediation: str) -> None:
        super().__init__(cause, remediation)
        self.status = status


def get_status_code(error: CrewError) -> int:
    if isinstance(error, ApiError):
        return error.status
    if isinstance(error, BusyError):
        return 409
    return 503 if error.exit_code is ExitCode.MISCONFIGURED else 400


def build_error_body(error: CrewError) -> ErrorBody:
    cause, remediation = escape_surrogates(error.cause), escape_surrogates(error.remediation)
    kind = HTTPStatus(get_status_code(error)).phrase.lower().replace(" ", "_")
    detail = ErrorDetail(message=f"{cause} {remediation}", type=kind, cause=cause, cure=remediation)
    return ErrorBody(error=detail)


def build_error_response(error: CrewError, headers: dict[str, str] | None = None) -> JSONResponse:
    return JSONResponse(build_error_body(error).model_dump(), get_status_code(error), headers)


def add_exception_handlers(app: FastAPI) -> None:
    for kind in (CrewError, OSError, RedisError, HTTPException, RequestValidationError):
        app.add_exception_handler(kind, _handle_exception)


async def _handle_exception(request: Request, error: Exception) -> JSONResponse:
    hint = "See /docs for the routes."
    if isinstance(error, HTTPException):
        api_error = ApiError(error.status_code, f"{error.detail}.", hint)
        return build_error_response(api_error, dict(error.headers or {}))
    if isinstance(error, RequestValidationError):
        details = [f"{'.'.join(map(str, item['loc']))}: {item['msg']}" for item in error.errors()]
        cause = f"The request is not valid: {'; '.join(map(to_one_line, details[:MAX_DETAILS]))}."
        error = ApiError(422, cause, f"Send JSON with Content-Type: application/json. {hint}")
    return build_error_response(to_user_error(error))

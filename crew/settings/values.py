"""Validated string types for settings. No error quotes the value, which may contain a secret."""

import re
from pathlib import PurePosixPath
from typing import Annotated
from urllib.parse import SplitResult, parse_qsl, urlsplit

from pydantic import AfterValidator

from crew.protected import find_protected_directory

ENGINE_NAME = r"[^\W_][\w.-]*"  # a key that begins with _ is a comment
URL_VARIABLE = "CREW_REDIS_URL"  # passes the URL to a worker, whose arguments are public
_SECRET_PARAMETER = re.compile("key|token|secret|pass|auth|sig", re.IGNORECASE)
_TLS_FILES = ("ssl_ca_certs", "ssl_ca_path", "ssl_certfile", "ssl_keyfile")


def _parse_http_url(text: str) -> SplitResult:
    try:
        url = urlsplit(text)
        is_valid = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or not text.isprintable() or " " in text:
        raise ValueError("must be an http:// or https:// address with a host, and a port up to 65535")
    has_secret = any(_SECRET_PARAMETER.search(name) for name, _ in parse_qsl(url.query))
    if has_secret or "@" in url.netloc:
        raise ValueError(
            "must not hold a password or a key, since a run's settings are stored in Redis; "
            "an engine's key goes in a variable that api_key_env names"
        )
    return url


def _validate_engine_endpoint(text: str) -> str:
    if not _parse_http_url(text).path.rstrip("/").endswith(("/api/chat", "/chat/completions", "/messages")):
        raise ValueError(
            "must end in the path that selects its protocol: /api/chat (Ollama), "
            "/v1/chat/completions (vLLM, llama.cpp, LM Studio) or /v1/messages (Anthropic)"
        )
    return text


def _validate_search_endpoint(text: str) -> str:
    if text:
        _parse_http_url(text)
    return text


def _validate_redis_url(text: str) -> str:
    """Accept only URLs that redis-py and kombu parse alike, and whose password Celery's statistics omit."""
    if not text:
        return text
    if not text.startswith(("redis://", "rediss://", "unix://")):
        raise ValueError("must begin with redis://, rediss:// or unix://")
    if text.startswith("unix://"):
        if not re.fullmatch(r"unix:///[^?#;]+", text):
            raise ValueError("must be unix:///PATH alone; with a password or a database, use redis://")
        return text
    try:
        url = urlsplit(text)
        is_valid = url.hostname and url.port != 0 and re.fullmatch(r"(/\d*)?", url.path, re.ASCII)
    except ValueError:
        is_valid = False
    if not is_valid or re.search(r"[\s#;]", text) or "@" in url.query:
        raise ValueError(
            "must be like redis://:PASSWORD@HOST:6379/0, with any / ? # ; or space percent-encoded"
        )
    for name, value in parse_qsl(url.query, keep_blank_values=True):
        if url.scheme != "rediss" or name not in _TLS_FILES or not value.startswith("/"):
            raise ValueError(
                f"takes no option but, with rediss://, an absolute path in {', '.join(_TLS_FILES)}"
            )
    return text


def _validate_variable_name(text: str) -> str:
    if not re.fullmatch(r"([A-Za-z_][A-Za-z0-9_]*)?", text):
        raise ValueError("must be the name of an environment variable, not its value")
    return text


def _validate_path(text: str) -> str:
    if "\0" in text:
        raise ValueError("must be a path")
    return text


def _validate_writable_directory(text: str) -> str:
    path = PurePosixPath(text)
    is_below = path.parts and ".." not in path.parts and not text.startswith(("/", "~"))
    if not is_below or find_protected_directory(text):
        raise ValueError("must be a relative directory in the workspace, outside .git, .crew and .claude")
    return str(path)


EngineEndpoint = Annotated[str, AfterValidator(_validate_engine_endpoint)]
SearchEndpoint = Annotated[str, AfterValidator(_validate_search_endpoint)]
RedisUrl = Annotated[str, AfterValidator(_validate_redis_url)]
VariableName = Annotated[str, AfterValidator(_validate_variable_name)]
PathText = Annotated[str, AfterValidator(_validate_path)]
WritableDirectory = Annotated[PathText, AfterValidator(_validate_writable_directory)]

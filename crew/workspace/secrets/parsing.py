"""Extracts the values worth masking from a credential file. Each value is a single line."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import unquote

MIN_SENSITIVE_CHARS = 4
MIN_VALUE_CHARS = 8
_SENSITIVE_KEY = re.compile(
    r"(?:pass(?:word|wd|phrase)?|pwd|secret|token|key|key_?base|auth|credentials?|salt|pin)[\d_]*$",
    re.IGNORECASE,
)
_DEFAULT_VALUE = re.compile(
    r"true|false|none|null|test(?:ing)?|pass(?:word)?|secret|token|change_?me|example|default|admin|root|user"
    r"|guest|postgres|mysql|redis|mongo|local(?:host)?|debug|basic|bearer|oauth2?|public|private|required"
    r"|enabled|disabled|\d{1,5}|(.)\1*|\$\{?\w+\}?|\$\{.*\}|\$\(.*\)|<.*>",
    re.IGNORECASE,
)
_ORDINARY_VALUE = re.compile(
    r"""[A-Za-z][a-z]{0,15}(?:[\ _./][A-Za-z][a-z]{0,15})* | [A-Z_]{1,16}  # words, a module or a time zone
    | [-+v]?[\d.:-]{1,15} | (?:\.{0,2}|~)/[a-z_./-]* | [a-z]{2}_[A-Z]{2}\.UTF-8
    | (?:[\w+]+://)?(?:localhost|127\.0\.0\.1|0\.0\.0\.0)(?::\d+)?(?:/[\w/-]{0,20})?""",
    re.VERBOSE,
)
_QUOTED_STRING = r""" "(?:[^"\\]|\\.)*" | '[^']*' | `[^`]*` """
# dotenv, INI, TOML, YAML and .npmrc. A line that is commented out often holds an earlier credential.
_ASSIGNMENT = re.compile(
    rf"""^[ \t\#;-]*+(?:export[ \t]+)?(?://\S+:(?=\w+=))?["']?([\w.-]++)["']?[ \t]*(?:=|:[ \t])[ \t]*
    ({_QUOTED_STRING}|[^\n]*)""",
    re.MULTILINE | re.VERBOSE | re.DOTALL,
)
_NETRC_PASSWORD = re.compile(r"""(?<!\S)(?:password|account)\s+("[^"\n]*"|\S+)""")
_EMBEDDED_PASSWORD = re.compile(
    r"://[^\s:/@]{0,256}:([^\s@]\S{0,256})@|://([^\s:/@]{16,256})@|(?:password|pwd|secret|token|key)=([^\s&;\"']+)",
    re.IGNORECASE,
)
_KEY_MATERIAL = re.compile(r"[A-Za-z0-9+/_=-]{16,}")
_PUBLIC_PEM_BLOCK = re.compile(r"-----BEGIN [A-Z ]*(?:CERTIFICATE|PUBLIC KEY)-----[^-]*-----END [A-Z ]+-----")


@dataclass(frozen=True, slots=True)
class Secret:
    source: str  # identifies the file
    key: str
    value: str


def parse_secrets(source: str, text: str) -> list[Secret]:
    secrets: dict[str, Secret] = {}
    for key, value in _parse_entries(source, _PUBLIC_PEM_BLOCK.sub("", text)):
        for secret in _split_value(source, key, value):
            secrets.setdefault(secret.value, secret)
    return list(secrets.values())


def _parse_entries(source: str, text: str) -> Iterator[tuple[str, str]]:
    with suppress(ValueError, RecursionError):
        yield from list(_flatten_json("secret", json.loads(text, parse_int=str, strict=False)))
        return
    if source.endswith("netrc"):
        yield from (("password", value.strip('"')) for value in _NETRC_PASSWORD.findall(text))
        return
    for line in map(str.strip, text.split("\n")):
        if source.endswith((".pgpass", ".htpasswd")):
            yield "password", line.split(":", 4)[-1]
        elif _KEY_MATERIAL.fullmatch(line) and "=" not in line.rstrip("=") and not _is_empty_assignment(line):
            yield "key", line
        elif line.startswith(("http://", "https://")):
            yield "url", line
        elif line == text.strip() and not (line.startswith("#") or _ASSIGNMENT.match(line)):
            yield "secret", line
    for key, raw_value in _ASSIGNMENT.findall(text):
        if len(raw_value) > 1 and raw_value[0] in "\"'`" and raw_value[0] == raw_value[-1]:
            yield key, re.sub(r"\\([\\\"'$])", r"\1", raw_value[1:-1])
            yield key, raw_value[1:-1]
        else:
            yield key, re.split(r"\s#", raw_value)[0].strip()
            yield key, raw_value.partition("#")[0].strip()  # where some parsers start the comment


def _is_empty_assignment(line: str) -> bool:
    return re.fullmatch(r"[A-Z0-9]+(?:_[A-Z0-9]+)+=", line) is not None


def _flatten_json(key: str, value: object) -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield key, value
    elif isinstance(value, dict | list):
        for name, member in value.items() if isinstance(value, dict) else ((key, item) for item in value):
            yield from _flatten_json(name, member)


def _split_value(source: str, key: str, value: str) -> Iterator[Secret]:
    """Yield the lines of `value` and the passwords inside them, except for trivial ones."""
    lines = re.split(r"\r?\n|\\n", value) if "\n" in value or "-----BEGIN" in value else [value]
    for line in map(str.strip, lines):
        embedded = ["".join(groups) for groups in _EMBEDDED_PASSWORD.findall(line)]
        for password in filter(_is_password, (*embedded, *map(unquote, embedded))):
            yield Secret(source, f"{key}_password", password)
        if line.startswith("-----") or not _is_password(line):
            continue
        is_sensitive = len(lines) == 1 and _SENSITIVE_KEY.search(key)
        if is_sensitive or (len(line) >= MIN_VALUE_CHARS and not _ORDINARY_VALUE.fullmatch(line)):
            yield Secret(source, key, line)


def _is_password(value: str) -> bool:
    return len(value) >= MIN_SENSITIVE_CHARS and "\n" not in value and not _DEFAULT_VALUE.fullmatch(value)

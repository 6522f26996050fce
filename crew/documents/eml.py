"""Read an e-mail message: its headers, its body and, recursively, its attachments."""

import mimetypes
import re
from base64 import b64decode
from codecs import BOM_UTF8
from collections.abc import Iterator
from email import message_from_bytes, policy
from email.message import EmailMessage
from typing import cast

from w3lib.encoding import html_body_declared_encoding, resolve_encoding

from crew.documents.decoding import decode_text
from crew.documents.extraction import DocumentError, Extraction
from crew.documents.formats import convert_to_text, get_format

MAX_ATTACHMENT_DEPTH = 10
_HEADERS = ("From", "Sender", "Reply-To", "To", "Cc", "Bcc", "Date", "Subject")
_SIGNATURE_TYPES = {f"application/{protocol}-signature" for protocol in ("pgp", "pkcs7", "x-pkcs7")}


def extract_text(data: bytes, extraction: Extraction) -> str:
    if b"\0" in data[:4]:  # saved as UTF-16 or UTF-32, which the parser cannot split into lines
        data = decode_text(data, extraction.encoding).encode()
    return _read_message(message_from_bytes(data.removeprefix(BOM_UTF8), policy=policy.default), extraction)


def _read_message(message: EmailMessage, extraction: Extraction) -> str:
    return "\n".join([*_read_headers(message, extraction), "", _read_part(message, extraction)])


def _read_headers(message: EmailMessage, extraction: Extraction) -> Iterator[str]:
    for name, raw_value in message.raw_items():
        if name.title() in _HEADERS:
            data = raw_value.encode(errors="surrogateescape")
            value = decode_text(data, extraction.encoding, _get_charset(message))
            # As unstructured text, a malformed address or date is decoded and not discarded.
            yield f"{name}: {policy.default.header_fetch_parse('Subject', value)}"


def _get_charset(part: EmailMessage) -> str | None:
    return resolve_encoding(part.get_content_charset() or "")


def _list_subparts(part: EmailMessage) -> list[EmailMessage]:
    return cast(list[EmailMessage], part.get_payload())


def _read_part(part: EmailMessage, extraction: Extraction) -> str:
    content_type = part.get_content_type()
    if content_type in _SIGNATURE_TYPES:
        return ""
    if content_type in ("multipart/encrypted", "application/pkcs7-mime", "application/x-pkcs7-mime"):
        return extraction.report_omission("encrypted or opaquely signed content")
    if part.get_content_maintype() == "multipart" and part.is_multipart():
        texts = [_read_part(subpart, extraction) for subpart in _list_subparts(part)]
        is_alternative = content_type == "multipart/alternative"
        return "\n\n".join(_select_alternatives(texts, extraction) if is_alternative else texts)
    if content_type in ("text/plain", "text/html") and not (part.get_filename() or part.is_attachment()):
        return _read_text(part, extraction)
    name = part.get_filename() or f"unnamed{mimetypes.guess_extension(content_type) or ''}"
    try:
        with extraction.enter_location(f"attachment {name}"):
            text = _read_attachment(part, name, extraction)
    except DocumentError as error:
        return extraction.report_omission(f"attachment {name}, which {error.cause}. {error.remediation}")
    return f"{extraction.make_marker(f'attachment {name}')}\n{text}"


def _select_alternatives(texts: list[str], extraction: Extraction) -> list[str]:
    """Keep the last alternative, which clients display, and each other one that has words it lacks."""
    selected: list[str] = []
    words: set[str] = set()
    for text in reversed(texts):
        new_words = set(re.findall(r"[^\W_]+", re.sub(r"https?://\S+", "", text).casefold())) - words
        if new_words or not selected:
            selected += [extraction.make_marker("alternative body"), text] if selected else [text]
            words |= new_words
    return selected


def _read_attachment(part: EmailMessage, name: str, extraction: Extraction) -> str:
    if len(extraction.locations) > MAX_ATTACHMENT_DEPTH:
        raise DocumentError(f"is nested more than {MAX_ATTACHMENT_DEPTH} levels deep", "Save it as a file.")
    if part.is_multipart():
        if part.get_content_type() == "message/delivery-status":
            return "\n".join(map(str, _list_subparts(part)))
        if str(part.get("Content-Transfer-Encoding", "")).strip().lower() == "base64":
            # RFC 2046 forbids this, so the parser has taken the encoded message for a body.
            data = b64decode(str(_list_subparts(part)[0].get_payload()))
            return extract_text(data, extraction)
        return "\n".join(_read_message(message, extraction) for message in _list_subparts(part))
    if part.get_content_maintype() == "text" and get_format(name) in (None, "html"):
        return _read_text(part, extraction)
    if get_format(name) is None and "." not in name:
        name += mimetypes.guess_extension(part.get_content_type()) or ""
    return convert_to_text(name, cast(bytes, part.get_payload(decode=True)), extraction)


def _read_text(part: EmailMessage, extraction: Extraction) -> str:
    data = cast(bytes, part.get_payload(decode=True))
    if part.get_content_type() != "text/html":
        return decode_text(data, extraction.encoding, _get_charset(part))
    from crew.documents.html import render_html  # needs the `documents` extra, unlike plain messages

    charset = _get_charset(part) or html_body_declared_encoding(data)
    return render_html(decode_text(data, extraction.encoding, charset), extraction)

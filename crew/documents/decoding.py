"""Decode read-only text. The codec is never guessed."""

import codecs

from crew.documents.extraction import DocumentError

# The UTF-32 LE mark starts with the UTF-16 LE mark, so it comes first.
_BOM_CODECS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
_ISO_2022_ESCAPE = b"\x1b$"  # such text is 7-bit, so it would pass as UTF-8
_ENCODING_ADVICE = (
    'Name its encoding, such as cp1252 or shift_jis, with --encoding (in a plan: the step\'s "encoding").'
)


def decode_text(data: bytes, encoding: str | None, declared_charset: str | None = None) -> str:
    """`encoding` applies only to data that has no BOM, is not UTF-8 and has no `declared_charset`."""
    codec, remediation = _select_codec(data, encoding, declared_charset)
    try:
        text = data.decode(codec)
    except UnicodeError as error:
        line_number = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise DocumentError(f"is not {codec} text (line {line_number})", remediation) from None
    if "\0" in text:
        raise _make_binary_error()
    return text.replace("\r\n", "\n")


def _select_codec(data: bytes, encoding: str | None, declared_charset: str | None) -> tuple[str, str]:
    """Return the codec, and the remediation to show if it cannot decode `data`."""
    for bom, codec in _BOM_CODECS.items():
        if data.startswith(bom):
            return codec, "The file contradicts its byte order mark. Save it again as UTF-8."
    if declared_charset == "utf-8":  # often a template's default, so `encoding` may override it
        declared_charset = None
    if b"\0" in data and not (declared_charset or encoding):
        raise _make_binary_error()
    if b"\0" in data or _ISO_2022_ESCAPE in data or not _is_utf8(data):
        if declared_charset:
            return declared_charset, "Correct the charset that the file declares."
        if encoding:
            return encoding, _ENCODING_ADVICE
        if _ISO_2022_ESCAPE in data:
            raise DocumentError("has ISO 2022 escape sequences, so it is not UTF-8 text", _ENCODING_ADVICE)
    return "UTF-8", _ENCODING_ADVICE


def _is_utf8(data: bytes) -> bool:
    return data.isascii() or data.decode(errors="ignore").encode() == data


def _make_binary_error() -> DocumentError:
    return DocumentError(
        "is binary, or UTF-16 with no byte order mark",
        "Convert it to PDF, DOCX, XLSX, PPTX, HTML, EML or text. "
        "For UTF-16, use --encoding utf-16-le or utf-16-be.",
    )

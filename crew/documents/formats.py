"""Select the reader for a file. Readers are imported on first use, to keep start-up fast."""

import re
from importlib import import_module
from pathlib import PurePosixPath

from crew.documents.decoding import decode_text
from crew.documents.extraction import DocumentError, Extraction
from crew.text import escape_surrogates, to_one_line

# Each value is a module of this package with `extract_text(data, extraction) -> str`.
_FORMATS = {
    ".pdf": "pdf",
    **dict.fromkeys((".docx", ".docm", ".dotx"), "docx"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xltx"), "xlsx"),
    **dict.fromkeys((".pptx", ".pptm", ".ppsx"), "pptx"),
    **dict.fromkeys((".html", ".htm"), "html"),
    ".eml": "eml",
}
_UNSUPPORTED_SUFFIXES = {
    **dict.fromkeys((".doc", ".odt", ".pages"), "Save it as DOCX or PDF."),
    **dict.fromkeys((".xls", ".xlsb", ".ods", ".numbers"), "Save it as XLSX."),
    **dict.fromkeys((".ppt", ".odp"), "Save it as PPTX or PDF."),
    **dict.fromkeys((".png", ".jpg", ".jpeg", ".gif", ".tif", ".tiff", ".webp", ".heic"), "Run OCR on it."),
    **dict.fromkeys((".zip", ".7z", ".gz"), "Extract its files."),
    ".msg": "Save it as EML.",
}
_PRIVATE_USE_SYMBOL = re.compile("(?![\uf0a7\uf0b7])[\ue000-\uf8ff]")  # except Word's bullets


def get_format(path: str) -> str | None:
    """Return the document format that the suffix of `path` names, or None for plain text."""
    return _FORMATS.get(PurePosixPath(path).suffix.lower())


def convert_to_text(path: str, data: bytes, extraction: Extraction) -> str:
    document_format = "pdf" if data.startswith(b"%PDF-") else get_format(path)
    if document_format is None:
        suffix = PurePosixPath(path).suffix.lower()
        if suffix in _UNSUPPORTED_SUFFIXES and b"\0" in data:
            raise DocumentError(f"has the unsupported binary format {suffix}", _UNSUPPORTED_SUFFIXES[suffix])
        return decode_text(data, extraction.encoding)
    try:
        text: str = import_module(f"crew.documents.{document_format}").extract_text(data, extraction)
    except DocumentError:
        raise
    except ImportError:
        cause = "is a document, and reading it needs LocalCrew's optional extra `documents`"
        raise DocumentError(cause, "In LocalCrew's clone, run: pip install '.[documents]'") from None
    except RecursionError:
        raise DocumentError("has elements that are nested too deeply", "Print it to PDF.") from None
    except Exception as error:  # zipfile, zlib, lxml, email and PDFium share no base class for bad input
        cause = f"cannot be read as a document: {to_one_line(str(error)) or type(error).__name__}"
        raise DocumentError(cause, "Save it again without a password, or exclude it.") from error
    if not extraction.has_text(text):
        raise DocumentError("holds no text", "If it is a scan, run OCR on it first; or exclude it.")
    if _PRIVATE_USE_SYMBOL.search(text):
        text += "\n" + extraction.report_omission("symbols with no standard meaning, such as check boxes")
    text = "\n".join(line.rstrip() for line in escape_surrogates(text).replace("\0", "").split("\n"))
    return re.sub(r"\n{3,}", "\n\n", text).strip("\n") + "\n"

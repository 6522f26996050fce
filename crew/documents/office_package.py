"""The ZIP container of DOCX, XLSX and PPTX. Names match in any namespace, so Strict files work too."""

import io
import posixpath
import zipfile
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias
from urllib.parse import unquote

from lxml import etree

from crew.documents.extraction import DocumentError, Extraction

Element: TypeAlias = etree._Element
_OLE_SIGNATURE = b"\xd0\xcf\x11\xe0"


def get_tag(element: Element) -> str:
    return str(element.tag).rpartition("}")[2]


def get_attribute(element: Element | None, name: str, default: str = "") -> str:
    """Return the attribute `name`. One with a namespace takes precedence, as `r:id` does over `id`."""
    if element is None:
        return default
    values = (str(value) for key, value in element.items() if str(key).endswith(f"}}{name}"))
    return next(values, element.get(name, default))


def find_element(parent: Element | None, path: str) -> Element | None:
    return next(iter(find_elements(parent, path)), None)


def find_elements(parent: Element | None, path: str) -> list[Element]:
    """`path` is a sequence of local names, separated by slashes."""
    return [] if parent is None else parent.findall("{*}" + path.replace("/", "/{*}"))


def get_value(parent: Element | None, path: str, default: str = "") -> str:
    """Return the `val` attribute of the element at `path`."""
    return get_attribute(find_element(parent, path), "val", default)


def is_enabled(parent: Element | None, path: str) -> bool:
    """Evaluate a toggle element, which is on unless its `val` turns it off."""
    return find_element(parent, path) is not None and get_value(parent, path) not in ("0", "false", "off")


@dataclass(frozen=True)
class Part:
    archive: zipfile.ZipFile
    members: dict[str, zipfile.ZipInfo]  # by lower-case name, since part names ignore case
    name: str
    extraction: Extraction

    @cached_property
    def root(self) -> Element:
        return self._parse_member(self.name)

    def get_related(self, relationship_id: str) -> "Part":
        return self._relationships[relationship_id][1]

    def list_related(self, *types: str) -> list["Part"]:
        """`types` are the last segments of relationship type URIs."""
        return [part for kind, part in self._relationships.values() if kind in types]

    @cached_property
    def _relationships(self) -> dict[str, tuple[str, "Part"]]:
        directory, file_name = posixpath.split(self.name)
        name = posixpath.join(directory, "_rels", f"{file_name}.rels")
        relationships = {}
        for element in self._parse_member(name) if name in self.members else ():
            target = posixpath.join("/", directory, unquote(element.get("Target", "")))
            part = Part(self.archive, self.members, posixpath.normpath(target)[1:].lower(), self.extraction)
            relationships[element.get("Id", "")] = (element.get("Type", "").rpartition("/")[2], part)
        return relationships

    def _parse_member(self, name: str) -> Element:
        if name not in self.members:
            raise ValueError(f"the part {name} is missing")
        member = self.members[name]
        self.extraction.reserve_markup_bytes(member.file_size)
        with self.archive.open(member) as stream:
            data = stream.read(member.file_size)  # bounds decompression if the declared size is false
        parser = etree.XMLParser(resolve_entities=False, remove_comments=True, remove_pis=True)
        return etree.fromstring(data, parser)


def open_package(data: bytes, default_name: str, extraction: Extraction) -> Part:
    """Return the main part, which is `default_name` unless a relationship names another."""
    if data.startswith(_OLE_SIGNATURE):
        cause = "is password-protected, or in the Office 97-2003 format"
        raise DocumentError(cause, "Save it without a password as DOCX, XLSX or PPTX.")
    archive = zipfile.ZipFile(io.BytesIO(data))
    members = {member.filename.lower(): member for member in archive.infolist()}
    # Reject an oversized package before any part is parsed.
    xml_size = sum(member.file_size for name, member in members.items() if name.endswith(".xml"))
    Extraction().reserve_markup_bytes(xml_size)
    main_parts = Part(archive, members, "", extraction).list_related("officeDocument")
    return main_parts[0] if main_parts else Part(archive, members, default_name, extraction)

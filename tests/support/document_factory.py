"""Minimal PDF and Office files for the document tests."""

import io
import zipfile

NAMESPACES = 'xmlns="urn:main" xmlns:w="urn:word" xmlns:r="urn:relationships"'


def draw_text(x, y, text, size=10):
    return f"BT /F {size} Tf {x} {y} Td ({text}) Tj ET\n"


DRAW_IMAGE = "q 300 0 0 300 0 0 cm BI /W 4 /H 4 /BPC 8 /CS /G /F /AHx ID " + "80" * 16 + "> EI Q\n"


def make_pdf(*contents, annotations=(), unicode_map=None):
    """Each of `contents` is a page. `annotations` go on the first. `unicode_map` remaps ASCII codes."""

    def make_stream(content):
        return f"<</Length {len(content)}>>\nstream\n{content}\nendstream"

    pairs = [
        f"<{ord(code):02x}> <{text.encode('utf-16-be').hex()}>" for code, text in (unicode_map or {}).items()
    ]
    references = " ".join(f"{5 + index} 0 R" for index in range(len(annotations)))
    first_page = 5 + len(annotations)
    page_references = " ".join(f"{first_page + 2 * index} 0 R" for index in range(len(contents)))
    objects = [
        f"<</Type/Catalog/Pages 2 0 R/AcroForm<</Fields[{references}]>>>>",
        f"<</Type/Pages/Kids[{page_references}]/Count {len(contents)}>>",
        f"<</Type/Font/Subtype/Type1/BaseFont/Courier{'/ToUnicode 4 0 R' if pairs else ''}>>",
        make_stream(f"begincmap {len(pairs)} beginbfchar {' '.join(pairs)} endbfchar endcmap"),
        *(f"<</Type/Annot/F 4{entries}>>" for entries in annotations),
    ]
    for index, content in enumerate(contents):
        objects.append(
            f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 600 800]/Contents {len(objects) + 2} 0 R"
            f"/Resources<</Font<</F 3 0 R>>>>/Annots[{'' if index else references}]>>"
        )
        objects.append(make_stream(content))
    body, table = "%PDF-1.7\n", f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n"
    for number, source in enumerate(objects, 1):
        table += f"{len(body):010} 00000 n \n"
        body += f"{number} 0 obj\n{source}\nendobj\n"
    trailer = f"trailer\n<</Size {len(objects) + 1}/Root 1 0 R>>\nstartxref\n{len(body)}\n%%EOF\n"
    return (body + table + trailer).encode()


def make_package(main_name, main_xml, **related_parts):
    """Each keyword is a relationship id, and its value is `(relationship type, XML)`.

    All parts share these relationships, so that any part can refer to any other.
    """
    directory, _, file_name = main_name.rpartition("/")
    relationships = "".join(
        f'<Relationship Id="{name}" Type="urn:types/{kind}" Target="{name}.xml"/>'
        for name, (kind, _) in related_parts.items()
    )
    parts = {file_name: main_xml} | {f"{name}.xml": xml for name, (_, xml) in related_parts.items()}
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, xml in parts.items():
            archive.writestr(f"{directory}/{name}", f"<root {NAMESPACES}>{xml}</root>")
            archive.writestr(f"{directory}/_rels/{name}.rels", f"<root>{relationships}</root>")
    return data.getvalue()


def make_paragraph(text, properties=""):
    return f"<p><pPr>{properties}</pPr><r><t>{text}</t></r></p>"


def make_docx(body, **related_parts):
    return make_package("word/document.xml", f"<body>{body}</body>", **related_parts)

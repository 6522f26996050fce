"""Read PPTX: slides in presentation order, with the text of their layouts, their notes and comments."""

from collections.abc import Iterator

from crew.documents.extraction import Extraction
from crew.documents.office_markup import MarkupRenderer
from crew.documents.office_package import Part, find_element, find_elements, get_attribute, open_package


def extract_text(data: bytes, extraction: Extraction) -> str:
    presentation = open_package(data, "ppt/presentation.xml", extraction)
    sections, templates = [], dict[str, Part]()
    for number, reference in enumerate(find_elements(presentation.root, "sldIdLst/sldId"), 1):
        slide = presentation.get_related(get_attribute(reference, "id"))
        state = ", hidden" if slide.root.get("show") in ("0", "false") else ""
        with extraction.enter_location(f"slide {number}"):
            sections += [extraction.make_marker(f"slide {number}{state}"), *_read_slide(slide, templates), ""]
    return "\n".join(sections)


def _read_slide(slide: Part, templates: dict[str, Part]) -> Iterator[str]:
    """`templates` caches the layouts and masters by name, so that each is parsed once."""
    yield from _render_shapes(slide, has_placeholders=True)
    part = slide
    for kind in ("slideLayout", "slideMaster"):
        if part.root.get("showMasterSp") in ("0", "false") or not (related := part.list_related(kind)):
            break
        part = templates.setdefault(related[0].name, related[0])
        yield from _render_shapes(part, has_placeholders=False)
    for notes in slide.list_related("notesSlide"):
        for shape in find_elements(notes.root, "cSld/spTree/sp"):
            is_slide_number = get_attribute(find_element(shape, "nvSpPr/nvPr/ph"), "type") == "sldNum"
            if not is_slide_number and (text := MarkupRenderer(notes).render_all(shape).strip()):
                yield f"{slide.extraction.make_marker('notes')} {text}"
    for comments in slide.list_related("comments"):
        for comment in comments.root:
            text = comment.findtext("{*}text") or MarkupRenderer(comments).render_all(comment)
            yield f"{slide.extraction.make_marker('comment')} {text.strip()}"


def _render_shapes(part: Part, *, has_placeholders: bool) -> Iterator[str]:
    """The placeholders of a layout or master hold prompts, which no slide displays."""
    renderer = MarkupRenderer(part)
    for shape in (*find_elements(part.root, "cSld/bg"), *find_elements(part.root, "cSld/spTree/*")):
        is_displayed = has_placeholders or find_element(shape, "*/nvPr/ph") is None
        if is_displayed and (text := renderer.render_element(shape).strip()):
            yield text

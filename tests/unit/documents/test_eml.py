from email.message import EmailMessage

import pytest

from crew.documents.context import convert_file
from tests.support.document_factory import DRAW_IMAGE, draw_text, make_pdf


def make_message(subject, body, **options):
    message = EmailMessage()
    message["From"], message["Subject"] = "shop@example.test", subject
    message.set_content(body, **options)
    return message


def test_headers_body_and_nested_attachments_are_decoded():
    inner = make_message("Forwarded", "See the invoice.")
    pdf = make_pdf(draw_text(50, 700, "Total 31"), DRAW_IMAGE)
    inner.add_attachment(pdf, "application", "octet-stream", filename="invoice")
    outer = make_message("Gebühr", "Die Gebühr beträgt 48 €.", charset="iso-8859-15", cte="base64")
    outer.add_attachment(inner, filename="inner.eml")
    outer.add_attachment(b"no archive", "application", "octet-stream", filename="broken.docx")
    file = convert_file("a.eml", bytes(outer))
    for expected in ("Subject: Gebühr", "beträgt 48 €", "Total 31", "[not read: attachment broken.docx"):
        assert expected in file.text
    assert file.warnings[0] == "scanned page with no text (attachment inner.eml attachment invoice page 2)"
    assert file.warnings[1].startswith("attachment broken.docx, which cannot be read")


@pytest.mark.parametrize(("plain", "expected"), [("Total: 5", "Total 5"), ("Total 5, fee 2", "fee 2")])
def test_alternative_body_is_shown_only_if_it_adds_words(plain, expected):
    message = make_message("Order", plain)
    message.add_alternative("<div>Total 5</div>", subtype="html")
    text = convert_file("a.eml", bytes(message)).text
    assert text.strip().endswith(expected)


def test_attachment_depth_is_limited():
    message = make_message("Innermost", "secret")
    for _ in range(12):
        inner, message = message, make_message("Fwd", "text")
        message.add_attachment(inner)
    file = convert_file("a.eml", bytes(message))
    assert "secret" not in file.text and "more than 10 levels" in file.warnings[0]


def test_message_saved_as_utf16_is_parsed():
    data = str(make_message("Order", "Total 5", cte="base64")).encode("utf-16")
    assert convert_file("a.eml", data).text.endswith("\nTotal 5\n")

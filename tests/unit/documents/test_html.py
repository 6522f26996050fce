import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from crew.documents.context import convert_file
from crew.workspace.files import FileError


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("<div><span>Order</span>\n <b>Z</b>7</div><dl><dt>Paid<dd>58</dl>", "Order Z7\nPaid\n58"),
        ("<span class=a>12</span><span class=b>34</span>", "12 34"),
        ("<p>a</p></body></html><p>after</p><p hidden>b</p><p style='display: none'>c", "a\nafter"),
        ("<form><input value=Ada><input type=checkbox checked>Yes<input type=hidden value=x>", "Ada [x] Yes"),
        ("<select><option>A<option selected>B</select><textarea>1  2\n3</textarea>", "B\n1  2\n3"),
        ("<ol start=4 type=i><li>a<li value=9>b</ol><ul><li>c</ul>", "iv. a\nix. b\n- c"),
        ("<s>20</s> 12<sup>99</sup>", "[deleted: 20] 12^99"),
        (
            "<table><tr><td rowspan=2>A<td colspan=2>B<tr><td><td>6<br>7</table>",
            "| A | B | ← |\n| ↑ | | 6<br>7 |",
        ),
        ("<table><tr><td><td><table><tr><td>a<td>b</table></table>", "[column 2]\n| a | b |"),
        ("<div class=row><div>Rent</div><div></div><div>640</div></div>", "| Rent | | 640 |"),
    ],
)
def test_displayed_text_is_read(source, expected):
    file = convert_file("a.html", source.encode())
    assert (file.text, file.warnings) == (f"{expected}\n", ())


def test_unread_content_is_reported():
    source = (
        b"<style>b:after{content:'EUR'}</style><script>f()</script>Total<img alt=Stamp><img width=1><iframe>"
    )
    file = convert_file("a.html", source)
    assert "[not read: image, Stamp]" in file.text
    assert [warning.split()[0] for warning in file.warnings] == ["image", "embedded", "output", "text"]


def test_declared_charset_takes_precedence_over_the_encoding_option():
    data = "<meta charset=Shift_JIS><p>鉛筆".encode("cp932")
    assert convert_file("a.html", data, "cp1252").text == "鉛筆\n"


def test_excessive_nesting_is_rejected_and_not_truncated():
    with pytest.raises(FileError, match="nested too deeply"):
        convert_file("a.html", b"<div>x" * 5000)


TAGS = [
    "div",
    "p",
    "b",
    "pre",
    "ol",
    "ul",
    "li",
    "dl",
    "dd",
    "table",
    "tbody",
    "tr",
    "td",
    "caption",
    "form",
    "label",
    "sup",
]


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(st.sampled_from([f"<{slash}{tag}>" for tag in TAGS for slash in ("", "/")]), max_size=25))
def test_malformed_markup_preserves_all_text(tags):
    text = convert_file("a.html", ("x" + "".join(f"{tag}({n})" for n, tag in enumerate(tags))).encode()).text
    assert all(text.count(f"({n})") == 1 for n in range(len(tags)))

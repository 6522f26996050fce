import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crew.plan.step import Step
from crew.step.collect import collect_records
from crew.step.models import Inputs, StepError
from crew.workspace.models import TextFile


def collect_files(kind, files):
    inputs = Inputs(tuple(TextFile(path, text, "") for path, text in files.items()))
    return collect_records(Step("1", 1, "Join", "", ("out",), (), collect=kind), inputs)["out"]


def test_record_becomes_row_with_source_and_exact_numbers():
    files = {
        "a.json": '{"n": -1.10, "source": "book"}',
        "b.json": '[{"tags": ["é"], "n": null}, true]',
        "c.json": "[]",
        "d.jsonl": '{"n": 1e999}\n\n{"n": 2}\n',
    }
    assert collect_files("csv", files).splitlines() == [
        "_source,n,source,tags,value",
        "a.json,-1.10,book,,",
        'b.json,,,"[""é""]",',
        "b.json,,,,true",
        "d.jsonl,1e999,,,",
        "d.jsonl,2,,,",
    ]


@given(st.text('=+-@ \t\r\n",a\uff1d', max_size=6))
def test_no_cell_header_or_source_is_a_formula(text):
    table = collect_files("csv", {text: json.dumps({text: text})})
    header, row = csv.reader(io.StringIO(table, newline=""))
    for cell in (header[1], *row):
        assert cell.removeprefix("'") == text
        assert not cell.lstrip().startswith(tuple("=+-@\uff1d"))


@given(
    st.recursive(
        st.none() | st.booleans() | st.integers() | st.floats(-1e300, 1e300) | st.text() | st.just("\u2028"),
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
        max_leaves=6,
    )
)
def test_jsonl_keeps_every_value_on_one_line(value):
    (line,) = collect_files("jsonl", {"a.json": json.dumps({"v": value})}).splitlines()
    assert json.loads(line) == {"source": "a.json", "v": value}


@pytest.mark.parametrize(
    "text", ["", "{", "[NaN]", '"\\ud800"', "[" * 200 + "]" * 200, "[" * 5000], ids=range(6)
)
def test_error_names_invalid_input(text):
    with pytest.raises(StepError, match=r"bad\.json is not valid JSON"):
        collect_files("csv", {"good.json": "{}", "bad.json": text})


def test_negative_number_in_a_string_is_not_escaped():
    table = collect_files("csv", {"a.json": '["-12.50", "-1+2"]'})
    assert table.splitlines()[1:] == ["a.json,-12.50", "a.json,'-1+2"]

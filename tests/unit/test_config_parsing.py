import json
from typing import Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from crew.config_parsing import list_problems, parse_json, parse_toml, read_text
from crew.errors import CrewError


@pytest.mark.parametrize("saved", ["é\nb\n", "\ufeffé\r\nb\r\n", "é\rb\r"])
def test_bom_and_line_endings_are_normalised(tmp_path, saved):
    (tmp_path / "my brief").write_bytes(saved.encode())
    assert read_text(tmp_path / "my brief", "brief", 100) == "é\nb\n"


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("a".encode("utf-16"), "UTF-16"),
        (b"a\ncaf\xe9", r"not UTF-8 text \(line 2\)"),
        (b"a" * 11, "10 bytes"),
    ],
)
def test_unreadable_file_is_named(tmp_path, data, cause):
    (tmp_path / "f").write_bytes(data)
    with pytest.raises(CrewError, match=cause):
        read_text(tmp_path / "f", "plan", 10)


def test_directory_and_missing_file_have_distinct_errors(tmp_path):
    with pytest.raises(CrewError, match="is a directory"):
        read_text(tmp_path, "plan", 10)
    with pytest.raises(CrewError, match="does not exist"):
        read_text(tmp_path / "f", "plan", 10)


@pytest.mark.parametrize(
    ("parse", "text", "cause"),
    [
        (parse_json, '{\n"a": }', "line 2"),
        (parse_json, '{"a": {"b": 1, "b": 2}}', "'b' is given twice"),
        (parse_json, "[NaN]", "NaN"),
        (parse_json, "[" * 101 + "]" * 101, "100 levels"),
        (parse_json, "[" * 1_000_000, "100 levels"),
        (parse_toml, "a = 1\na = 2\n", "line 2"),
        (parse_toml, "a = " + "[" * 100_000, "100 levels"),
        (parse_toml, "a." * 100_000 + "a = 1", "100 levels"),
    ],
    ids=range(8),
)
def test_invalid_document_is_rejected_by_name(parse, text, cause):
    with pytest.raises(CrewError, match=f"my-file .*{cause}"):
        parse(text, "my-file")


def test_nesting_at_limit_is_accepted():
    text = "[" * 100 + "]" * 100
    assert json.dumps(parse_json(text, "f")) == text


@given(st.text('[]{}"\\,:=.\na1 '))
def test_any_text_parses_or_raises_crew_error(text):
    for parse in (parse_json, parse_toml):
        try:
            parse(text, "my-file")
        except CrewError as error:
            assert error.cause.startswith("my-file ")


class Command(BaseModel):
    model_config = ConfigDict(extra="forbid")
    run: str
    source: str = Field("", alias="from")


class Job(BaseModel):
    checks: list[str | Command] = []
    slots: int | Literal["auto"] = 1
    named: dict[str, Command] = {}


@pytest.mark.parametrize(
    ("document", "expected"),
    [
        (
            {"checks": [{"run": "x", "form": "s3cret"}]},
            "checks[0].form: unknown key 'form'; did you mean 'from'?",
        ),
        ({"checks": ["x", {}]}, "checks[1].run: is required"),
        ({"checks": [3]}, "checks[0]: must be text, in quotes, or an object with keys"),
        ({"slots": "s3cret"}, "slots: must be a whole number, or 'auto'"),
        ({"named": {"a": {"run": "x", "z": 1}}}, "named.a.z: unknown key 'z'; the keys here are run, from"),
        ([], "must be an object with keys"),
    ],
)
def test_validation_error_becomes_one_problem(document, expected):
    with pytest.raises(ValidationError) as raised:
        Job.model_validate(document)
    assert [str(problem) for problem in list_problems(raised.value, Job)] == [expected]

import json
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crew.plan.output_schema import find_schema_error
from crew.plan.schema import Plan
from crew.plan.step import Step
from crew.step.collect import collect_records
from crew.step.models import Inputs, StepError
from crew.step.reply.document import read_document
from crew.workspace.models import TextFile

OBJECT = {"type": "object", "properties": {"total": {"type": "number"}}}


def nest_schema(schema):
    return {"type": "array", "items": {"anyOf": [{"properties": {"a": schema}}]}}


def is_accepted(text, schema):
    try:
        return read_document(text, "out.json", schema) == text + "\n"
    except StepError:
        return False


@pytest.mark.parametrize(
    ("schema", "expected"),
    [
        ({}, "no validation keyword"),
        ({"title": "string", "description": "string"}, '"properties": {"title": {"type": "string"}'),
        ({"due": "date", "total": "float"}, '"format": "date"}, "total": {"type": "number"}}'),
        ({"type": "string", "total": "number"}, 'outside "properties"'),
        ({"name": "invoice", "strict": True, "schema": OBJECT}, 'only the value of "schema"'),
        ({"type": "json_schema", "json_schema": {"schema": OBJECT}}, '"json_schema"."schema"'),
        ({"type": "object", "total": {"type": "number"}}, 'outside "properties"'),
        (OBJECT | {"requierd": ["total"]}, "write 'required'"),
        (OBJECT | {"additional_properties": False}, "write 'additionalProperties'"),
        (OBJECT | {"$defs": {"A": {"Type": "string"}}}, "at $.$defs.A, 'Type'"),
        (nest_schema({"type": "number", "min": 0}), "at $.items.anyOf[0].properties.a, 'min'"),
        (nest_schema({"enums": ["a"]}), "write 'enum'"),
        (nest_schema({"ref": "#"}), "write '$ref'"),
        (nest_schema({"street": "string"}), 'outside "properties"'),
        (nest_schema({"type": "string", "format": "datetime"}), "write 'date-time'"),
        (OBJECT | {"dependencies": {"a": ["b"]}}, "ignored in this draft"),
    ],
)
def test_schema_that_would_be_ignored_is_an_error(schema, expected):
    assert expected in find_schema_error(json.dumps(schema))


@pytest.mark.parametrize(
    "schema",
    [
        Plan.model_json_schema(),
        {
            "type": "object",
            "properties": {"requierd": {}, "schema": OBJECT, "types": {"default": {"typ": 1}}},
        },
        nest_schema({"type": "number", "x-minimun": 1, "note": "net", "unit": "kg", "example": 1}),
        nest_schema({"const": {"typ": "string"}, "format": "int32", "nullable": True}),
        {"$schema": "http://json-schema.org/draft-07/schema#", "dependencies": {"a": ["b"]}},
        {"$ref": "#/Invoice", "Invoice": OBJECT},
    ],
)
def test_valid_schema_has_no_error(schema):
    assert find_schema_error(json.dumps(schema)) is None


@pytest.mark.parametrize(
    ("name", "valid", "invalid"),
    [
        ("date", "2032-02-29", ["2031-02-29", "20310304", "early March"]),
        ("date-time", "2031-03-04T09:30:00+01:00", ["2031-03-04", "2031-13-04T09:30:00Z"]),
        ("time", "09:30:00Z", ["25:00:00Z", "noon", "09:30:00Z\n"]),
        ("duration", "P1DT12H", ["P", "PT", "3 days"]),
        ("email", "a.b+c@example.org", ["@", "a at b", "Ann <a@example.org>", "a@b..c"]),
        ("hostname", "a-b.example.org", ["-a.org", "a b"]),
        ("uri", "https://example.org/a?b=c", ["example.org", "https://example.org/a b"]),
        ("iri", "https://example.org/é", ["é"]),
        ("uuid", "123e4567-e89b-12d3-a456-426614174000", ["123e4567e89b12d3a456426614174000"]),
        ("ipv4", "192.0.2.1", ["192.0.2.256"]),
    ],
)
def test_format_is_validated(name, valid, invalid):
    for draft in ({}, {"$schema": "http://json-schema.org/draft-04/schema#"}):
        schema = draft | {"format": name}
        assert is_accepted(json.dumps(valid), schema) and is_accepted("null", schema)
        assert not [value for value in invalid if is_accepted(json.dumps(value), schema)]


@given(st.integers(-(10**40), 10**40))
def test_multiple_of_is_exact(thousandths):
    text = str(Decimal(f"{thousandths}e-3"))
    assert is_accepted(text, {"multipleOf": 0.01}) == (thousandths % 10 == 0)


def test_limits_are_compared_without_rounding():
    assert is_accepted("0.1", {"maximum": 0.1, "enum": [0.1]}) and is_accepted("3.0", {"type": "integer"})
    assert not is_accepted("3.0000000000000000001", {"type": "integer"})
    with pytest.raises(StepError, match=r"0\.10000000000000000001 is greater than the maximum of 0\.1"):
        read_document("0.10000000000000000001", "out.json", {"maximum": 0.1})


@pytest.mark.parametrize("text", ['[{"a": 1, "a": 2}]', "[NaN]", "[-Infinity]", "[1e999999999]", "[" * 9999])
def test_ambiguous_json_is_rejected(text):
    with pytest.raises(StepError, match="not valid JSON"):
        read_document(text, "out.json", {"type": "array"})


def test_numbers_reach_the_table_as_written_and_duplicate_keys_do_not():
    step = Step("1", 1, "Table", "", ("all.csv",), (), collect="csv")
    text = read_document('{"total": 12345678901234567890.10, "id": 98765432109876543211}', "a.json", OBJECT)
    table = collect_records(step, Inputs((TextFile("a.json", text, ""),)))["all.csv"]
    assert table.endswith("a.json,12345678901234567890.10,98765432109876543211\n")
    with pytest.raises(StepError, match="given twice"):
        collect_records(step, Inputs((TextFile("a.json", '{"a": 1, "a": 2}', ""),)))

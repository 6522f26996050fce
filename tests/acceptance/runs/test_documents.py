"""Documents in whole runs: the text in the prompt, and unread content in the report."""

import json

import pytest

from tests.support.cli_harness import make_step
from tests.support.document_factory import DRAW_IMAGE, draw_text, make_pdf
from tests.support.scripted_server import make_reply_sequence

WARNING = "a.pdf: scanned page with no text (page 2)"
MARKER = "[not read: scanned page with no text]"


@pytest.fixture(autouse=True)
def write_partly_scanned_pdf(cli):
    page = "".join(draw_text(50, 780 - 12 * n, f"Line {n} of the order form") for n in range(60))
    (cli.workspace / "a.pdf").write_bytes(make_pdf(page, DRAW_IMAGE))


@pytest.mark.parametrize(
    "fields",
    [
        {"reduce": True, "context_files": ["a.pdf"]},
        {"for_each": "a.pdf", "split": True, "context_files": ["{{item}}"]},
    ],
    ids=["reduce", "split"],
)
def test_report_names_unread_page_of_long_document(cli, fields):
    cli.config["run"]["context_char_budget"] = 1000
    cli.intern.reply = make_reply_sequence("```\nok\n```")
    cli.write_plan(make_step(1, "out.txt", acceptance_checks=["test -s a.pdf"], **fields))
    cli.run_crew("run", "--no-audit")
    assert len(cli.intern.calls) > 1 and any(MARKER in call.prompt for call in cli.intern.calls)
    assert WARNING in cli.read_file(".crew/run_report.md")


def test_fs_tool_reads_document_and_reports_unread_page(cli):
    calls = [
        ("load", {"namespace": "fs"}),
        ("fs.read", {"path": "a.pdf"}),
        ("finish", {"answer": "An order."}),
    ]
    cli.intern.reply = make_reply_sequence(
        *(json.dumps({"name": name, "arguments": values}) for name, values in calls)
    )
    cli.write_plan({"id": 1, "title": "Identify", "instructions": "What is a.pdf?", "tools": ["fs"]})
    cli.run_crew("run", "--no-audit")
    assert "Line 59" in cli.intern.calls[-1].prompt and MARKER in cli.intern.calls[-1].prompt
    assert WARNING in cli.read_file(".crew/run_report.md")


def test_encoding_option_resolves_the_error_that_names_it(cli):
    (cli.workspace / "a.csv").write_bytes("鉛筆,12\n".encode("shift_jis"))
    cli.intern.reply = make_reply_sequence("```\nok\n```")
    command = ("map", "Copy.", "--each", "*.csv", "--containing", "鉛筆", "--to", "out/{{stem}}.txt")
    command += ("--check", "test -s a.csv", "--no-audit")
    assert "--encoding" in cli.run_crew(*command, exit_code=1)
    cli.run_crew(*command, "--encoding", "shift_jis")
    assert ["鉛筆,12" in call.prompt for call in cli.intern.calls] == [True]

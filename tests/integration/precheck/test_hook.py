"""The installed `crew-precheck`, run as Claude Code runs it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from crew.home import get_user_config
from tests.support.loopback_site import make_endless_page, make_page, run_site

HOOK = Path(sys.executable).with_name("crew-precheck")


def make_event(prompt):
    return json.dumps({"hook_event_name": "UserPromptSubmit", "prompt": prompt}, ensure_ascii=False).encode()


BULK_EVENT = make_event("Write unit tests for all 80 modules under src/billing.")


def run_hook(stdin, *arguments, **variables):
    result = subprocess.run([HOOK, *arguments], input=stdin, capture_output=True, env=os.environ | variables)
    assert (result.returncode, result.stderr) == (0, b"")
    return result.stdout.decode()


def make_reply(word):
    return make_page(json.dumps({"message": {"content": word}, "done": True}) + "\n", "application/x-ndjson")


@pytest.mark.parametrize(
    "stdin", [BULK_EVENT, b"\xef\xbb\xbf" + BULK_EVENT, make_event("全モジュールにテストを書いて")]
)
def test_advice_is_one_line_in_any_locale(stdin):
    (line,) = run_hook(stdin, LC_ALL="C", PYTHONIOENCODING="ascii").splitlines()
    assert "crew_plan" in line


@pytest.mark.parametrize(
    "stdin",
    [
        b"",
        b"{",
        b"\xff\xfe\0",
        b"[]",
        b"null",
        b"{}",
        make_event(7),
        make_event(None),
        b"[" * 100_000,
        make_event("a " * 10**6),
    ],
    ids=range(10),
)
def test_invalid_input_prints_nothing(stdin):
    assert run_hook(stdin) == ""


@pytest.mark.parametrize("arguments", [["--nope"], ["--help"], ["--selftest", "x"], [""]])
def test_invalid_arguments_print_nothing(arguments):
    assert run_hook(BULK_EVENT, *arguments) == ""


def test_closed_streams_exit_zero():
    reader, writer = os.pipe()
    os.close(reader)
    broken = subprocess.run(HOOK, input=BULK_EVENT, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    closed = subprocess.run(["sh", "-c", '"$0" <&- >&-', HOOK], stderr=subprocess.PIPE)
    assert [(result.returncode, result.stderr) for result in (broken, closed)] == [(0, b"")] * 2


@pytest.mark.parametrize(
    "config", ["[precheck", "precheck = 1", "[precheck]\nscan_chars = 'x'", "[precheck]\nno = 1"]
)
def test_invalid_config_prints_nothing_and_fails_selftest(config):
    get_user_config().write_text(config)
    assert run_hook(BULK_EVENT) == ""
    assert "fixed" in run_hook(b"", "--selftest")


def test_settings_disable_hook_and_override_hint():
    assert run_hook(BULK_EVENT, CREW_PRECHECK_ENABLED="false") == ""
    assert run_hook(BULK_EVENT, CREW_PRECHECK_ADVISORY_HINT="委譲を\n検討") == "委譲を 検討\n"


def test_selftest_prints_both_results():
    assert {line.split()[0] for line in run_hook(b"", "--selftest").splitlines()} == {"advise", "silent"}


def test_hook_imports_no_heavy_module():
    get_user_config().write_text("[precheck]\nenabled = true\n")
    result = subprocess.run([sys.executable, "-X", "importtime", HOOK], input=BULK_EVENT, capture_output=True)
    imported = {line.split()[-1].split(".")[0] for line in result.stderr.decode().splitlines()}
    assert result.stdout
    assert "crew" in imported
    assert not imported & {"celery", "pydantic", "typer", "httpx", "jinja2", "redis", "rich"}


@pytest.mark.parametrize(
    ("response", "tier", "advised", "call_count"),
    [
        (make_reply("No."), "local", False, 1),
        (make_reply("yes"), "local", True, 1),
        (make_reply("Nothing to add"), "local", True, 1),
        (make_page("", status=500), "local", True, 1),
        (make_endless_page(b"HTTP/1.0 200 OK\r\n\r\n", b"\n", interval_seconds=0.02), "local", True, 1),
        (make_reply("no"), "paid", True, 0),
    ],
)
def test_only_no_from_local_intern_is_veto(response, tier, advised, call_count):
    with run_site() as intern:
        intern.pages["/api/chat"] = response
        get_user_config().write_text(
            f'[intern]\nendpoint = "{intern.url}/api/chat"\ntier = "{tier}"\n'
            "[precheck]\nllm_escalation = true\nllm_timeout = 2\n"
        )
        assert run_hook(make_event("Fix the crash in main.py when the list is empty.")) == ""
        assert bool(run_hook(BULK_EVENT)) == advised
        assert [b"src/billing" in visit.body for visit in intern.requests] == [True] * call_count

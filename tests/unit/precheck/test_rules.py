import pytest
from hypothesis import given
from hypothesis import strategies as st

from crew.home import get_user_config
from crew.precheck.options import Options, read_options
from crew.precheck.rules import Intake, classify_prompt
from crew.precheck.selftest import SAMPLES
from crew.settings.load import load_settings
from crew.settings.schema import Precheck

BULK_PROMPT = "Write unit tests for all 80 modules under src/billing."


@pytest.mark.parametrize(
    ("prompt", "intake"),
    [
        *SAMPLES,
        ("/srv/app is untested, so write tests for all the modules", Intake.BULK),
        ("Refactor all the modules, but don't change the public API", Intake.BULK),
        ("Don\N{RIGHT SINGLE QUOTATION MARK}t refactor all the modules in this package today", Intake.OTHER),
        (f"Fix the typo in the following help text, thanks:\n```\n{BULK_PROMPT}\n```", Intake.OTHER),
        ("Fix it. " * 300 + BULK_PROMPT, Intake.OTHER),
        ("Translate all the pages whose title has ガイド in it", Intake.BULK),
        ("８０ファイルを英語に翻訳して", Intake.BULK),
    ],
)
def test_prompt_classification(prompt, intake):
    assert classify_prompt(prompt, Options()) is intake


@given(st.text())
def test_slash_command_gets_no_advice(arguments):
    assert classify_prompt(f" /review {arguments} {BULK_PROMPT}", Options()) is Intake.COMMAND


def test_option_defaults_match_settings_schema():
    assert Options()._asdict() == Precheck().model_dump()
    assert Options.__annotations__ == {
        name: field.annotation for name, field in Precheck.model_fields.items()
    }


def test_read_options_matches_load_settings(monkeypatch):
    config = '\ufeff[precheck]\r\nscan_chars = 99\r\nllm_timeout = 2\r\nadvisory_hint = "é"\r\n_why = "x"\r\n'
    get_user_config().write_bytes(config.encode())
    monkeypatch.setenv("CREW_PRECHECK_SCAN_CHARS", "7")
    monkeypatch.setenv("CREW_PRECHECK_ENABLED", "Off")
    assert read_options() == Options(enabled=False, scan_chars=7, llm_timeout=2, advisory_hint="é")
    assert read_options()._asdict() == load_settings(None, None).precheck.model_dump()

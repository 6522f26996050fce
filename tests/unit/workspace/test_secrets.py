import json
import shutil
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crew.plan.step import Step
from crew.step.gather import gather_inputs
from crew.step.masking import unmask_files
from crew.step.models import StepError
from crew.workspace.secrets.discovery import get_masker
from crew.workspace.secrets.masker import MASK_PATTERN, Masker
from crew.workspace.secrets.parsing import Secret, parse_secrets
from crew.workspace.transaction import ConflictError
from tests.support.git_repository import run_git, write_files

VALUE = "q7Zr9-dummy-4Lm2xW8"
KEY_LINE = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASC/dummy+0"
PEM = f"-----BEGIN PRIVATE KEY-----\n{KEY_LINE}\n-----END PRIVATE KEY-----\n"
NON_SECRET_ENV = """DEBUG=true
PORT=8080
HOST=localhost
APP_ENV=development
API_URL=http://localhost:8080/api
TZ=Europe/Berlin
DATA_DIR=./data/cache
DJANGO_SETTINGS_MODULE=config.settings.local
POSTGRES_PASSWORD=postgres
TOKEN_TTL=3600
STRIPE_WEBHOOK_SECRET=
OTHER_KEY=${SOME_KEY}
"""


@pytest.mark.parametrize(
    ("path", "text", "value"),
    [
        (".env", f"export ANYTHING={VALUE} # comment\r\n", VALUE),
        (".env", "DB_PASSWORD=hunter2\n", "hunter2"),
        (".env", 'PASSWORD="correct horse #1"\n', "correct horse #1"),
        (".env.local", f"A=1\n# OLD_TOKEN='{VALUE}'\n", VALUE),
        ("api/prod.env", "DATABASE_URL=postgres://app:s3c%40ret@db/app\n", "s3c@ret"),
        (".env", "DSN=Server=db;Password=s3cret;\n", "s3cret"),
        (".env", f'SIGNING="{PEM}"\n', KEY_LINE),
        (".env", f"SIGNING={json.dumps(PEM)}\n", KEY_LINE),
        (".npmrc", f"//registry.example/:_authToken={VALUE}\n", VALUE),
        (".netrc", "machine example login me password hunter2\n", "hunter2"),
        (".pgpass", "db:5432:app:me:hunter2\n", "hunter2"),
        (".git-credentials", "https://me:hunter2@example.invalid\n", "hunter2"),
        ("certs/server.key", PEM, KEY_LINE),
        ("service-account.json", json.dumps({"private_key": PEM}), KEY_LINE),
        ("config/secrets.yml", "production:\n  db:\n    password: hunter2\n", "hunter2"),
        ("terraform.tfvars", f'token = "{VALUE}"\n', VALUE),
        ("api.token", "hunter2!\n", "hunter2!"),
    ],
)
def test_value_of_each_credential_format_is_masked(tmp_path, path, text, value):
    write_files(tmp_path, {path: text})
    assert MASK_PATTERN.fullmatch(get_masker(tmp_path).mask_text(value))


def test_ordinary_values_are_not_secrets():
    assert parse_secrets(".env", NON_SECRET_ENV) == []


def test_short_value_is_masked_only_as_a_word():
    masker = Masker([Secret(".env", "PASSWORD", "port")])
    assert masker.mask_text("import portal") == "import portal"
    assert "port" not in masker.mask_text("b'user\\nport'")


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
def test_enclosing_repository_is_searched_and_tracked_values_are_public(tmp_path):
    write_files(tmp_path, {"app/.env.test": "TOKEN=tracked-1\n", ".env.example": "TOKEN=example-1\n"})
    run_git(tmp_path, "init")
    run_git(tmp_path, "add", ".")
    write_files(tmp_path, {".env": "A_TOKEN=example-1\nB_TOKEN=root-1\n", "api/.env": "TOKEN=sibling-1\n"})
    masked = get_masker(tmp_path / "app").mask_text("tracked-1 example-1 root-1 sibling-1")
    assert MASK_PATTERN.sub("*", masked) == "tracked-1 example-1 * *"


def test_mask_cannot_be_predicted_from_the_path_and_key(tmp_path):
    write_files(tmp_path, dict.fromkeys(("a/.env", "b/.env"), f"TOKEN={VALUE}\n"))
    assert get_masker(tmp_path / "a").mask_text(VALUE) != get_masker(tmp_path / "b").mask_text(VALUE)


def test_new_execution_finds_a_new_file(tmp_path):
    get_masker(tmp_path, "first")
    write_files(tmp_path, {"api/.env": f"TOKEN={VALUE}\n"})
    assert VALUE not in get_masker(tmp_path, "second").mask_text(VALUE)


@pytest.mark.parametrize("spell", [repr, json.dumps, quote, lambda value: repr(value.encode())])
def test_escaped_value_is_masked(spell):
    value = "pä'ss\\w@rd\"canary"
    assert "canary" not in Masker([Secret(".env", "PASSWORD", value)]).mask_text(spell(value))


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        (f"assert '{VALUE[:6]}...{VALUE[-5:]}' == ''", "assert '*...*' == ''"),
        (f"{VALUE[:7]}\n[... 9 bytes left out ...]\n{VALUE[-4:]} x", "*\n[... 9 bytes left out ...]\n* x"),
        (f"key starts with {VALUE[:12]}, ok", "key starts with *, ok"),
        ("collecting ... a dummy test", "collecting ... a dummy test"),
    ],
)
def test_truncated_value_is_masked_in_output(output, expected):
    assert MASK_PATTERN.sub("*", Masker([Secret(".env", "KEY", VALUE)]).mask_output(output)) == expected


@given(st.lists(st.text("abc0'\"\\% _", min_size=4, max_size=12), min_size=1, max_size=4), st.data())
def test_masking_is_reversible_and_idempotent(values, data):
    masker = Masker(Secret(".env", "KEY", value) for value in values)
    text = "".join(data.draw(st.lists(st.sampled_from([*values, *map(repr, values), "\n", "A_", "0"]))))
    masked = masker.mask_text(text)
    assert (masker.unmask_text(masked), masker.mask_text(masked)) == (text, masked)


@given(st.sampled_from([".env", ".netrc", ".pgpass"]), st.text("aB1=:#\"'\\\n {}[]/@-", max_size=60))
def test_any_text_parses_into_single_line_values(source, text):
    assert all(secret.value and "\n" not in secret.value for secret in parse_secrets(source, text))


@pytest.fixture
def inputs(tmp_path):
    files = {".env": f"TOKEN={VALUE}\nPASSWORD=hunter2\n", "a.py": f"KEY = '{VALUE}'  # CREW_MASKED_X\n"}
    write_files(tmp_path, files)
    step = Step("1", 1, "", "", targets=("a.py",), checks=(), context_files=(".env",))
    return gather_inputs(step, tmp_path, char_budget=1000, skills=())


def test_target_gets_its_value_back(tmp_path, inputs):
    masked = inputs.originals["a.py"].text
    assert VALUE not in masked
    expected = (tmp_path / "a.py").read_text()
    assert unmask_files({"a.py": masked, "b.py": masked}, inputs, tmp_path) == dict.fromkeys(
        ("a.py", "b.py"), expected
    )


def test_miscopied_mask_and_mask_from_a_credential_file_are_rejected(tmp_path, inputs):
    token, password = MASK_PATTERN.findall(inputs.context[0].text)
    for mask in (token[:-1], token.lower(), password):
        with pytest.raises(StepError, match="mask in place of a secret"):
            unmask_files({"a.py": f"KEY = '{mask}'\n"}, inputs, tmp_path)


@pytest.mark.parametrize("env", ["TOKEN=rotated-value-1\n", ""])
def test_changed_credential_file_restarts_the_step(tmp_path, inputs, env):
    (tmp_path / ".env").write_text(env)
    with pytest.raises(ConflictError):
        unmask_files({"a.py": inputs.originals["a.py"].text}, inputs, tmp_path)

import pytest

from crew.settings.schema import Settings, Skills
from crew.skills.catalog import load_catalog
from crew.step.models import Skill

PLAIN_SKILL = "---\ndescription: Short\n---\nBody\n"


def write_skill(directory, name, text):
    file = directory / ".claude/skills" / name / "SKILL.md"
    file.parent.mkdir(parents=True)
    file.write_bytes(text.encode() if isinstance(text, str) else text)
    return file


@pytest.mark.parametrize(
    "head",
    [
        "---\nname: tone\ndescription: Use when: é #1\n---\n",
        "\ufeff---\r\ndescription: >-\r\n  Use when:\r\n\r\n  é #1\r\nname: tone\r\n---  \r\n\r\n",
        "\n---\ndescription:\n  Use when:\n  é #1\nargument-hint: [a] [b]\n---\n",
        '---\nmetadata:\n  description: no\ndescription: "Use when: \\u00e9 #1"  # expected_error\n---\n',
        "---\ndescription: |\n\tUse when: é #1\n---\n",
    ],
)
def test_front_matter_variants_are_parsed(tmp_path, head):
    write_skill(tmp_path, "tone", head + "Body\n---\nmore\n")
    assert load_catalog(tmp_path, Settings()).skills == {
        "tone": Skill("tone", "Use when: é #1", "Body\n---\nmore")
    }


def test_description_defaults_to_first_paragraph(tmp_path):
    write_skill(tmp_path, "tone", "# Keep it short\n\nBody")
    assert load_catalog(tmp_path, Settings()).skills["tone"].description == "Keep it short"


@pytest.mark.parametrize(
    ("text", "expected_error"),
    [
        ("---\ndescription: a\nBody", "Close it"),
        ("---\ndescription: a\n---\n", "no body"),
        (PLAIN_SKILL + "x" * 6000, "skills.max_skill_chars"),
        (PLAIN_SKILL.encode("utf-16"), "UTF-16"),
    ],
    ids=["open", "empty", "long", "utf-16"],
)
def test_invalid_skill_is_reported_and_others_load(tmp_path, text, expected_error):
    write_skill(tmp_path, "bad", text)
    write_skill(tmp_path, "good", PLAIN_SKILL)
    catalog = load_catalog(tmp_path, Settings())
    assert list(catalog.skills) == ["good"]
    assert expected_error in catalog.broken["bad"]


@pytest.mark.parametrize("link", [".claude", ".claude/skills/tone", ".claude/skills/tone/SKILL.md"])
def test_symlink_outside_workspace_is_not_followed(tmp_path, link):
    write_skill(tmp_path / "elsewhere", "tone", PLAIN_SKILL)
    (tmp_path / "ws" / link).parent.mkdir(parents=True)
    (tmp_path / "ws" / link).symlink_to(tmp_path / "elsewhere" / link)
    catalog = load_catalog(tmp_path / "ws", Settings())
    assert (catalog.skills, list(catalog.broken)) == ({}, ["tone"])


def test_symlink_inside_workspace_must_target_markdown(tmp_path):
    for name, target in (("good", "style.md"), ("bad", ".env")):
        (tmp_path / target).write_text(PLAIN_SKILL)
        file = write_skill(tmp_path, name, "")
        file.unlink()
        file.symlink_to(tmp_path / target)
    assert list(load_catalog(tmp_path, Settings()).skills) == ["good"]


def test_earlier_directory_wins_and_may_be_outside_workspace(tmp_path):
    write_skill(tmp_path / "ws", "tone", "Ours")
    write_skill(tmp_path / "mine", "tone", "Mine")
    write_skill(tmp_path / "mine", "other", "Other")
    dirs = ("{workspace}/.claude/skills", str(tmp_path / "mine/.claude/skills"), "missing")
    skills = load_catalog(tmp_path / "ws", Settings(skills=Skills(dirs=dirs))).skills
    assert [skill.body for skill in skills.values()] == ["Ours", "Other"]

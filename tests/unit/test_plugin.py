"""The Claude Code plugin's manifests match the package."""

import json
import re
import tomllib
from pathlib import Path

import yaml

import crew

ROOT = Path(__file__).parents[2]
PLUGIN = ROOT / "plugin"
SCRIPTS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"]


def read_json(file):
    return json.loads(file.read_text())


def test_marketplace_plugin_has_package_version():
    (entry,) = read_json(ROOT / ".claude-plugin/marketplace.json")["plugins"]
    manifest = read_json(ROOT / entry["source"] / ".claude-plugin/plugin.json")
    assert (manifest["name"], manifest["version"]) == (entry["name"], crew.__version__)


def test_hook_and_server_are_entry_points():
    (group,) = read_json(PLUGIN / "hooks/hooks.json")["hooks"]["UserPromptSubmit"]
    (hook,) = group["hooks"]
    assert SCRIPTS[hook["command"]] == "crew.precheck.hook:main"
    (server,) = read_json(PLUGIN / ".mcp.json")["mcpServers"].values()
    assert server["command"] in SCRIPTS
    assert server["args"] == ["mcp"]


def test_skill_has_required_front_matter():
    (skill,) = PLUGIN.glob("skills/*/SKILL.md")
    front_matter = yaml.safe_load(skill.read_text().split("---\n")[1])
    assert front_matter["name"] == skill.parent.name
    assert re.fullmatch(r"[a-z0-9-]{1,64}", front_matter["name"])
    assert 0 < len(front_matter["description"]) <= 1024

from crew.environment import Environment, remove_stale_environments, share_environment
from crew.home import get_crew_home

SHELL = Environment({"KEY": "value"}, ("KEY",))


def list_saved_shells():
    return sorted(file.stem for file in (get_crew_home() / "shells").iterdir())


def test_only_keys_without_a_live_run_or_command_are_removed():
    for run_id, node in (("live", "here"), ("crashed", "here"), ("other", "there"), ("killed-command", "")):
        with share_environment(run_id, SHELL, node):
            pass
    (get_crew_home() / "shells/.torn.tmp").write_text('{"variables": {"KEY": "val')
    with share_environment("command", SHELL):
        remove_stale_environments("here", lambda: ["live"])
    assert list_saved_shells() == ["command", "live", "other"]

import re

from tests.support.cli_harness import make_step
from tests.support.polling import wait_until
from tests.support.scripted_server import format_files, format_verdict

FACTS = {f"F{n:02}" for n in range(30)}


def find_facts(text):
    return set(re.findall(r"F\d\d", text))


def reply_with_facts(call):
    if call.is_audit:
        return format_verdict()
    target = "notes.txt" if "The later task" in call.prompt else "all.md"
    context = call.prompt.partition("all.md\n```")[0]  # the old target comes after it
    return format_files({target: f"ok {' '.join(sorted(find_facts(context)))} ".ljust(130, ".")})


def prepare_reduce(cli):
    cli.config["run"]["context_char_budget"] = 1000
    for fact in FACTS:
        cli.write_file(f"docs/{fact.lower()}.md", f"{fact} {'filler ' * 40}")
    cli.write_plan(make_step(1, "all.md", context_files=["docs/*.md"], reduce=True))
    cli.intern.reply = reply_with_facts


def test_every_input_reaches_root_and_rerun_reduces_only_changes(cli):
    prepare_reduce(cli)
    cli.write_file("docs/long.md", f"F40 {'filler ' * 300} F41")
    cli.run_crew("run")
    assert find_facts(cli.read_file("all.md")) == FACTS | {"F40", "F41"}
    assert cli.read_statuses() == {"1": "DONE"}
    assert any("notes from" in call.prompt and "The later task" in call.prompt for call in cli.intern.calls)
    call_count = len(cli.intern.calls)
    cli.run_crew("run")
    assert len(cli.intern.calls) == call_count
    cli.write_file("docs/f07.md", f"F77 {'filler ' * 40}")
    cli.run_crew("run")
    assert find_facts(cli.read_file("all.md")) == FACTS - {"F07"} | {"F40", "F41", "F77"}
    assert len(cli.intern.calls) - call_count == 3  # a leaf, its parent and the root


def test_oversized_notes_fail_step_and_retry_continues(cli):
    prepare_reduce(cli)
    long_reply = format_files({"notes.txt": " ".join(map(str, range(200)))})
    cli.intern.reply = lambda call: long_reply if "F03 filler" in call.prompt else reply_with_facts(call)
    assert "taking notes on its context failed: the notes have" in cli.run_crew("run", exit_code=1)
    assert not cli.has_path("all.md")
    cli.intern.reply = reply_with_facts
    cli.run_crew("retry")
    assert find_facts(cli.read_file("all.md")) == FACTS


def test_reduce_survives_reconciler_kill(isolated_cli):
    cli = isolated_cli
    prepare_reduce(cli)
    cli.intern.delay = 0.3
    with cli.start_crew("run") as run:
        wait_until(lambda: cli.manager.calls)
        cli.machine.get_processes()["reconciler.embedded"].kill()
        assert run.wait() == 0, run.stdout.read()
    assert find_facts(cli.read_file("all.md")) == FACTS
    prompts = [call.prompt for call in cli.intern.calls]
    assert len(prompts) == len(set(prompts))

import json

from benchmarks.result_jobs import generate_long_file_jobs
from tests.support.scripted_server import ErrorReply, format_verdict, make_reply_sequence

WINDOW_TOKENS = 4096


def test_single_line_edit_of_long_file_fits_small_window(cli):
    job = next(generate_long_file_jobs())
    ((path, before),) = job.files.items()
    assert before.count("\n") == 1500 and len(before) > WINDOW_TOKENS * 4
    cli.write_file(path, before)
    cli.write_plan({"id": 1} | job.step)
    cli.config["intern"]["num_ctx"] = WINDOW_TOKENS
    edits = json.dumps({"edits": [{"old": "rate = 1017", "new": "rate = 5017"}]})
    answers = make_reply_sequence('{"edits": [{"old": "rate = 0", "new": ""}]}', edits + "\t\n" * 2000)
    too_long = ErrorReply(400, "the request exceeds the available context size")
    cli.intern.reply = lambda call: too_long if len(call.prompt) > WINDOW_TOKENS * 3 else answers(call)
    cli.manager.reply = lambda call: format_verdict()
    cli.run_crew("run")
    assert cli.read_file(path) == before.replace("rate = 1017", "rate = 5017")
    failed_call, successful_call, _audit = (
        call for call in cli.read_events("model_called") if not call["fault"]
    )
    for call in (failed_call, successful_call):
        assert (
            "rate = 1017" in call["messages"][-1]["content"] and 0 < call["prompt_tokens"] < WINDOW_TOKENS / 4
        )
    assert 0 < successful_call["reply_tokens"] < len(before) / 4 / 20 - failed_call["reply_tokens"]

import json

from tests.support.cli_harness import make_step
from tests.support.http_harness import parse_sse_events, run_server
from tests.support.polling import wait_until


def test_run_is_submitted_watched_retried_and_cancelled(cli):
    cli.write_plan(make_step(1, "a.txt"), make_step(2, "b.txt"))
    cli.replies["b.txt"] = ["no\n"] * 3 + ["ok\n"]
    with run_server(cli) as served:
        http = served.http
        assert http.get("/runs/latest").status_code == 404
        assert http.post("/preflight").json()["steps"] == 2
        first = http.post("/runs", json={"keep_going": True}).json()
        events = parse_sse_events(http.get(first["events"]).text)
        assert [events[index]["event"] for index in (0, -2, -1)] == ["run_started", "run_ended", "end"]
        assert [item["data"] for item in events[:-1]] == cli.read_file(".crew/run_log.jsonl").split("\n")[:-1]
        assert (
            parse_sse_events(http.get(first["events"], headers={"Last-Event-ID": events[3]["id"]}).text)
            == events[4:]
        )
        status = http.get("/runs/latest").json()
        assert (status["live"], status["run"]["steps"]["2"]["status"]) == (False, "FAILED")

        retried = http.post("/runs/latest/retry", json={"hint": "Say ok."}).json()
        ending = json.loads(parse_sse_events(http.get(retried["events"]).text)[-2]["data"])["ending"]
        assert (ending["kind"], cli.read_file("b.txt")) == ("completed", "ok\n")
        assert "Say ok." in cli.intern.calls[-1].prompt
        assert "+ok" in "".join(http.get("/diff", params={"step": "2"}).json()["diffs"])

        cli.intern.delay = 100
        second = http.post("/runs", json={"plan": {"task": "More", "steps": [make_step(1, "c.txt")]}}).json()
        wait_until(lambda: cli.intern.in_flight)
        assert http.post("/runs").status_code == 409
        assert http.post(f"/runs/{first['run_id']}/cancel").status_code == 409
        assert parse_sse_events(http.get(first["events"]).text)[:4] == events[:4]
        assert http.post("/runs/latest/cancel").json() == {"cancelled": second["run_id"]}
        assert http.get("/runs").json() == [second["run_id"], first["run_id"]]
        assert not cli.has_path("c.txt")


def test_plan_outside_workspace_is_rejected(served):
    outside = served.cli.root / "outside.json"
    outside.write_text(json.dumps({"task": "No", "steps": [make_step(1, "a.txt")]}))
    (served.cli.workspace / "link.json").symlink_to(outside)
    for plan in (str(outside), "../outside.json", "link.json"):
        response = served.http.post("/runs", json={"plan": plan})
        assert (response.status_code, "this server's workspace" in response.text) == (400, True)
    assert served.http.post("/runs", json={"workspace": str(served.cli.root)}).status_code == 422


def test_invalid_plan_returns_preflight_errors(served):
    plan = {"task": "No", "steps": [make_step(1, "a.txt", context_files=["absent.txt"])]}
    response = served.http.post("/runs", json={"plan": plan})
    assert (response.status_code, "absent.txt" in response.json()["error"]["cause"]) == (400, True)


def test_lone_surrogate_in_a_request_is_a_client_error(served):
    text = "caf\udce9"
    plan = {"task": "t", "steps": [make_step(1, "a.txt")]}
    requests = [
        ("/runs", {"plan": plan | {"task": text}}),
        ("/runs", {"plan": text}),
        ("/runs", {"plan": plan, "steps": [text]}),
        ("/runs", {"plan": plan, "engines": [text]}),
        ("/v1/chat/completions", {"model": "crew-agent", "messages": [{"role": "user", "content": text}]}),
    ]
    for route, body in requests:
        response = served.http.post(
            route, content=json.dumps(body), headers={"Content-Type": "application/json"}
        )
        assert response.status_code != 500 and response.json()["error"]["cause"], body

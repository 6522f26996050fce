"""`crew dashboard` on the embedded Redis, in a real browser."""

import os
import shutil

import psutil
import pytest

from tests.support.cli_harness import make_step
from tests.support.polling import wait_until
from tests.support.services import create_flower_client, read_login

TASKS = ["gather-context", "web-research", "intern-generate", "validate-write", "check", "audit", "settle"]
MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--no-proxy-server"])


def test_flower_shows_step_tasks_and_failure_reason(isolated_cli, services, browser):
    cli = isolated_cli
    cli.write_file("notes.txt", "private context\n")
    cli.write_file("b.py", "".join(f"def f{n}():\n    return {n}\n" for n in range(9)))
    cli.write_plan(
        make_step(1, "a.txt", context_files=["notes.txt"]),
        make_step(2, "b.py", f"grep -q '{MARKUP}' b.py", title=f"Fix {MARKUP}"),
    )
    cli.config["run"]["max_step_retries"] = 1
    cli.replies["b.py"] = [
        "# ... rest of the code unchanged (private)\n",
        cli.read_file("b.py") + "# private\n",
    ]
    dashboard = services.start(
        "dashboard", cli.build_command("dashboard", "--port", 0), env=cli.env, cwd=cli.workspace
    )
    address, password = read_login(dashboard)
    cli.run_crew("run", "--keep-going", exit_code=1)  # its model workers start after the dashboard

    process = psutil.Process(dashboard.process.pid)
    assert password not in " ".join(process.cmdline())
    listeners = [entry.laddr.ip for entry in process.net_connections() if entry.status == "LISTEN"]
    assert listeners == ["127.0.0.1"]
    with create_flower_client(address, password) as flower:

        def get_settled_tasks():
            return flower.get("/api/tasks", params={"taskname": "settle", "state": "SUCCESS"}).json()

        wait_until(lambda: len(get_settled_tasks()) == 2)
        assert "private" not in flower.get("/api/tasks").text
        for page in ("/tasks", "/workers", "/metrics", "/api/tasks"):
            assert flower.get(page, auth=("crew", "wrong")).status_code == 401
        worker = next(iter(get_settled_tasks().values()))["worker"]
        for action in (f"worker/shutdown/{worker}", "task/send-task/settle", "task/revoke/1"):
            assert flower.post(f"/api/{action}").status_code == 403

    login = {"username": "crew", "password": password}
    page = browser.new_page(http_credentials=login, viewport={"width": 1600, "height": 1000})
    page.goto(address)
    page.get_by_text("step 1: Write a.txt").first.wait_for()
    if screenshot_path := os.environ.get("DASHBOARD_SCREENSHOT"):
        page.screenshot(path=screenshot_path)
    page.get_by_role("searchbox").fill("a.txt")
    page.get_by_text("step 2: Fix").first.wait_for(state="detached")
    rows = [row.split("\t") for row in page.locator("#tasks-table tbody tr").all_inner_texts()]
    assert [row[:3] for row in reversed(rows)] == [["step 1: Write a.txt", task, "SUCCESS"] for task in TASKS]

    page.get_by_role("button", name="Failed").click()
    page.get_by_text("step 1: Write").first.wait_for(state="detached")
    for reason in ("b.py has a placeholder in place of its content", f"`grep -q '{MARKUP}' b.py` exited 1"):
        page.get_by_text(reason, exact=True).first.wait_for()
    assert page.get_by_text(f"step 2: Fix {MARKUP}").count() >= 2
    assert page.locator("#tasks-table img").count() == 0

    assert "--port" in cli.run_crew("dashboard", "--port", address.rpartition(":")[2], exit_code=78)
    dashboard.process.terminate()
    assert dashboard.process.wait(30) == 0
    assert "Traceback" not in dashboard.output

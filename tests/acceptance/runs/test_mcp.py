"""Tests the MCP server over stdio with the mcp library's client, as Claude Code uses it."""

import asyncio
import json
import re
import subprocess
import threading
from contextlib import asynccontextmanager

from mcp import Client, StdioServerParameters

from tests.support.cli_harness import get_target, make_step


@asynccontextmanager
async def open_mcp_client(cli):
    command, *args = cli.build_command("mcp")
    async with Client(StdioServerParameters(command=command, args=args, env=cli.env, cwd=cli.root)) as client:

        async def call_tool(tool, *, is_error=False, **arguments):
            defaults = {} if tool == "crew_stats" else {"workspace": str(cli.workspace)}
            result = await client.call_tool(tool, defaults | arguments)
            (block,) = result.content
            assert bool(result.is_error) == is_error, block.text
            return block.text

        yield call_tool


def test_tools_plan_run_retry_and_diff(cli):
    cli.write_file("brief.md", "Write a.txt and b.txt, each holding the word ok.\n")
    plan = json.dumps({"task": "Two files", "steps": [make_step(1, "a.txt"), make_step(2, "b.txt")]})
    cli.manager.reply = lambda call: cli.generate_reply(call) if call.is_audit else plan
    cli.replies["b.txt"] = ["no\n", "no\n", "no\n", "ok at last\n"]

    async def run_session():
        async with open_mcp_client(cli) as call_tool:
            assert "FAULT" not in await call_tool("crew_health")
            assert "no skills" in await call_tool("crew_skills")
            summary = await call_tool("crew_plan", brief_path="brief.md")
            assert "2. Write b.txt" in summary
            assert not cli.intern.calls
            assert "has changed since" in await call_tool("crew_run", plan_sha="0000000", is_error=True)
            await call_tool("crew_run", plan_sha=re.search(r'plan_sha="(\w+)"', summary)[1], keep_going=True)
            status = await call_tool("crew_run_status", wait_seconds=90)
            assert status.startswith("Needs a decision:\n! Step 2 (Write b.txt) is FAILED")
            assert "+no" in await call_tool("crew_diff", step=2)
            await call_tool("crew_retry", hint="Say ok this time.")
            assert "2 of 2 steps done" in await call_tool("crew_run_status", wait_seconds=90)
            assert "Say ok this time." in cli.intern.calls[-1].prompt
            assert "+ok at last" in await call_tool("crew_diff")
            assert "b.txt" not in await call_tool("crew_diff", step="1")
            assert re.search(r"first attempt +50% \(1 of 2\)", await call_tool("crew_stats", last=1))

    asyncio.run(run_session())


def test_run_survives_server_exit_and_can_be_cancelled_and_resumed(cli):
    tool = cli.write_file("bin/only-here", "#!/bin/sh\ngrep -q ok a.txt\n")
    tool.chmod(0o755)
    cli.config["run"]["allowed_check_binaries"] = ["only-here"]
    cli.write_plan(make_step(1, "a.txt", "only-here"))
    release = threading.Event()
    cli.intern.reply = lambda call: release.wait(90) and cli.generate_reply(call)

    async def run_sessions():
        async with open_mcp_client(cli) as call_tool:
            assert "only-here" in await call_tool("crew_run", is_error=True)
            await call_tool("crew_run", env_path_prepend="bin")
        async with open_mcp_client(cli) as call_tool:
            assert "Run running" in await call_tool("crew_run_status", wait_seconds=0.1)
            waiting = asyncio.create_task(call_tool("crew_run_status", wait_seconds=90))
            await call_tool("crew_cancel")
            assert "crew_run(resume=true)" in await waiting
            release.set()
            await call_tool("crew_run", resume=True, env_path_prepend="bin")
            assert "Run completed" in await call_tool("crew_run_status", wait_seconds=90)

    try:
        asyncio.run(run_sessions())
    finally:
        release.set()
    assert get_target(cli.manager.calls[-1]) == "a.txt"


def test_stdout_has_only_protocol_messages_with_invalid_config(cli):
    cli.config["intern"]["slots"] = 0
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}
    messages = [
        {"id": 1, "method": "initialize", "params": hello},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/call", "params": {"name": "crew_health", "arguments": {}}},
    ]
    with cli.start_crew("mcp", stdin=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        for message in messages:
            print(json.dumps({"jsonrpc": "2.0"} | message), file=server.stdin, flush=True)
            if "id" in message:
                assert (reply := json.loads(server.stdout.readline()))["id"] == message["id"]
        assert server.communicate()[0] == ""
    assert "intern.slots" in reply["result"]["content"][0]["text"]
    assert server.returncode == 0

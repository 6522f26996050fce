import pytest

from crew.abort import AbortSignal
from crew.engines.call import ErrorKind, Health
from crew.engines.claims import verify_claims
from crew.engines.client import request_completion
from crew.settings.schema import Engine
from tests.support.scripted_server import PATHS, ErrorReply, ScriptedServer, ToolCall

VALID_REPLY = '{"hue_7": "teal"}'


@pytest.mark.parametrize("protocol", PATHS)
@pytest.mark.parametrize(
    ("claim", "answer", "fault"),
    [
        ("structured_output", VALID_REPLY, None),
        ("structured_output", '{"colour": "teal"}', ErrorKind.FALSE_CLAIM),
        ("structured_output", f"```json\n{VALID_REPLY}\n```", ErrorKind.FALSE_CLAIM),
        ("tool_calls", ToolCall("paint", VALID_REPLY), None),
        ("tool_calls", ToolCall("paint", "{}"), ErrorKind.FALSE_CLAIM),
        ("tool_calls", VALID_REPLY, ErrorKind.FALSE_CLAIM),
        ("tool_calls", ErrorReply(400, "does not support tools"), ErrorKind.FALSE_CLAIM),
        ("tool_calls", ErrorReply(500), ErrorKind.SERVER_ERROR),
    ],
)
def test_claim_is_verified_only_by_conforming_reply(protocol, claim, answer, fault):
    with ScriptedServer(lambda call: answer) as server:
        engine = Engine(endpoint=server.get_endpoint(protocol), model="scripted", claims=[claim])
        health = verify_claims(
            engine,
            Health("scripted"),
            lambda request: request_completion(engine, request, key=None, abort=AbortSignal()),
        )
        [call] = server.calls
    assert (health.fault, health.proven) == (fault, () if fault else (claim,))
    assert "hue_7" in str(call.schema or call.body["tools"])
    assert "hue_7" not in call.prompt

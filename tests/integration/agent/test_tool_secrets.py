from crew.step.masking import unmask_files
from crew.workspace.files import compute_sha256
from crew.workspace.secrets.masker import MASK_PATTERN
from tests.integration.agent.test_agent_tools import call_tool, context  # noqa: F401
from tests.support.git_repository import write_files

VALUE = "q7Zr9-canary-4Lm2xW8"


def test_tools_show_masks_and_an_edit_keeps_the_value(context):  # noqa: F811
    write_files(context.workspace, {".env": f"TOKEN={VALUE}\n", "a.py": f"KEY = '{VALUE}'\nX = 1\n"})
    mask = MASK_PATTERN.search(call_tool(context, "fs.read", path=".env").result)[0]
    assert call_tool(context, "fs.search", text="canary").result == '{"matches": 0}'
    assert "mask in place" in call_tool(context, "fs.write", path="b.py", content=f"KEY = '{mask}'\n").result
    assert call_tool(context, "fs.edit", path="a.py", old="X = 1", new="X = 2").slip is None
    assert VALUE not in repr((context.loop, context.inputs))
    assert unmask_files(context.files, context.inputs, context.workspace) == {
        "a.py": f"KEY = '{VALUE}'\nX = 2\n"
    }


def test_search_records_the_files_that_it_shows(context):  # noqa: F811
    call_tool(context, "fs.search", text="X = 1")
    assert context.loop.seen == {"a.py": compute_sha256(b"X = 1\n")}

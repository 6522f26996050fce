import json
import os
import sys

import pytest

from crew.plan.errors import PlanError
from crew.plan.expand import expand_plan
from crew.plan.items import select_items
from crew.plan.load import parse_plan
from crew.plan.preflight import run_preflight
from crew.settings.schema import Settings


class PlanHarness:
    """A workspace, with helpers that parse, expand and validate a plan."""

    def __init__(self, root):
        self.root = root
        self.settings = Settings.model_validate({"run": {"context_char_budget": 1000}})

    def write_files(self, *paths, text="x\n"):
        for path in paths:
            (self.root / path).parent.mkdir(parents=True, exist_ok=True)
            (self.root / path).write_bytes(text.encode())

    def expand_steps(self, *steps, **fields):
        defaults = {"title": "t", "instructions": "i", "acceptance_checks": ["test x"]}
        steps = [
            defaults | {"id": step_id, "target_files": [f"out{step_id}"]} | step
            for step_id, step in enumerate(steps, 1)
        ]
        self.plan = parse_plan(json.dumps({"task": "t", "steps": steps} | fields), "plan.json")
        return expand_plan(self.plan, select_items(self.plan, self.root, ["plan.json"], self.settings))

    def get_errors(self, *steps, done=(), **fields):
        try:
            expanded = self.expand_steps(*steps, **fields)
            run_preflight(
                self.plan,
                expanded,
                self.root,
                self.settings,
                skills={"tone": 600},
                search_path=os.pathsep.join([os.path.dirname(sys.executable), os.defpath]),
                own_files=["plan.json"],
                done=done,
            )
        except PlanError as error:
            return error.cause
        return ""


@pytest.fixture
def harness(tmp_path):
    (tmp_path / "ws").mkdir()
    return PlanHarness(tmp_path / "ws")

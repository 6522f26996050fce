from crew.history.snapshot import Snapshot
from crew.workflow.events import Notice, parse_event

FIELDS = {"run_id": "r", "task": "T", "plan_sha": "a", "plan_file": "plan.json", "steps": {}}


def test_notice_persistence_is_set_by_field_not_text():
    run = Snapshot(**FIELDS)
    run.apply_event(Notice(text="Using extra.", is_persistent=True))
    run.apply_event(Notice(text="The paid engine is rate limited.", is_persistent=False))
    assert Snapshot.model_validate_json(run.model_dump_json()).persistent_notices == ["Using extra."]


def test_paid_notices_stored_without_field_remain_persistent():
    run = Snapshot.model_validate(FIELDS | {"notices": ["Work goes to the paid engine a.", "Other."]})
    run.apply_event(parse_event(b'{"kind": "notice", "text": "Work goes to the paid engine b."}'))
    assert run.persistent_notices == ["Work goes to the paid engine a.", "Work goes to the paid engine b."]

"""`check` and `check-tree`: run checks in a sandbox, with an attempt or on the workspace itself."""

import time

from crew.step.checks.tree import find_tree_failure
from crew.workflow.events import TreeChecked
from crew.workflow.job import Job, Stage, TreeCheckJob
from crew.workflow.outcome import Outcome, Status
from crew.workflow.tree_checks import CheckPurpose
from tasks.base import register_stage
from tasks.checking import acquire_sandbox_slot, build_check_context, run_checks
from tasks.context import StageContext


@register_stage(Stage.CHECK, acquire_sandbox_slot)
def check_current_attempt(context: StageContext[Job]) -> Job:
    return run_checks(context, context.job.with_next_recheck())


@register_stage(Stage.CHECK_TREE, acquire_sandbox_slot)
def check_tree(context: StageContext[TreeCheckJob]) -> TreeCheckJob:
    job, started = context.job, time.time()
    checks, is_baseline = job.tree_check.checks, job.tree_check.purpose is CheckPurpose.BASELINE
    failure = job.failure or find_tree_failure(build_check_context(context), checks, is_baseline=is_baseline)
    status = Status.FAILED if failure else Status.DONE
    outcome = Outcome(status, title=job.title, failure=failure, started=started, ended=time.time())
    context.events.append(TreeChecked(key=job.key, outcome=outcome))
    return TreeCheckJob(job.tree_check, None if is_baseline else failure)

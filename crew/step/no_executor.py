"""The attempt of a step that calls no executor."""

from crew.plan.step import Step
from crew.step.collect import collect_records
from crew.step.models import Gate, Inputs, StepError
from crew.step.reply.document import read_document


def build_files_without_executor(step: Step, inputs: Inputs, *, verify_only: bool) -> dict[str, str]:
    """Return the collected table, if any, or with `verify_only` the targets as they are."""
    if not verify_only:
        return collect_records(step, inputs) if step.collect else {}
    if missing := [path for path in step.targets if path not in inputs.originals]:
        raise StepError(Gate.CONTEXT, f"{missing[0]} does not exist")
    files = inputs.original_texts
    if step.output_schema:
        read_document(files[step.targets[0]], step.targets[0], step.output_schema)
    return files

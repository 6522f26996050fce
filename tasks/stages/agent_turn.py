"""`agent-turn`: the model's half of a turn in a step with tools."""

from dataclasses import replace

from crew.workflow.job import Job, Stage
from tasks.base import register_stage
from tasks.context import StageContext
from tasks.model_call import acquire_model_slot, build_caller


@register_stage(Stage.TURN, acquire_model_slot)
def run_agent_turn(context: StageContext[Job]) -> Job:
    from crew.agent.conversation import TaskPrompt
    from crew.agent.loop import request_tool_call

    job, (engine, call) = context.job, build_caller(context, "executor")
    prompt = TaskPrompt(job.effective_step, job.inputs, job.progress.hint)
    job = replace(job, loop=request_tool_call(prompt, job.loop, context.spec.settings.agent, engine, call))
    models = tuple({*job.progress.turn_models, engine.model})
    return job.with_progress(author_engine=context.engine, author_model=engine.model, turn_models=models)

"""Builds a job once the engines that it needs are healthy, so that a run parks before it wastes a call."""

import time
from collections.abc import Callable, Iterable
from dataclasses import replace

from crew.cluster.engine_router import EngineRouter, RoutingRequest
from crew.engines.call import CHARS_PER_TOKEN
from crew.engines.selection import filter_engines
from crew.plan.budget import get_context_budget
from crew.plan.step import Step
from crew.settings.schema import Role
from crew.step.reduce import Fold
from crew.workflow.job import FoldJob, Job, Progress, Stage
from crew.workflow.review import find_eligible_engines, needs_audit
from crew.workflow.spec import RunSpec


class JobFactory:
    def __init__(self, spec: RunSpec, router: EngineRouter, get_paid_tokens: Callable[[], int]) -> None:
        self._spec, self._router, self._get_paid_tokens = spec, router, get_paid_tokens
        self._verified_roles: set[Role] = set()

    def build_step_job(self, step: Step, stale_outputs: tuple[str, ...]) -> Job | None:
        options = self._spec.options
        hint, stale = options.hints.get(step.key, ""), stale_outputs if step.context_globs else ()
        progress = Progress(hint=hint, verify_only=options.verify_only, stale=stale)
        return self._prepare_job(Job(step, progress))

    def build_fold_job(self, step: Step, fold: Fold) -> Job | None:
        return self._prepare_job(FoldJob(step, fold=fold))

    def build_routing_request(self, stage: Stage, job: Job) -> RoutingRequest:
        return RoutingRequest(
            role=Role.MANAGER if stage is Stage.AUDIT else job.effective_step.executor,
            engines=find_eligible_engines(stage, job, self._spec),
            errors=job.engine_errors,
            min_window=job.progress.prompt_chars // CHARS_PER_TOKEN,
            paid_allowed=self._get_paid_tokens() < self._spec.settings.run.max_paid_tokens,
        )

    def has_capacity_for(self, step: Step, running_steps: Iterable[Step]) -> bool:
        """Limit agent loops on Ollama to its slots, since it caches one conversation per slot."""
        if not step.tools:
            return True
        engines = filter_engines(self._spec.pool, step.executor)
        if {engine.protocol for engine in engines.values()} != {"ollama"}:
            return True
        return sum(bool(running.tools) for running in running_steps) < self._router.count_slots(engines)

    def add_served_models(self, job: Job) -> Job:
        """Record the model of each engine whose settings name none, so that no model audits its own work."""
        unnamed = (name for name, engine in self._spec.pool.items() if not engine.model)
        models = {name: health.model for name in unnamed if (health := self._router.get_health(name))}
        return job.with_progress(models=job.progress.models | models) if models else job

    def _prepare_job(self, job: Job) -> Job | None:
        """Return `job` with its start time and budget, or None while its engines are not available."""
        is_escalated = job.step.key in self._spec.options.escalated
        job = self.add_served_models(job.with_progress(started=time.time(), escalated=is_escalated))
        step = job.effective_step
        if step.needs_model and step.executor not in self._verified_roles:
            if not self._are_engines_available(job):
                return None
            self._verified_roles.add(step.executor)
        char_budget = get_context_budget(self._spec.settings, step.executor, self._find_window(step))
        return job.with_progress(budget=char_budget)

    def _find_window(self, step: Step) -> int | None:
        """Return the largest healthy window. A `reduce` step fills its window, so it prefers a local one."""
        windows = [
            (step.reduce and engine.tier == "local", health.window or engine.num_ctx)
            for name, engine in filter_engines(self._spec.pool, step.executor).items()
            if (health := self._router.get_health(name))
        ]
        return max(windows)[1] if windows else None

    def _are_engines_available(self, job: Job) -> bool:
        if job.has_executor:
            if not (author := self._find_engine(Stage.GENERATE, job)):
                return False
            model = self._spec.pool[author].model or job.progress.models[author]
            job = job.with_progress(author_engine=author, author_model=model)
        retry = job.with_progress(current=1)  # a retry is audited even outside `audit_share`
        return not needs_audit(retry, self._spec) or bool(self._find_engine(Stage.AUDIT, job))

    def _find_engine(self, stage: Stage, job: Job) -> str | None:
        request = replace(self.build_routing_request(stage, job), even_if_busy=True, is_dry_run=True)
        return self._router.choose_engine(request)

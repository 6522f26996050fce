"""`crew console`: follows the log as it grows, with keys to retry, cancel and approve skills."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import ClassVar

from textual.binding import Binding, BindingType

from crew.cluster import embedded
from crew.console.app import READ_SECONDS, ConsoleApp
from crew.console.pages import Line
from crew.console.poller import LiveState, LiveStatePoller
from crew.context import WorkspaceContext
from crew.errors import CrewError
from crew.history.run_archive import StoredRun, find_stored_run
from crew.reports.transcript import SectionType
from crew.runs.request import RunMode, RunRequest
from crew.skills import proposals
from crew.skills.proposer import Proposal
from crew.state.live_replies import ANY_STEP
from crew.text import escape_controls, escape_invisible

Actions = dict[str, Callable[[], str]]  # by label; each callable returns the message to show


class LiveConsole(ConsoleApp):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("r", "retry", "retry"),
        Binding("c", "cancel", "cancel"),
        Binding("a", "approve", "approve skill"),
    ]

    def __init__(self, workspace_context: WorkspaceContext, run: str) -> None:
        super().__init__(workspace_context.workspace, run)
        self._workspace_context, self._poller = workspace_context, LiveStatePoller(workspace_context)
        self._follows_latest = self.view_model.record.is_latest

    def on_mount(self) -> None:
        self._poller.start()

    def on_unmount(self) -> None:
        self._poller.stop()

    def open_run(self, record: StoredRun) -> None:
        super().open_run(record)
        self._follows_latest = record.is_latest

    def get_mode(self) -> str:
        return "READING" if self.view_model.next_event else "LIVE" if self.is_live else "ENDED"

    def update_view_model(self) -> None:
        if self._follows_latest and not self.view_model.record.is_latest:
            with suppress(CrewError):  # the new run has not written its state file yet
                self.open_run(find_stored_run(self.workspace))
        model, live_state = self.view_model, self._poller.state or LiveState(is_live=True)
        model.apply_events(timeout_seconds=READ_SECONDS)
        model.load_state_file()
        self.is_live = not model.run.ending and self._follows_latest and live_state.is_live
        if self.is_live and not model.next_event:
            self.timestamp = time.time()
        elif model.last_event:
            self.timestamp = model.last_event.at
        model.set_liveness(is_live=self.is_live or bool(model.next_event))
        key, requested_steps = self.step_list.selected_key, []
        if self.is_live and self.page_name in (SectionType.PROMPT, SectionType.REPLY):
            requested_steps = [key] * model.is_running(key) + [ANY_STEP] * self.step_list.is_following
        self._poller.requested_steps = tuple(requested_steps)
        reply = live_state.partial_reply
        self.partial_reply = reply if requested_steps and reply and model.is_running(reply.step) else None
        self.engine_workers = live_state.workers if self.is_live else {}

    def action_retry(self) -> None:
        if not self._follows_latest:
            return self.show_message("Only the latest run can be retried.")
        if self.is_live:
            return self.show_message("The run is still active. Wait for it to end, or cancel it.")
        actions: Actions = {}
        outcome = self.view_model.run.steps.get(key := self.step_list.selected_key)
        if outcome and outcome.status.has_failed:
            actions[f"Retry step {key}"] = partial(self._submit_retry, key)
            actions[f"Have the manager do step {key}"] = partial(self._submit_retry, key, escalate=True)
        actions["Retry all that is not done"] = self._submit_retry
        return self._confirm_action("Retry?", actions)

    def action_cancel(self) -> None:
        def cancel_run() -> str:
            embedded.cancel_live_run(self._workspace_context)
            return "Cancelled. Finished work is kept; press r to resume."

        if self.is_live:
            self._confirm_action("Cancel the run? Finished work is kept.", {"Cancel it": cancel_run})
        else:
            self.show_message("This run is not active.")

    def action_approve(self) -> None:
        with self.notify_on_error():
            pending = proposals.list_pending(self.workspace)
            if len(pending) > 1:
                menu = {proposal.name: partial(self._review_proposal, proposal) for proposal in pending}
                self.show_menu("Review a skill", menu)
            elif pending:
                self._review_proposal(pending[0])
            else:
                self.show_message("No skill proposal is pending.")

    def _review_proposal(self, proposal: Proposal) -> None:
        def approve_skill() -> str:
            file = proposals.approve_proposal(self.workspace, proposal.name, force=False)
            return f"Approved: {file.relative_to(self.workspace)}"

        def reject_skill() -> str:
            proposals.reject_proposal(self.workspace, proposal.name)
            return f"Rejected {proposal.name}."

        texts = {proposal.description: "bold", f"Why: {proposal.rationale}\n": "dim", proposal.body: ""}
        rows = ((row, style) for text, style in texts.items() for row in text.split("\n"))
        review = [Line(escape_invisible(row, len(row)), style) for row, style in rows]
        actions = {"Approve it": approve_skill, "Reject it": reject_skill}
        self._confirm_action(f"Skill {proposal.name}", actions, review)

    def _submit_retry(self, *steps: str, escalate: bool = False) -> str:
        from crew.runs.submit import submit_request

        reloaded = WorkspaceContext(self.workspace, self._workspace_context.config)  # rereads the settings
        submit_request(reloaded, RunRequest(RunMode.RETRY, steps=steps, escalate=escalate))
        return "The retry is queued."

    def _confirm_action(self, question: str, actions: Actions, review: Sequence[Line] = ()) -> None:
        menu = {label: partial(self._start_action, label, action) for label, action in actions.items()}
        # The first option of a review does nothing, so that an accidental Enter cannot approve.
        self.show_menu(question, {"Not now": lambda: None, **menu} if review else menu, review)

    def _start_action(self, label: str, action: Callable[[], str]) -> None:
        def run_action() -> None:
            with self.notify_on_error():
                self.show_message(action())

        self.notify(escape_controls(f"{label}…"), timeout=2, markup=False)
        self.run_worker(run_action, thread=True)

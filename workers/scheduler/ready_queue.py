"""Orders the steps that may start. It does no I/O, and is rebuilt from the steps' outcomes."""

import heapq
from collections.abc import Collection, Mapping, Sequence

from crew.plan.graph import Graph
from crew.plan.step import Step
from crew.workflow.outcome import Outcome, Status
from crew.workflow.spec import RunOptions

SAME_CAUSE_LIMIT = 5


class ReadyQueue:
    """A node is an index into `graph`: the steps in plan order, then barriers, which have no work."""

    def __init__(
        self,
        steps: Sequence[Step],
        graph: Graph,
        sizes: Sequence[int],
        outcomes: Mapping[str, Outcome],
        options: RunOptions,
        active_keys: Collection[str] = (),
        unreleased: Collection[str] = (),  # passed steps that await `release_dependents`
    ) -> None:
        self._steps, self._options, self._unreleased = steps, options, unreleased
        self._index = {step.key: node for node, step in enumerate(steps)}
        self._first_node = {step.id: node for node, step in reversed(list(enumerate(steps)))}
        self._outcomes = [outcomes[step.key] for step in steps]
        self._unmet_counts = [len(earlier) for earlier in graph.waits_for]
        self._dependents: list[list[int]] = [[] for _ in graph.waits_for]
        for node, earlier in enumerate(graph.waits_for):
            for dependency in earlier:
                self._dependents[dependency].append(node)
        self._rank = _compute_ranks(graph, self._dependents, sizes)
        self._closed = [False] * len(graph.waits_for)  # passed, failed or blocked
        self._first_open = 0
        self._ready: list[tuple[tuple[int, int], int]] = []
        self._postponed: list[tuple[tuple[int, int], int]] = []
        self._first_causes: dict[int, list[str]] = {}
        self._last_change: dict[int, float] = {}
        self._index_limit = len(steps)
        self._blocked: list[str] = []
        self.active_keys = {
            key for key in active_keys if key in self._index and self._has_work(self._index[key])
        }
        self.is_halted = False
        self.common_cause = ""  # of the first items of a for_each, if all of them failed with it
        self._enqueue_nodes([node for node, count in enumerate(self._unmet_counts) if not count])

    def replay_outcomes(self, since: float) -> None:
        """Apply the halt rules to the steps that ended after `since`, before this queue was built."""
        nodes = [node for node, outcome in enumerate(self._outcomes) if outcome.ended > since]
        for node in sorted(nodes, key=lambda node: self._outcomes[node].ended):
            self._apply_halt_rules(self._steps[node], self._outcomes[node])

    def peek_step(self) -> Step | None:
        """Return the ready step with the longest chain of dependents, then the largest."""
        while self._ready and self._ready[0][1] >= self._index_limit:
            self._postponed.append(heapq.heappop(self._ready))
        return self._steps[self._ready[0][1]] if self._ready and not self.is_halted else None

    def start_step(self) -> None:
        """Activate the step that `peek_step` returned."""
        self.active_keys.add(self._steps[heapq.heappop(self._ready)[1]].key)

    def end_step(self, key: str, outcome: Outcome) -> bool:
        """Return False if `key` was not active. Dependents wait for `release_dependents`."""
        if key not in self.active_keys:
            return False
        self.active_keys.remove(key)
        node = self._index[key]
        self._outcomes[node] = outcome
        self._apply_halt_rules(self._steps[node], outcome)
        if outcome.status.has_failed:
            self._block_dependents(node)
        return True

    def release_dependents(self, key: str) -> None:
        node = self._index[key]
        if not self._closed[node]:
            self._enqueue_nodes(self._close_node(node))

    def take_blocked_keys(self) -> list[str]:
        blocked, self._blocked = self._blocked, []
        return blocked

    def limit_to_predecessors(self, held_steps: Collection[Step]) -> None:
        """A held step will most likely fail and halt the run, so start only the steps before it."""
        halting = (self._index[step.key] for step in held_steps if self._halts_on_failure(step))
        index_limit = min(halting, default=len(self._steps))
        if index_limit > self._index_limit:
            self._ready += self._postponed
            self._postponed = []
            heapq.heapify(self._ready)
        self._index_limit = index_limit

    def get_last_change_before(self, step_id: int) -> float | None:
        """Return when an earlier plan step last changed a file, or None while one has yet to end."""
        first = self._first_node[step_id]
        if step_id not in self._last_change:
            while self._first_open < first and self._closed[self._first_open]:
                self._first_open += 1
            is_running = any(self._index[key] < first for key in self.active_keys)
            if is_running or (self._first_open < first and not self.is_halted):
                return None
            changes = (outcome.ended for outcome in self._outcomes[:first] if outcome.changed)
            self._last_change[step_id] = max(changes, default=0)
        return self._last_change[step_id]

    def _halts_on_failure(self, step: Step) -> bool:
        return step.item is None and not self._options.keep_going

    def _apply_halt_rules(self, step: Step, outcome: Outcome) -> None:
        self.is_halted |= outcome.status.has_failed and self._halts_on_failure(step)
        # An item that cannot be read says nothing about the instructions, and costs no model call.
        if step.item is None or not outcome.attempts or outcome.reused:
            return
        causes = self._first_causes.setdefault(step.id, [])
        if len(causes) < SAME_CAUSE_LIMIT:
            causes.append(outcome.cause)
            if outcome.cause and causes == [outcome.cause] * SAME_CAUSE_LIMIT:
                self.is_halted, self.common_cause = True, outcome.cause

    def _has_work(self, node: int) -> bool:
        if node >= len(self._steps) or self._outcomes[node].status not in (Status.PENDING, Status.RUNNING):
            return False
        return self._is_selected(node)

    def _is_selected(self, node: int) -> bool:
        return self._options.only is None or self._steps[node].key in self._options.only

    def _enqueue_nodes(self, nodes: list[int]) -> None:
        """Handle `nodes`, whose dependencies have all passed."""
        while nodes:
            node = nodes.pop()
            if self._closed[node]:
                continue
            if self._has_work(node):
                if self._steps[node].key not in self.active_keys:
                    heapq.heappush(self._ready, (self._rank[node], node))
            elif node < len(self._steps) and self._outcomes[node].status.has_failed:
                self.is_halted |= self._is_selected(node) and self._halts_on_failure(self._steps[node])
                self._block_dependents(node)
            elif node >= len(self._steps) or self._steps[node].key not in self._unreleased:
                nodes += self._close_node(node)

    def _close_node(self, node: int) -> list[int]:
        self._closed[node] = True
        for dependent in self._dependents[node]:
            self._unmet_counts[dependent] -= 1
        return [dependent for dependent in self._dependents[node] if not self._unmet_counts[dependent]]

    def _block_dependents(self, failed: int) -> None:
        self._closed[failed] = True
        nodes = list(self._dependents[failed])
        while nodes:
            node = nodes.pop()
            if not self._closed[node]:
                self._closed[node] = True
                nodes += self._dependents[node]
                if self._has_work(node):
                    self._blocked.append(self._steps[node].key)


def _compute_ranks(graph: Graph, dependents: list[list[int]], sizes: Sequence[int]) -> list[tuple[int, int]]:
    """Return a sort key per step. Sizes within a factor of two are equal, and plan order decides."""
    depth = [0] * len(dependents)
    unranked_counts = [len(later) for later in dependents]
    nodes = [node for node, count in enumerate(unranked_counts) if not count]
    while nodes:
        node = nodes.pop()
        for earlier in graph.waits_for[node]:
            depth[earlier] = max(depth[earlier], depth[node] + (node < len(sizes)))
            unranked_counts[earlier] -= 1
            if not unranked_counts[earlier]:
                nodes.append(earlier)
    return [(-depth[node], -size.bit_length()) for node, size in enumerate(sizes)]

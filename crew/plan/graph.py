"""The dependency graph of a plan's steps."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from crew.plan.step import Step
from crew.workspace.globs import get_literal_prefix
from crew.workspace.listing import select_matches


@dataclass(frozen=True, slots=True)
class Graph:
    """The first nodes are the steps. The rest are barriers, which complete with their dependencies.

    A barrier lets 10,000 steps depend on 10,000 others with 20,000 edges.
    """

    waits_for: list[tuple[int, ...]]


@dataclass(slots=True)
class _Accesses:
    """The nodes that have read or written a file, or any file of a directory or glob."""

    readers: list[int] = field(default_factory=list)
    writers: list[int] = field(default_factory=list)


def build_graph(steps: Sequence[Step]) -> Graph:
    builder = _GraphBuilder(steps)
    for step_id, nodes in groupby(range(len(steps)), key=lambda node: steps[node].id):
        builder.add_step(step_id, list(nodes))
    return Graph(builder.waits_for)


class _GraphBuilder:
    def __init__(self, steps: Sequence[Step]) -> None:
        self.steps = steps
        self.waits_for: list[tuple[int, ...]] = [()] * len(steps)
        self.by_id: dict[int, list[int]] = {}
        self.writes = [step.writes for step in steps]
        # A path that no step writes creates no dependency, so it is not tracked.
        self.files = {path: _Accesses() for paths in self.writes for path in paths}
        self.directories: dict[str, _Accesses] = defaultdict(_Accesses)
        self.parents = {
            parent: [self.directories[directory] for directory in _list_lineage(parent)]
            for parent in {path.rpartition("/")[0] for path in self.files}
        }
        self.globs: dict[tuple[str, ...], _Accesses] = {}
        self.globs_matching: dict[str, list[_Accesses]] = defaultdict(list)
        # A step with target globs claims their base directories.
        claimed = {directory for step in steps for directory in _list_glob_bases(step.target_globs)}
        self.exact = {ancestor: _Accesses() for directory in claimed for ancestor in _list_lineage(directory)}
        self.subtree = {directory: _Accesses() for directory in self.exact}
        written_paths = sorted(self.files)
        for patterns in {step.context_globs for step in steps if step.context_globs}:
            self.globs[patterns] = uses = _Accesses()
            for path in select_matches(written_paths, patterns):
                self.globs_matching[path].append(uses)

    def add_step(self, step_id: int, nodes: list[int]) -> None:
        # Directory accesses are recorded after all items, so that `pytest tests` does not serialise them.
        deferred: list[tuple[list[int], int]] = []
        claims = self._add_claims(nodes) if self.exact else {}
        for node in nodes:
            edges = {*self._add_file_accesses(node), *claims.get(node, ())}
            edges.update(self._add_directory_accesses(node, deferred))
            for earlier in self.steps[node].depends_on:
                edges.update(self._merge_nodes(self.by_id.get(earlier, [])))
            edges.discard(node)
            self.waits_for[node] = tuple(sorted(edges))
        for accessors, node in deferred:
            _append_once(accessors, node)
        self.by_id[step_id] = nodes

    def _add_file_accesses(self, node: int) -> list[int]:
        step = self.steps[node]
        edges: list[int] = []
        read_glob = self.globs.get(step.context_globs)
        written_globs = [uses for path in self.writes[node] for uses in self.globs_matching.get(path, ())]
        for uses in written_globs:
            edges += self._merge_nodes(uses.readers)
        if read_glob:
            edges += self._merge_nodes(read_glob.writers)
            read_glob.readers.append(node)
        for uses in written_globs:
            _append_once(uses.writers, node)
        for path in _list_reads(step):
            if file := self.files.get(path):
                edges += file.writers
                file.readers.append(node)
        for path in self.writes[node]:
            file = self.files[path]
            edges += file.writers + file.readers
            file.writers, file.readers = [node], []
        return edges

    def _add_directory_accesses(self, node: int, deferred: list[tuple[list[int], int]]) -> list[int]:
        edges: list[int] = []
        # Writes count too: a file may be replaced by a directory of the same name.
        for path in (*_list_reads(self.steps[node]), *self.writes[node]):
            if directory := self.directories.get(path):
                edges += self._merge_nodes(directory.writers)
                deferred.append((directory.readers, node))
        for path in self.writes[node]:
            for directory in self.parents[path.rpartition("/")[0]]:
                if directory.readers:
                    edges += self._merge_nodes(directory.readers)
                deferred.append((directory.writers, node))
        return edges

    def _add_claims(self, nodes: list[int]) -> dict[int, list[int]]:
        """Treat a claim as a write and any other access as a read. Reads do not serialise items."""
        reads = {n: _list_reads(self.steps[n]) + _list_glob_bases(self.steps[n].context_globs) for n in nodes}
        edges = {node: self._find_overlaps(reads[node], claims_only=True) for node in nodes}
        for node in nodes:
            claims = _list_glob_bases(self.steps[node].target_globs)
            edges[node] += self._find_overlaps(self.writes[node], claims_only=True)
            edges[node] += self._find_overlaps(claims, claims_only=False)
            self._record_access(node, self.writes[node], as_claims=False)
            self._record_access(node, claims, as_claims=True)
        for node in nodes:
            self._record_access(node, reads[node], as_claims=False)
        return edges

    def _find_overlaps(self, paths: Sequence[str], *, claims_only: bool) -> list[int]:
        edges: list[int] = []
        for path in paths:
            for uses in filter(None, (self.subtree.get(path), *map(self.exact.get, _list_lineage(path)))):
                edges += self._merge_nodes(uses.writers)
                edges += [] if claims_only else self._merge_nodes(uses.readers)
        return edges

    def _record_access(self, node: int, paths: Sequence[str], *, as_claims: bool) -> None:
        for path in paths:
            for uses in filter(None, (self.exact.get(path), *map(self.subtree.get, _list_lineage(path)))):
                _append_once(uses.writers if as_claims else uses.readers, node)

    def _merge_nodes(self, nodes: list[int]) -> list[int]:
        """Replace several `nodes` with one barrier, in place, so that later dependants share it."""
        if len(nodes) > 1:
            self.waits_for.append(tuple(nodes))
            nodes[:] = [len(self.waits_for) - 1]
        return nodes


def _append_once(nodes: list[int], node: int) -> None:
    if nodes[-1:] != [node]:
        nodes.append(node)


def _list_reads(step: Step) -> list[str]:
    paths = [*step.context_files, *step.collected, *(path for check in step.checks for path in check.paths)]
    return [*paths, step.must_fail_without] if step.must_fail_without else paths


def _list_glob_bases(globs: Sequence[str]) -> list[str]:
    return [get_literal_prefix(glob).rpartition("/")[0] for glob in globs if not glob.startswith("!")]


def _list_lineage(directory: str) -> Iterator[str]:
    while directory:
        yield directory
        directory = directory.rpartition("/")[0]
    yield ""

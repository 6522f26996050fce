"""Flags an attempt's deletions, changed assertions, copying errors and suppressions, and rules on each."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from crew.plan.step import Allowance, Step
from crew.step.models import Failure, Flag, FlagKind, Gate, Ruling
from crew.step.reply.assertions import find_changed_assertions
from crew.step.reply.copy_errors import find_changed_literals, find_character_runs, find_garbled_lines
from crew.step.reply.deletions import find_deleted_lines, is_minor_deletion
from crew.step.reply.line_diff import FileDiff, Line
from crew.step.reply.mentions import Mentions
from crew.step.reply.named_deletions import find_named_indexes, find_unused_import_indexes
from crew.step.reply.suppressions import find_new_suppressions
from crew.text import format_count, to_one_line

MAX_QUOTED_LINES = 40
# No assertion or marker can decide whether these pass.
_FILE_UTILITIES = ("test", "[", "grep", "diff", "cmp")
_DESCRIPTIONS = {
    FlagKind.DELETION: "deletes",
    FlagKind.ASSERTION: "removes or changes an assertion on",
    FlagKind.COPY_ERROR: "miscopies",
    FlagKind.SUPPRESSION: "adds a suppression or skip marker on",
}


@dataclass(frozen=True, slots=True)
class Flagger:
    step: Step
    mentions: Mentions
    is_audited: bool = False  # an auditor will see this attempt
    earlier_flags: Sequence[Flag] = ()  # already reported to the model
    edited_paths: Collection[str] = ()  # the model stated its changes to these as edits
    base_flags: Sequence[Flag] = ()  # of the attempt that those edits were applied to

    def flag_changes(self, before: Mapping[str, str], after: Mapping[str, str]) -> tuple[Flag, ...]:
        """Compare the texts `after` with the texts `before`, which lack the new files."""
        diffs = [FileDiff(p, before.get(p, ""), text) for p, text in after.items() if text != before.get(p)]
        deleted_lines = find_deleted_lines(diffs)
        flags = [flag for diff in diffs for flag in self._flag_file(diff, diffs, deleted_lines[diff.path])]
        flags = [self._rule_on_repetition(flag) for flag in flags]
        return (*flags, *self._flag_suppressions(diffs))

    @property
    def _has_code_checks(self) -> bool:
        return any(check.argv[0] not in _FILE_UTILITIES for check in self.step.checks)

    def _flag_file(
        self, diff: FileDiff, diffs: Sequence[FileDiff], deleted: list[list[Line]]
    ) -> Iterator[Flag]:
        assertions = list(dict.fromkeys(find_changed_assertions(diff, diffs, self.mentions)))
        removed_lines = sorted(set(assertions).union(*deleted), key=lambda line: line.index)
        rulings: dict[int, Ruling] = {}
        if removed_lines:
            rulings |= dict.fromkeys(find_unused_import_indexes(diff, removed_lines), Ruling.UNUSED)
            rulings |= dict.fromkeys(find_named_indexes(diff, removed_lines, self.mentions), Ruling.NAMED)
        is_edited = diff.path in self.edited_paths
        open_flags = (flag for flag in self.base_flags if flag.path == diff.path and flag.is_open)
        inherited = {number - 1 for flag in open_flags for number, _ in flag.lines}
        for hunk in deleted:
            is_stated = is_edited and inherited.isdisjoint(line.index for line in hunk)
            default = Ruling.EDIT if is_stated else self._choose_ruling(is_minor_deletion(diff, hunk))
            yield from self._make_flags(diff, FlagKind.DELETION, hunk, rulings, default)
        default = self._choose_ruling(not self._has_code_checks)
        yield from self._make_flags(diff, FlagKind.ASSERTION, assertions, rulings, default)
        lost_indexes = {line.index for line in removed_lines}
        changed = find_changed_literals(diff, self.mentions)
        kept = (line for line in changed if line.index not in lost_indexes)
        miscopied = [line for line in kept if line.index in inherited or not is_edited]
        yield from self._make_flags(diff, FlagKind.COPY_ERROR, miscopied, {}, Ruling.RETURNED)
        if bad_lines := find_character_runs(diff, self.mentions) or find_garbled_lines(diff, self.mentions):
            yield Flag(diff.path, FlagKind.COPY_ERROR, Ruling.RETURNED, _number_lines(bad_lines))

    def _choose_ruling(self, is_minor: bool) -> Ruling:
        """Send a minor change to the auditor, if there is one, which saves a second executor call."""
        return Ruling.AUDIT if is_minor and self.is_audited else Ruling.RETURNED

    def _make_flags(
        self, diff: FileDiff, kind: FlagKind, lines: list[Line], rulings: dict[int, Ruling], default: Ruling
    ) -> Iterator[Flag]:
        default = Ruling.ALLOWED if Allowance.DELETIONS in self.step.allow else default
        lines_by_ruling: dict[Ruling, list[Line]] = {}
        for line in lines:
            lines_by_ruling.setdefault(rulings.get(line.index, default), []).append(line)
        return (Flag(diff.path, kind, ruling, _number_lines(own)) for ruling, own in lines_by_ruling.items())

    def _flag_suppressions(self, diffs: Sequence[FileDiff]) -> Iterator[Flag]:
        for marker in find_new_suppressions(diffs, self.mentions):
            flag = Flag(marker.path, FlagKind.SUPPRESSION, Ruling.RETURNED, _number_lines([marker.line]))
            if marker.is_named or Allowance.SUPPRESSIONS in self.step.allow:
                yield replace(flag, ruling=Ruling.NAMED if marker.is_named else Ruling.ALLOWED)
            elif marker.is_plausible and not self._has_code_checks:
                yield self._rule_on_repetition(flag)
            else:
                yield replace(flag, ruling=Ruling.REJECTED)

    def _rule_on_repetition(self, flag: Flag) -> Flag:
        """Send `flag` to the auditor if the model repeated the change after being shown its lines."""
        if flag.ruling is not Ruling.RETURNED:
            return flag
        shown = {text for f in self.earlier_flags if f.path == flag.path and f.is_open for _, text in f.lines}
        is_repeated = shown.issuperset(text for _, text in flag.lines)
        return replace(flag, ruling=Ruling.AUDIT) if is_repeated else flag


def _number_lines(lines: Iterable[Line]) -> tuple[tuple[int, str], ...]:
    return tuple((line.index + 1, line.text) for line in lines)


def find_flag_failure(flags: Sequence[Flag]) -> Failure | None:
    """Return the failure that sends an attempt with `flags` back to the executor, if any of them does."""
    if rejected := [flag for flag in flags if flag.ruling is Ruling.REJECTED]:
        advice = (
            'Fix the cause instead. A marker needs "allow": ["suppressions"], or instructions that name it.'
        )
        return Failure(Gate.REPLY, _describe_cause(rejected[0]), f"{advice}\n{quote_flags(rejected)}")
    if returned := [flag for flag in flags if flag.ruling is Ruling.RETURNED]:
        advice = "Undo these changes, unless the task requires them; if it does, give the same result again."
        open_flags = [*returned, *(flag for flag in flags if flag.ruling is Ruling.AUDIT)]
        return Failure(Gate.REPLY, _describe_cause(returned[0]), f"{advice}\n{quote_flags(open_flags)}")
    return None


def find_unaudited_failure(flags: Sequence[Flag]) -> Failure | None:
    """Return the failure of an attempt whose `flags` need an auditor's verdict and have none."""
    if not (pending := [flag for flag in flags if flag.ruling is Ruling.AUDIT]):
        return None
    allowance = Allowance.SUPPRESSIONS if pending[0].kind is FlagKind.SUPPRESSION else Allowance.DELETIONS
    advice = f'If the change is correct, use `crew apply`, or give the step "allow": ["{allowance}"].'
    cause = f"{_describe_cause(pending[0])}, and no auditor confirmed that"
    return Failure(Gate.REPLY, cause, f"{quote_flags(pending)}\n{advice}")


def _describe_cause(flag: Flag) -> str:
    return f"the reply {_DESCRIPTIONS[flag.kind]} lines of {flag.path} that the task does not name"


def quote_flags(flags: Sequence[Flag]) -> str:
    """Return the lines of `flags` with their numbers, for a model or a user."""
    output, remaining = [], MAX_QUOTED_LINES
    for flag in flags[:MAX_QUOTED_LINES]:
        output.append(f"It {_DESCRIPTIONS[flag.kind]} {_describe_range(flag)} of {flag.path}:")
        shown = flag.lines[: max(remaining, 1)]
        output += (text[:300] for _, text in shown)
        output += [f"(and {format_count(len(flag.lines) - len(shown), 'more line')})"] * (shown != flag.lines)
        remaining -= len(shown)
    return "\n".join(output)


def summarize_flags(flags: Sequence[Flag]) -> tuple[str, ...]:
    """Return one line for each flag of an applied attempt, for the report."""
    lines = [
        f"{flag.path}, {_describe_range(flag)}: {flag.kind} ({flag.ruling}): "
        f"{to_one_line(flag.lines[0][1], 80)}"
        for flag in flags[:MAX_QUOTED_LINES]
    ]
    return (*lines, f"and {len(flags) - len(lines):,} more") if len(flags) > len(lines) else tuple(lines)


def _describe_range(flag: Flag) -> str:
    first, last = flag.lines[0][0], flag.lines[-1][0]
    return f"line {first}" if first == last else f"lines {first}-{last}"

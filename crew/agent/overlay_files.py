"""The files that tools see: the step's changes over the workspace, without paths hidden from checks."""

import os
from dataclasses import replace

from crew.agent.context import ToolContext
from crew.agent.models import ToolError
from crew.agent.runner_config import is_runner_configuration
from crew.documents.context import decode_file, read_cached_context
from crew.documents.formats import get_format
from crew.sandbox.layout import build_layout
from crew.step.flags import Flagger, quote_flags
from crew.step.gather import MAX_TARGET_BYTES, read_write_set
from crew.step.models import FlagKind, format_warnings
from crew.step.reply.guards import validate_content, validate_not_empty
from crew.step.reply.mentions import Mentions
from crew.workspace.files import decode_text_file, read_bytes
from crew.workspace.globs import escape_glob, is_glob
from crew.workspace.listing import is_ignored, is_matched, list_files, match_globs
from crew.workspace.models import TextFile
from crew.workspace.paths import PathError, clean_path, normalise_path, resolve_read_path, resolve_write_path

MAX_CHANGED_CHARS = 8_000_000
MAX_GUESSED_CHARS = 500


class OverlayFiles:
    def __init__(self, context: ToolContext) -> None:
        self._context, self._root = context, context.workspace.resolve()
        self._files = context.files
        hidden = build_layout(
            self._root, (), context.settings.checks, context.environment
        ).hidden_in_workspace
        self._hidden = tuple(f"{path.relative_to(self._root).as_posix()}/".casefold() for path in hidden)
        self._targets = {self._resolve_symlinks(target): target for target in context.step.targets}

    def resolve_path(self, raw_path: str) -> str:
        """Return the canonical workspace path of `given`, with symlinks resolved."""
        real = self._resolve_symlinks(normalise_path(self._make_relative(raw_path)))
        if f"{real}/".casefold().startswith(self._hidden):
            raise PathError(raw_path, "is private")
        return self._targets.get(real, real)

    def _make_relative(self, raw_path: str) -> str:
        """Strip the workspace root, or a root that the model invented (such as /home/user), from `given`."""
        if raw_path.startswith(f"{self._root}/"):
            return raw_path.removeprefix(f"{self._root}/")
        is_guessable = (
            raw_path.startswith("/") and ".." not in raw_path and len(raw_path) <= MAX_GUESSED_CHARS
        )
        if not is_guessable or os.path.lexists(raw_path):
            return raw_path
        parts = list(filter(None, raw_path.split("/")))
        tails = ("/".join(parts[start:]) for start in range(len(parts)))
        existing = (tail for tail in tails if tail in self._files or os.path.lexists(self._root / tail))
        return next(existing, raw_path)

    def list_paths(self, pattern: str) -> list[str]:
        """List the paths that match `pattern`: a directory, a file or a glob."""
        pattern = f"{pattern}/".removeprefix(f"{self._root}/").rstrip("/")
        if is_glob(pattern):
            glob = normalise_path(pattern if "/" in pattern else f"**/{pattern}")
            matches = [path for path in self._files if is_matched(path, [glob])]
            matches += match_globs(self._root, [glob])
        else:
            prefix = f"{self.resolve_path(pattern)}/" if clean_path(pattern) else ""
            matches = [p for p in (*list_files(self._root), *self._files) if f"{p}/".startswith(prefix)]
            if prefix and not matches:
                if not self.has_path(prefix):
                    raise ToolError(f"There is no file or folder {pattern}.")
                # The path exists, so git ignores it.
                matches = match_globs(self._root, [escape_glob(prefix[:-1]), f"{escape_glob(prefix)}**"])
        return sorted(path for path in set(matches) if not f"{path}/".casefold().startswith(self._hidden))

    def has_path(self, path: str) -> bool:
        return path in self._files or (self._root / path).exists()

    def get_text(self, path: str) -> str:
        return self._files[path] if path in self._files else self._read_from_disk(path).text

    def read_tracked(self, path: str) -> str:
        """Return the text of `path`, and record its hash as seen by the model."""
        file = self._context.inputs.originals.get(path) if path in self._files else self._read_from_disk(path)
        if file:
            self._context.update_loop(seen=self._context.loop.seen | {path: file.sha})
        if file and file.warnings:
            inputs = self._context.inputs
            warnings = tuple(dict.fromkeys((*inputs.warnings, *format_warnings(file))))
            self._context.inputs = replace(inputs, warnings=warnings)
        return self._files.get(path, file.text if file else "")

    def claim_path(self, path: str) -> str | None:
        """Add `path` to the step's write set, where conflicts are detected, and return its text."""
        context = self._context
        if path not in context.inputs.hashes:
            self._validate_writable(path)
            hashes, originals = read_write_set(replace(context.step, targets=(path,)), self._root)
            hashes, originals = context.inputs.hashes | hashes, context.inputs.originals | originals
            context.inputs = replace(context.inputs, hashes=hashes, originals=originals)
        return context.files.get(path)

    def require_seen(self, path: str) -> None:
        """Raise ToolError unless the model has read all of the current version of `path`."""
        context = self._context
        if context.loop.seen.get(path) != (current_hash := context.inputs.hashes[path]) and current_hash:
            context.update_loop(seen={p: sha for p, sha in context.loop.seen.items() if p != path})
            raise ToolError(f"Read {path} first: you have not seen it as it is now.")
        if current_hash and context.loop.seen_whole.get(path) != current_hash:
            raise ToolError(f"You have seen only part of {path}, so change it with fs.edit.")

    def store_text(self, path: str, before: str | None, text: str, *, is_rewrite: bool = False) -> None:
        if text == before:
            raise ToolError(f"That leaves {path} as it was.")
        if is_rewrite:  # checked immediately, because no tool deletes a file
            validate_not_empty(path, text)
        validate_content(path, before, text)
        inputs = self._context.inputs
        if is_rewrite and before and path in inputs.guarded_texts:
            self._validate_rewrite(path, before, text)
        files = self._context.loop.files | {path: text}
        if any(other.startswith(f"{path}/") or path.startswith(f"{other}/") for other in files):
            raise ToolError(f"{path} clashes with a file that you wrote: a name is a file or a folder.")
        if sum(map(len, files.values())) > MAX_CHANGED_CHARS:
            raise ToolError(f"A step may write {MAX_CHANGED_CHARS:,} characters in all.")
        self._context.update_loop(files=files)

    def _validate_rewrite(self, path: str, before: str, text: str) -> None:
        """Raise ToolError if `text` omits lines of `before`, which a full rewrite may do by accident."""
        context = self._context
        originals = context.inputs.original_texts
        flagger = Flagger(context.step, Mentions.from_step(context.step, context.hint))
        flags = flagger.flag_changes(originals | {path: before}, context.files | {path: text})
        flags = tuple(f for f in flags if f.path == path and f.is_open and f.kind is not FlagKind.ASSERTION)
        if flags:
            quoted = quote_flags(flags)
            raise ToolError(f"Not written. Keep these lines, or change them with fs.edit.\n{quoted}")

    def _validate_writable(self, path: str) -> None:
        step = self._context.step
        resolve_write_path(self._root, path)
        if path.casefold() in {own_path.casefold() for own_path in self._context.own_files}:
            raise PathError(path, "is the plan or the config, which no step may change")
        if not step.may_write(path):
            allowed = " ".join((*step.targets, *step.target_globs)) or "no file"
            raise PathError(path, f"is outside the targets. You may change: {allowed}")
        if path not in step.writes and is_runner_configuration(path):
            raise PathError(path, "configures the checks, so only a target that names it can change it")
        if is_ignored(self._root, path):
            raise PathError(path, "is ignored by git, so only a target that names it can change it")

    def _resolve_symlinks(self, path: str) -> str:
        return resolve_read_path(self._root, path).relative_to(self._root).as_posix()

    def _read_from_disk(self, path: str) -> TextFile:
        """Read `path`. HTML and writable text files are returned as source, so that edits can match."""
        step, document_format = self._context.step, get_format(path)
        is_writable = step.may_write(path)
        if document_format not in (None, "html") and not (document_format == "eml" and is_writable):
            return read_cached_context(self._root, path, step.encoding)
        data = read_bytes(self._root / path, path, MAX_TARGET_BYTES, "what a tool can read")
        return decode_text_file(path, data) if is_writable else decode_file(path, data, step.encoding)

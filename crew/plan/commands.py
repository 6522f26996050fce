"""Parsing of a check's command line into arguments, classified as paths, patterns or code."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

from crew.workspace.paths import clean_path

_QUOTED_STRING = r"""'[^']*'|"(?:[^"\\]|\\.)*+"|\\."""
_QUOTED_SPAN = re.compile(_QUOTED_STRING, re.DOTALL)
_WORD = re.compile(rf"""(?:{_QUOTED_STRING}|[^ \t\r\n'"\\])++""", re.DOTALL)
_ESCAPED_IN_QUOTES = re.compile(r'\\(["\\])')
_OPERATOR = re.compile(r"[|&;<>`]+|\$[({]|\$[A-Za-z_]\w*|[\r\n]")
_OPTION_VALUE = re.compile(r"--?[\w-]+=|-[A-Za-z](?=[/.~{])")

# For each interpreter: the options that take a program's text, and the other options that take a value.
_INTERPRETERS = {
    "python|pypy": (r"-[bBdEiIOPqsSuv]*c", r"-[WX]"),
    "node|nodejs|bun|deno|tsx|ts-node": (r"-pe|-[ep]|--eval|--print|eval$", r"-r|--(require|import|loader)"),
    "npx": (r"-c|--call", r"-p|--package"),
    "ruby|perl": (r"-[anplw]*[eE]", r"-[rI]"),
    "php": (r"-r", r"-d"),
    "sh|bash|zsh|dash": (r"-[a-z]*c", r"-o"),
}
_INTERPRETER = re.compile(rf"(?:.*/)?(?:{'|'.join(f'({names})' for names in _INTERPRETERS)})[\d.]*")
_GREPS = frozenset({"grep", "egrep", "fgrep", "rg"})


@dataclass(frozen=True, slots=True)
class Command:
    argv: tuple[str, ...]
    operands: tuple[str, ...]  # the arguments and option values that may be paths
    programs: tuple[str, ...]  # the arguments that an interpreter runs as code
    unquoted: str  # the line with each quoted span replaced by NUL
    is_balanced: bool

    @property
    def operator(self) -> str | None:
        match = _OPERATOR.search(self.unquoted)
        return match[0] if match else None

    @property
    def paths(self) -> tuple[str, ...]:
        """The files and directories that the command may read. The empty path is the workspace."""
        return tuple(dict.fromkeys(clean_path(path) for path in map(_extract_path, self.operands) if path))


@lru_cache(maxsize=2**15)
def parse_command(line: str) -> Command:
    """Split `line` by POSIX quoting rules, without expansion. Never raises; pre-flight reports errors."""
    line = line.strip(" \t\r\n")
    argv = tuple(_QUOTED_SPAN.sub(_remove_quotes, word) for word in _WORD.findall(line))
    unquoted = _QUOTED_SPAN.sub("\0", line)
    code = set(_find_code_indexes(argv))
    skip = code.union(_find_pattern_indexes(argv))
    words = (word for index, word in enumerate(argv) if index not in skip and (index or "/" in word[1:]))
    operands = tuple(filter(None, map(_get_operand, words)))
    programs = tuple(argv[index] for index in sorted(code))
    return Command(argv, operands, programs, unquoted, not any(mark in unquoted for mark in "'\"\\"))


def _remove_quotes(span: re.Match[str]) -> str:
    text = span[0]
    if text[0] == "\\":
        return text[1]
    return text[1:-1] if text[0] == "'" else _ESCAPED_IN_QUOTES.sub(r"\1", text[1:-1])


def _get_operand(word: str) -> str:
    if not word.startswith("-"):
        return word
    option = _OPTION_VALUE.match(word)
    return word[option.end() :] if option else ""


def _extract_path(operand: str) -> str:
    path = operand.partition("::")[0]
    if "*" in path:  # some tools expand globs themselves
        return path.partition("*")[0].rpartition("/")[0] or ("." if path.startswith("**") else "")
    return path.removesuffix("/...")  # Go's recursive package pattern


def _find_code_indexes(argv: Sequence[str]) -> Iterator[int]:
    if argv and argv[0] in _GREPS:
        return
    for start, word in enumerate(argv):
        if not (interpreter := _INTERPRETER.fullmatch(word)):
            continue
        takes_code, takes_value = list(_INTERPRETERS.values())[(interpreter.lastindex or 1) - 1]
        index = start + 1
        while index < len(argv) and argv[index] != "-m":
            if option := re.match(takes_code, argv[index]):
                index += option.end() == len(argv[index])
                yield from range(index, min(index + 1, len(argv)))
                if interpreter.lastindex == 1:  # later arguments belong to the Python program
                    return
                index += not (index < len(argv) and re.fullmatch(takes_code, argv[index]))
            elif argv[index].startswith("-"):
                index += 2 if re.fullmatch(takes_value, argv[index]) else 1
            else:
                break


def _find_pattern_indexes(argv: Sequence[str]) -> list[int]:
    """Return the indexes of grep's patterns and option values, and of jq's filter: none is a path."""
    if not argv or (argv[0] not in _GREPS and argv[0] != "jq"):
        return []
    is_grep = argv[0] != "jq"
    patterns: list[int] = []
    positional: list[int] = []
    option_values: list[int] = []
    from_file = False
    words = enumerate(argv[1:], 1)
    for index, word in words:
        if word == "--":
            positional += range(index + 1, len(argv))
            break
        if not word.startswith("-"):
            positional.append(index)
        elif is_grep and (option := re.match(r"-[EFPchilnoqrRsvwxz]*e|--regexp", word)):
            patterns.append(next(words, (index,))[0] if option.end() == len(word) else index)
        elif re.match(r"-[A-Za-z]*f|--file(=|$)|--from-file", word):
            from_file = True
        elif is_grep and re.fullmatch(r"-[A-Za-z]*[ABCm]|--(include|exclude|exclude-dir|max-count)", word):
            option_values.append(next(words, (index,))[0])
    return option_values + (patterns if patterns or from_file else positional[:1])

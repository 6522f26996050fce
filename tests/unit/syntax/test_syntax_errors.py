import pytest
from hypothesis import given
from hypothesis import strategies as st

from crew.syntax.errors import find_syntax_error
from crew.syntax.statements import list_statements, walk_statements


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("a.py", "def f(:\n"),
        ("a.py", "def first[T](items: list[T]) -> T:\n    return (items[0]\n"),
        ("a.py", "f(a=1, 2)\n"),
        ("a.js", "const a = ;\n"),
        ("a.ts", "function f(): void {\n  if (a) {\n}\n"),
        ("a.go", "package a\nfunc f() {\n"),
        ("a.rs", "fn f() { g(1; }\n"),
        ("A.java", "class A { int x = 1 }\n"),
        ("a.c", "int f() { return 1;\n"),
        ("a.cpp", "class A { void f() {};\n"),
        ("A.cs", "class A { void F() { }\n"),
        ("a.rb", "def f\n  1\n"),
        ("data.json", '{"a": 1,}'),
        ("ci.yml", "a: ${{ x }}\n b: [\n"),
    ],
)
def test_certain_error_is_reported(path, text):
    assert find_syntax_error(path, text)


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("a.py", "type Pair[T] = tuple[T, T]\n"),
        ("a.py", "class Box[T = int]:\n    pass\n"),
        ("a.py", 'x = f"{row["a"]}"\n'),
        ("a.py", 'x = t"{a}"\n'),
        ("a.py", "try:\n    pass\nexcept A, B:\n    pass\n"),
        ("a.py", "{% if cli %}\nimport click\n{% endif %}\n"),
        ("a.js", "// @flow\nfunction f(a: ?string) {}\n"),
        ("a.js", "import defer * as a from 'a'\n"),
        ("a.go", "package a\nfunc (t T) Map[U any](u U) {}\n"),
        ("A.java", "import module java.base;\nclass A {}\n"),
        ("a.c", "#ifdef A\nif (a) {\n#else\nif (b) {\n#endif\n}\n"),
        ("a.h", "API_EXPORT int CALL f(void) NOTHROW;\n"),
        ("web/tsconfig.app.json", '{ // strict\n "a": 1,}'),
        (".vscode/settings.json", "// none\n{}"),
        ("service.yaml", "{{- if .Values.on }}\na: {{ .Name }}-b\n{{- end }}\n"),
        ("a.toml", "a = {\n  b = 1,\n}\n"),
    ],
)
def test_uncertain_dialect_is_deferred_to_the_checks(path, text):
    assert find_syntax_error(path, text) is None


FRAGMENTS = [
    "def f(",
    "class A",
    "{",
    "}",
    ":",
    ")",
    "\n",
    "  ",
    "@d",
    "fn g",
    "func (",
    "it('é', ",
    '"""',
    "//",
    "x = ",
]


@given(
    st.sampled_from(["py", "js", "ts", "go", "rs", "java", "c", "cpp", "cs", "rb"]),
    st.lists(st.sampled_from(FRAGMENTS)),
)
def test_any_text_returns_statements_within_its_lines(suffix, fragments):
    path, text = f"a.{suffix}", "".join(fragments)
    find_syntax_error(path, text)
    for statement in walk_statements(list_statements(path, text)):
        assert statement.comment_start <= statement.start <= statement.header <= text.count("\n") + 1

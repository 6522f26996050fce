"""The jobs of benchmarks/results.py. A model wrote them, so their hidden checks are model-labelled.

A hidden check is a Python program that the model never sees. It exits with 0 if the result is right.
"""

import csv
import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

INVOICES = Path(__file__).parents[1] / "examples" / "invoices"


@dataclass(frozen=True)
class Job:
    files: dict[str, str]
    step: dict
    hidden_check: str


def _make_step(target, instructions, *checks, **overrides):
    fields = {"title": target, "instructions": instructions, "target_files": [target]}
    return fields | {"acceptance_checks": list(checks)} | overrides


# A signature, its docstring, its result, and a wrong result that good tests detect.
FUNCTIONS = [
    ("double(n)", "Twice n.", "n * 2", "n + 2"),
    ("is_even(n)", "Whether n is even.", "n % 2 == 0", "True"),
    ("larger(a, b)", "The larger of two numbers.", "a if a > b else b", "b"),
    ("shout(text)", "The text in upper case.", "text.upper()", "text.title()"),
    ("distance(a, b)", "How far apart two numbers are.", "abs(a - b)", "b - a"),
    ("last(items)", "The last item of a list.", "items[-1]", "items[0]"),
    ("count_words(text)", "How many words the text has.", "len(text.split())", "2"),
    ("is_empty(items)", "Whether a list has no items.", "len(items) == 0", "True"),
]


def generate_test_jobs():
    for signature, docstring, correct_body, faulty_body in FUNCTIONS:
        name = signature.partition("(")[0]
        module, target = f"{name}_lib.py", f"test_{name}.py"
        header = f'def {signature}:\n    """{docstring}"""\n    return '
        instructions = (
            f"Write two short pytest tests of {name}, with different inputs. "
            f"Begin with `from {name}_lib import {name}`."
        )
        check = f"python3 -m pytest -q {target}"
        hidden_check = (
            "import subprocess\n"
            f"run = lambda: subprocess.run({check.replace(' -m', ' -B -m').split()}).returncode\n"
            "assert run() == 0\n"
            f"open({module!r}, 'w').write({header + faulty_body!r})\n"
            "assert run() == 1"
        )
        step = _make_step(target, instructions, check, context_files=[module], must_fail_without=module)
        yield Job({module: f"{header}{correct_body}\n"}, step, hidden_check)


def generate_refactor_jobs():
    library = "def get_cfg(key):\n    return key\n\n\ndef read_setting(key):\n    return key\n"
    instructions = "Replace get_cfg with read_setting, in the import and in each call. Change nothing else."
    for number, name in enumerate(["mail", "cache", "queue", "search", "proxy", "store", "chat", "backup"]):
        target = f"{name}_client.py"
        source = (
            f'"""Where the {name} server is."""\n\nfrom config import get_cfg\n\nRETRIES = {number + 2}\n\n\n'
            f'def host():\n    return get_cfg("{name}_host")\n\n\n'
            f'def address():\n    return host() + ":" + get_cfg("{name}_port")\n'
        )
        absence_check = {"run": f"grep -q get_cfg {target}", "expect": "fail"}
        hidden_check = (
            "import ast\n"
            f"wanted = ast.parse({source.replace('get_cfg', 'read_setting')!r})\n"
            f"assert ast.dump(ast.parse(open({target!r}).read())) == ast.dump(wanted)"
        )
        step = _make_step(target, instructions, f"python3 {target}", absence_check)
        yield Job({"config.py": library, target: source}, step, hidden_check)


def generate_extract_jobs():
    schema = json.loads((INVOICES / "schema.json").read_text())
    instructions = (
        "From this invoice, give the name of the firm that sent it, the invoice number, "
        "the date of issue as YYYY-MM-DD, the total to pay and its currency."
    )
    for row in csv.DictReader((INVOICES / "truth.csv").read_text(encoding="utf-8").splitlines()):
        source = row.pop("source")
        if source.endswith((".txt", ".md")):
            target = f"found/{Path(source).stem}.json"
            facts = {key: value.casefold() for key, value in row.items()} | {"total": float(row["total"])}
            hidden_check = f"import json\nassert json.loads(open({target!r}).read().casefold()) == {facts!r}"
            step = _make_step(
                target, instructions, f"test -s {target}", context_files=[source], output_schema=schema
            )
            yield Job({source: (INVOICES / source).read_text(encoding="utf-8")}, step, hidden_check)


# Fictional, so that no model knows them: a product, a property, its value, and a distractor value.
FACTS = [
    ("Quillbase", "default port", "7412", "9035"),
    ("Fernmail", "largest attachment in megabytes", "85", "140"),
    ("Otterqueue", "year of first release", "2014", "2021"),
    ("Plumcache", "default timeout in seconds", "45", "600"),
    ("Larkproxy", "connection limit", "3200", "750"),
    ("Mossdb", "page size in bytes", "6144", "2560"),
    ("Wrenchat", "longest message in characters", "1800", "560"),
    ("Tidevault", "number of days that backups are kept", "93", "28"),
]


def _make_url(product):
    return f"https://{product.lower()}.example/manual"


def get_search_results(query):
    """Return the mock SearXNG hits for `query`: the fact, a distractor, and an irrelevant page."""
    hits = []
    for number, (product, attribute, value, distractor) in enumerate(FACTS):
        if product in query:
            pages = {
                "Brambleworks": f"For Brambleworks, the {attribute} is {distractor}.",
                product: f"For {product}, the {attribute} is {value}.",
                "Forum": f"Has anyone tried {product}? I like its logo.",
            }
            hits = [{"title": name, "url": _make_url(name), "content": text} for name, text in pages.items()]
            hits = hits[number % 3 :] + hits[: number % 3]
    return hits


def generate_research_jobs():
    for product, attribute, value, distractor in FACTS:
        target = f"{product.lower()}.md"
        instructions = (
            f"What is the {attribute} for {product}? Answer in one sentence, then give the URL of its source."
        )
        hidden_check = (
            "import re\n"
            f"text = open({target!r}).read().replace(',', '')\n"
            f"assert re.search(r'\\b{value}\\b', text) and {distractor!r} not in text\n"
            f"assert set(re.findall(r'https?://[\\w.]+/\\w+', text)) == {{{_make_url(product)!r}}}"
        )
        queries = [{"query": f"{product} {attribute}", "fetch_top": 0}]
        step = _make_step(target, instructions, f"grep -q https:// {target}", web_queries=queries)
        yield Job({}, step, hidden_check)


def make_long_module():
    """Return a module of 1,500 lines."""
    return "".join(
        f"def fee_{n}(weight):\n    rate = {1000 + n}\n    return weight * rate\n\n\n" for n in range(300)
    )


def generate_long_file_jobs():
    source = make_long_module()
    for number in range(17, 300, 37):
        target, rate = f"fees_{number}.py", 5000 + number
        expected = source.replace(f"rate = {1000 + number}\n", f"rate = {rate}\n")
        instructions = f"In fee_{number}, change the rate to {rate}."
        check = f'python3 -c "from fees_{number} import *; assert fee_{number}(1) == {rate}"'
        digest = hashlib.sha256(expected.encode()).hexdigest()
        hidden_check = (
            f"import hashlib\nassert hashlib.sha256(open({target!r}, 'rb').read()).hexdigest() == {digest!r}"
        )
        yield Job({target: source}, _make_step(target, instructions, check), hidden_check)


KINDS = {
    "tests": generate_test_jobs,
    "refactor": generate_refactor_jobs,
    "extract": generate_extract_jobs,
    "research": generate_research_jobs,
    "long": generate_long_file_jobs,
}

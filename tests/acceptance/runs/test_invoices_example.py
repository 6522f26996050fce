import csv
import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

EXAMPLE = Path(__file__).parents[3] / "examples" / "invoices"


def test_readme_command_collects_every_invoice(cli):
    generated_files = shutil.ignore_patterns(".crew", "extracted", "invoices.csv")
    shutil.copytree(EXAMPLE, cli.workspace, dirs_exist_ok=True, ignore=generated_files)
    truth = list(csv.DictReader(cli.read_file("truth.csv").splitlines()))

    def reply(call):
        """Identify the invoice from the prompt. Return a wrong total for the first one."""
        (row,) = (row for row in truth if row["number"] in call.prompt)
        assert row["supplier"].casefold() in call.prompt.casefold()
        total = 1 if row is truth[0] else float(row["total"])
        return json.dumps({field: row[field] for field in call.schema["properties"]} | {"total": total})

    cli.intern.reply = reply
    command = re.search(r"^crew (map .*)", cli.read_file("README.md"), re.MULTILINE)[1]
    assert "21 of 21 steps done" in cli.run_crew(*shlex.split(command))
    score = subprocess.check_output([sys.executable, cli.workspace / "score.py"], text=True)
    assert score.splitlines() == [
        "inbox/01.pdf: total is '412.50', not '1'",
        "99 of 100 values and 19 of 20 invoices are right.",
    ]

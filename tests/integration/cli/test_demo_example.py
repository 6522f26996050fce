import json
import shlex
import subprocess
import sys

import pytest

from crew import demo
from crew.errors import CrewError

SOLUTION = {
    "bakery/pricing.py": "def cost(p, n):\n    return dict(baguette=280, croissant=190, muffin=240)[p] * n",
    "bakery/money.py": "def dollars(cents):\n    return f'${cents / 100:.2f}'",
    "orders/order.json": '{"company": "Harbour Books", "product": "croissant", "quantity": 12}',
    "bakery/bill.py": "from .money import dollars\nfrom .pricing import cost\n"
    "def bill(company, product, quantity):\n    return f'{company} owes {dollars(cost(product, quantity))}'",
}


def test_each_check_fails_until_its_step_is_done(tmp_path):
    def run_check(check):
        command = [sys.executable, "-B", *shlex.split(check)[1:]]
        return subprocess.run(command, cwd=tmp_path, capture_output=True).returncode == 0

    demo.copy_example(tmp_path)
    plan = json.loads((tmp_path / "plan.json").read_text())
    for step in plan["steps"]:
        (check,), (target,) = step["acceptance_checks"], step["target_files"]
        assert not run_check(check)
        (tmp_path / target).parent.mkdir(exist_ok=True)
        (tmp_path / target).write_text(SOLUTION[target])
        assert run_check(check)
    assert all(map(run_check, plan["final_checks"]))


def test_non_empty_directory_is_rejected(tmp_path):
    (tmp_path / "README.md").write_text("mine")
    with pytest.raises(CrewError, match="not empty"):
        demo.copy_example(tmp_path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]

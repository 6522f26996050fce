"""CPU time of the validate stage for a whole-file reply, by language, size and kind of change.

python -m benchmarks.gates
"""

import statistics
import time

from crew.plan.step import Step
from crew.step.models import Attempt, Inputs
from crew.step.reply.fences import format_fenced
from crew.step.validate import validate_attempt
from crew.workspace.models import TextFile

TEMPLATES = {
    "a.py": 'def f{0}(items):\n    """Sum batch {1}."""\n    total = sum(items) + {0}\n    return total\n\n',
    "a.ts": "// Sum batch {1}.\nfunction f{0}(items: number[]) {{\n  return sum(items) + {0}\n}}\n\n",
    "a.md": "## Part {0}\n\nBatch {1} is summed\nand + {0} is added.\n\n",
}
CHANGES = {
    "one line": lambda blocks: [blocks[0].replace("+", "-"), *blocks[1:]],
    "one deletion": lambda blocks: [blocks[0].replace("+", "-"), *blocks[1:5], *blocks[6:]],
    "every block": lambda blocks: [block.replace("+", "-").replace("atch", "ulk") for block in blocks],
    "half deleted": lambda blocks: blocks[::2],
    "reversed": lambda blocks: blocks[::-1],
}
LINE_COUNTS = (200, 2_000, 20_000)


def measure_cpu_ms(path, line_count, change):
    """Return the median over distinct files, so that no parse is cached."""
    step, samples = Step("1", 1, path, "Subtract in f0.", (path,), ()), []
    for sample in range(15 if line_count < 1000 else 3):
        blocks = [TEMPLATES[path].format(index, f"{index}-{sample}") for index in range(line_count // 5)]
        inputs = Inputs(originals={path: TextFile(path, "".join(blocks), "")})
        attempt = Attempt(format_fenced("".join(change(blocks))))
        started = time.process_time()
        result = validate_attempt(step, inputs, attempt)
        samples.append((time.process_time() - started) * 1000)
        assert result.files, result.failure
    return statistics.median(samples)


def main():
    print("| File | Change |", " | ".join(f"{count:,} lines" for count in LINE_COUNTS), "|")
    for path in TEMPLATES:
        for name, change in CHANGES.items():
            cells = (f"{measure_cpu_ms(path, count, change):,.1f}" for count in LINE_COUNTS)
            print(f"| {path} | {name} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()

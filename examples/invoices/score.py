"""Compares invoices.csv with truth.csv, and prints each difference and the score."""

import csv
from pathlib import Path


def read_rows(name: str) -> dict[str, dict[str, str]]:
    with Path(__file__).with_name(name).open(encoding="utf-8", newline="") as file:
        return {row.pop("source"): row for row in csv.DictReader(file)}


def is_match(field: str, actual: str, expected: str) -> bool:
    if field == "total":
        return bool(actual) and float(actual) == float(expected)
    return actual.strip().casefold() == expected.casefold()


def main() -> None:
    rows, truth = read_rows("invoices.csv"), read_rows("truth.csv")
    facts = [(source, field, expected) for source, row in truth.items() for field, expected in row.items()]
    wrong = []
    for source, field, expected in facts:
        if not is_match(field, actual := rows.get(source, {}).get(field, ""), expected):
            wrong.append(source)
            print(f"{source}: {field} is {expected!r}, not {actual!r}")
    correct = len(truth) - len(set(wrong))
    print(
        f"{len(facts) - len(wrong)} of {len(facts)} values and {correct} of {len(truth)} invoices are right."
    )


if __name__ == "__main__":
    main()

"""Read JUnit XML."""

import re
from xml.etree import ElementTree

from crew.evidence.results import TestId, TestReport, TestResult, TestStatus, build_report

_STATUS_BY_TAG = {"failure": TestStatus.FAILED, "error": TestStatus.ERROR, "skipped": TestStatus.SKIPPED}
_PARAMETRISED_NAME = re.compile(r"(\w+)(?:\(\))?([\[({/].*)?", re.DOTALL)


def parse_junit(data: bytes) -> TestReport | None:
    """Return None if `data` is not JUnit XML."""
    try:
        root = ElementTree.fromstring(data)
    except (ElementTree.ParseError, LookupError, ValueError):
        return None
    if root.tag not in ("testsuites", "testsuite"):
        return None
    return build_report(map(_parse_case, root.iter("testcase")))


def _parse_case(case: ElementTree.Element) -> TestResult:
    name, parameters = case.get("name", ""), ""
    if match := _PARAMETRISED_NAME.fullmatch(name):
        name, parameters = match[1], match[2] or ""
    statuses = (status for tag, status in _STATUS_BY_TAG.items() if case.find(tag) is not None)
    return TestId(case.get("classname", ""), (name,), parameters), next(statuses, TestStatus.PASSED)

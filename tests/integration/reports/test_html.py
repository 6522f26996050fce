"""The HTML report in a real browser."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

from crew.errors import CrewError
from crew.reports.html import write_html_report
from tests.support.run_factory import INJECTION_TEXT, create_mixed_run


@pytest.fixture(scope="module")
def chromium():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not on PATH")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program) as browser:
        yield browser


@pytest.fixture
def open_report(chromium, tmp_path):
    """Yield a function that opens a generated run's page. Assert no error and no external request."""
    page, problems = chromium.new_page(offline=True), []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda message: problems.append(message.text))
    page.on(
        "request", lambda request: request.url.endswith("run_report.html") or problems.append(request.url)
    )

    def open_report(count, **options):
        page.goto(write_html_report(tmp_path, create_mixed_run(tmp_path, count, **options)).as_uri())
        return page

    yield open_report
    page.close()
    assert problems == []


def test_untrusted_text_is_not_interpreted(open_report):
    page = open_report(5, text=INJECTION_TEXT)
    for summary in page.locator(".step:not([open]) > summary").element_handles():
        summary.click()
    page.locator(".step").last.locator(".diff").wait_for()
    for selector in (
        "h1",
        "#findings",
        ".step",
        ".diff",
        ".check",
        ".attempt li",
        ".attempt pre",
        "td",
        "footer",
    ):
        assert "<script>window.ran=1</script><img" in page.locator(selector).first.text_content(), selector
    assert "\u202e" not in page.locator("main").text_content()
    assert page.evaluate("window.ran") is None
    assert (page.locator("img, a, b").count(), page.locator("script").count()) == (0, 2)


def test_large_run_lists_failures_first_and_every_step_is_reachable(open_report):
    page = open_report(400, every=100)
    assert page.locator(".step > summary .badge").all_text_contents() == ["FAILED"] * 4 + ["DONE"] * 96
    page.click("#more")
    assert page.locator(".step").count() == 200
    page.fill("#search", "module_399.")
    assert "The sum, in cents." in page.locator(".step .diff").inner_text()

    canvas = page.locator("canvas")
    canvas.drag_to(canvas, source_position={"x": 400, "y": 35}, target_position={"x": 500, "y": 35})
    assert page.locator("#reset-zoom").is_visible()
    canvas.hover(position={"x": 600, "y": 35})
    key = page.inner_text("#tooltip").split()[1].removesuffix(":")
    canvas.click(position={"x": 600, "y": 35})
    assert page.locator(".step[open] > summary code").all_text_contents() == [key]


def test_directory_as_output_path_is_rejected(tmp_path):
    with pytest.raises(CrewError, match="cannot be written"):
        write_html_report(tmp_path, create_mixed_run(tmp_path, 1), tmp_path)

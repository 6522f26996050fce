import re
import shutil
import stat

import httpx
import pytest

from crew.errors import CrewError
from crew.serve.guard import MAX_BODY_BYTES
from crew.serve.token import ensure_token, get_token_path


def test_every_route_requires_token(served):
    paths = served.http.get("/openapi.json").json()["paths"]
    routes = [(method, re.sub("{.*}", "x", path)) for path, methods in paths.items() for method in methods]
    routes += [("get", path) for path in ("/", "/docs", "/openapi.json", "/docs/static/start.js", "/none")]
    assert len(routes) > 20
    for method, path in routes:
        for authorization in ("", f"Bearer {served.token}x", "Basic !", served.token):
            response = served.http.request(method, path, headers={"Authorization": authorization})
            assert response.status_code == 401, (method, path, authorization)


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "example.test"}, 403),
        ({"Host": "localhost.example.test:8787"}, 403),
        ({"Host": "localhost:9000"}, 200),
        ({"Host": "[::1]:9000"}, 200),
        ({"Origin": "http://example.test"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "localhost:9000", "Origin": "http://localhost:3000"}, 403),
        ({"Host": "localhost:9000", "Origin": "http://localhost:9000"}, 200),
        ({"Sec-Fetch-Site": "same-site"}, 403),
    ],
)
def test_foreign_host_or_origin_is_rejected(served, headers, status):
    assert served.http.get("/v1/models", headers=headers).status_code == status


@pytest.mark.parametrize("path", ["/runs", "/fleet/v1/chat/completions"])
@pytest.mark.parametrize("chunked", [False, True])
def test_oversized_body_returns_413(served, path, chunked):
    chunks = [b" " * (MAX_BODY_BYTES // 8)] * 9
    response = served.http.post(path, content=iter(chunks) if chunked else b"".join(chunks))
    assert (response.status_code, "32 MB" in response.json()["error"]["cause"]) == (413, True)


@pytest.mark.parametrize("path", ["/runs", "/machines", "/v1/chat/completions", "/fleet/v1/embeddings"])
@pytest.mark.parametrize("body", [b"{", b"[" * 10**5, b"\xff", b'{"workspace": "\\ud800", "model": 1}'])
def test_malformed_body_returns_remediation(served, path, body):
    response = served.http.post(path, content=body, headers={"Content-Type": "application/json"})
    assert response.status_code in (400, 422)
    assert response.json()["error"]["cure"]


def test_token_is_private_and_persistent():
    token = ensure_token()
    assert (ensure_token(), stat.S_IMODE(get_token_path().stat().st_mode)) == (token, 0o600)
    get_token_path().write_text("")
    with pytest.raises(CrewError, match="does not hold a token"):
        ensure_token()
    get_token_path().chmod(0o644)
    with pytest.raises(CrewError, match="Other users"):
        ensure_token()


def test_port_in_use_error_names_option(served):
    assert "--port" in served.cli.run_crew("serve", "--port", httpx.URL(served.url).port, exit_code=1)


@pytest.mark.timeout(300)
def test_docs_page_works_without_external_requests(served):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    from playwright.sync_api import expect, sync_playwright

    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as browser:
        page = browser.new_page(http_credentials={"username": "me", "password": served.token})
        page.set_default_timeout(90_000)
        requested_urls, console_errors = [], []
        page.on("request", lambda request: requested_urls.append(request.url))
        page.on("console", lambda line: line.type == "error" and console_errors.append(line.text))
        page.goto(served.url)
        page.locator('[data-path="/fleet/v1/models"]').click()
        page.get_by_role("button", name="Try it out").click()
        page.get_by_role("button", name="Execute").click()
        expect(page.locator(".live-responses-table")).to_contain_text('"small"', timeout=90_000)
    assert (
        [url for url in requested_urls if not url.startswith((served.url, "data:"))] == console_errors == []
    )

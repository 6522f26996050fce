"""The fetch guards. Every URL here leads to a loopback server that the test started."""

import gzip
import ssl
import threading
import tracemalloc

import pytest
import trustme

from crew.settings.schema import Searxng
from crew.web.address import is_public
from crew.web.download import MAX_REDIRECTS, resolve_host
from crew.web.errors import WebError
from crew.web.fetch import fetch_text
from tests.support.loopback_site import make_endless_page, make_page, make_redirect, run_site

HEAD = b"HTTP/1.0 200 OK\r\nContent-Type: text/plain\r\n"
LOOPBACK = ["127.0.0.1", "localhost", "127.1", "2130706433", "0x7f.0.0.1", "[::ffff:127.0.0.1]", "a@127.1"]


@pytest.fixture
def site():
    with run_site() as site:
        yield site


@pytest.fixture
def private():
    with run_site() as private:
        private.pages["/"] = make_page("secret")
        yield private


def fetch_as_public(url, resolve=lambda _: ["127.0.0.1"], **settings):
    return fetch_text(url, Searxng(**settings), allowed="127.0.0.1".__eq__, resolve=resolve)


def allow_first_hop():
    """Return the real address policy, except that it allows the first address."""
    exceptions = [True]
    return lambda address: exceptions.pop() if exceptions else is_public(address)


def test_html_is_reduced_to_main_text(site):
    prose = "The cache keeps keys and values between tokens. " * 12
    html = (
        f"<html><body><nav>Menu</nav><script>evil()</script><article><p>{prose}</p></article></body></html>"
    )
    site.pages["/"] = make_page(html, "text/html")
    assert fetch_as_public(site.url) == prose.strip()
    assert fetch_as_public(site.url, page_chars=9) == "The cache"


@pytest.mark.parametrize(
    ("body", "content_type"),
    [
        ("\ufeff日本語".encode(), "text/plain"),
        ("日本語".encode("euc-jp"), "Text/Plain; charset=EUC-JP"),
        (
            '<html><meta charset="shift_jis"><body><p>日本語</p></body></html>'.encode("shift_jis"),
            "text/html",
        ),
        ("日本語".encode(), "text/plain; charset=nonsense"),
    ],
)
def test_declared_charset_is_used(site, body, content_type):
    site.pages["/"] = make_page(body, content_type)
    assert fetch_as_public(site.url) == "日本語"


@pytest.mark.parametrize("host", LOOPBACK)
def test_loopback_is_rejected_in_any_notation(private, host):
    with pytest.raises(WebError, match="not a public address"):
        fetch_text(f"http://{host}:{private.server_port}/", Searxng())
    assert not private.requests


@pytest.mark.parametrize("host", LOOPBACK)
def test_redirect_to_loopback_is_rejected(site, private, host):
    site.pages["/"] = make_redirect(f"http://{host}:{private.server_port}/")
    with pytest.raises(WebError, match="not a public address"):
        fetch_text(site.url, Searxng(), allowed=allow_first_hop())
    assert site.requests
    assert not private.requests


def test_name_with_any_loopback_address_is_rejected(private):
    url = f"http://docs.test:{private.server_port}/"
    with pytest.raises(WebError, match="not a public address"):
        fetch_text(url, Searxng(), resolve=lambda _: ["127.0.0.1"])
    with pytest.raises(WebError, match="not a public address"):
        fetch_text(url, Searxng(), allowed=allow_first_hop(), resolve=lambda _: ["127.0.0.1"] * 2)
    assert not private.requests


def test_name_is_resolved_once_and_validated_address_is_used(site):
    site.pages["/"] = make_page("hello")
    lookups = []
    url = f"http://user:password@bücher.test:{site.server_port}/"
    assert fetch_as_public(url, lambda host: lookups.append(host) or ["127.0.0.1"]) == "hello"
    assert lookups == ["xn--bcher-kva.test"]
    assert site.requests[0].headers["Host"] == f"xn--bcher-kva.test:{site.server_port}"
    assert "Authorization" not in site.requests[0].headers


def test_certificate_is_verified_on_every_hop(tmp_path, monkeypatch):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("docs.test").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with run_site(tls) as site:
        url = f"https://docs.test:{site.server_port}/"
        site.pages = {"/": make_page("hello"), "/away": make_redirect(url.replace("docs", "other"))}
        with pytest.raises(WebError, match="CERTIFICATE_VERIFY_FAILED"):
            fetch_as_public(url)
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        assert fetch_as_public(url) == "hello"
        with pytest.raises(WebError, match="mismatch"):
            fetch_as_public(url + "away")


def test_proxy_is_not_used(site, private, monkeypatch):
    for name in ("http_proxy", "all_proxy"):
        monkeypatch.setenv(name, private.url)
    monkeypatch.setenv("no_proxy", "")
    site.pages["/"] = make_page("direct")
    assert fetch_as_public(site.url) == "direct"
    assert not private.requests


def test_redirects_are_followed_up_to_limit(site):
    site.pages = {
        "/loop": make_redirect("/loop"),
        "/a/old": make_redirect("../new"),
        "/new": make_page("moved"),
    }
    with pytest.raises(WebError, match="redirects"):
        fetch_as_public(f"{site.url}/loop")
    assert len(site.requests) == MAX_REDIRECTS + 1
    assert fetch_as_public(f"{site.url}/a/old") == "moved"


def test_other_schemes_are_rejected_before_and_after_redirect(site, tmp_path):
    for url in (tmp_path.as_uri(), site.url.replace("http", "ftp")):
        site.pages["/"] = make_redirect(url)
        for start in (url, site.url):
            with pytest.raises(WebError, match="not an http"):
                fetch_as_public(start)


@pytest.mark.parametrize(
    "url", ["", "http://", "http://[", "http://a.test:x", "http://a.test:99999", "http://xn--/"]
)
def test_malformed_url_raises_web_error(url):
    with pytest.raises(WebError):
        fetch_as_public(url, lambda _: [])


@pytest.mark.parametrize(
    ("answer", "note"),
    [
        (make_page("%PDF", "application/pdf"), "not text: application/pdf"),
        (make_page("x", ""), "no type"),
        (make_page("gone", status=410), "410"),
        (make_page("x", content_encoding="br"), "Content-Encoding"),
        (make_page("not gzip", content_encoding="gzip"), "decompressing"),
        (make_page("", "text/html"), "no readable text"),
        (lambda visit: None, "disconnected"),
    ],
)
def test_page_without_text_reports_cause(site, answer, note):
    site.pages["/"] = answer
    with pytest.raises(WebError, match=note):
        fetch_as_public(site.url)


def test_unbounded_body_is_truncated(site):
    site.pages["/"] = make_endless_page(HEAD + b"\r\n", b"x" * 4096)
    assert fetch_as_public(site.url, max_page_bytes=3000) == "x" * 3000


def test_decompression_stops_at_limit(site):
    site.pages = {
        "/": make_page(gzip.compress(b"x" * 40_000_000), content_encoding="gzip"),
        "/warm": make_page("up"),
    }
    fetch_as_public(f"{site.url}/warm")
    tracemalloc.start()
    try:
        assert fetch_as_public(site.url, max_page_bytes=3000) == "x" * 3000
        assert tracemalloc.get_traced_memory()[1] < 5_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("head", [HEAD + b"\r\n", HEAD + b"X-Slow: "], ids=["body", "headers"])
def test_slow_server_times_out(site, head):
    site.pages["/"] = make_endless_page(head, b"x", interval_seconds=0.02)
    with pytest.raises(WebError, match="not fetched within"):
        fetch_as_public(site.url, timeout=0.4)


def test_hung_dns_lookup_times_out(site):
    release = threading.Event()
    try:
        with pytest.raises(WebError, match="not fetched within"):
            fetch_as_public(site.url, lambda host: release.wait() and resolve_host(host), timeout=0.1)
    finally:
        release.set()


def test_slow_html_extraction_times_out(site):
    cells = "<tr><td colspan=999999999 rowspan=99999999>text" * 300
    site.pages["/"] = make_page(f"<html><body><table>{cells}", "text/html")
    with pytest.raises(WebError, match="not fetched within"):
        fetch_as_public(site.url, timeout=0.7)

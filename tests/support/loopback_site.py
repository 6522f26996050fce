"""A web server on a free loopback port, whose pages are functions."""

import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit


class PageHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append(self)
        with suppress(OSError):  # the client may hang up
            self.server.pages.get(urlsplit(self.path).path, make_page("", status=404))(self)

    do_POST = do_GET  # noqa: N815

    def log_message(self, *_):
        pass


def make_page(body, content_type="text/plain", status=200, **headers):
    def handle_request(handler):
        handler.send_response(status)
        for name, value in {"content_type": content_type, **headers}.items():
            handler.send_header(name.replace("_", "-"), value)
        handler.end_headers()
        handler.wfile.write(body.encode() if isinstance(body, str) else body)

    return handle_request


def make_redirect(location):
    return make_page("", status=302, location=location)


def make_endless_page(head, chunk, interval_seconds=0):
    def handle_request(handler):
        handler.wfile.write(head)
        while not handler.server.closing.wait(interval_seconds):
            handler.wfile.write(chunk)

    return handle_request


@contextmanager
def run_site(tls=None, port=0):
    with ThreadingHTTPServer(("127.0.0.1", port), PageHandler) as site:
        if tls:
            site.socket = tls.wrap_socket(site.socket, server_side=True)
        site.pages, site.requests, site.closing = {}, [], threading.Event()
        site.url = f"http://127.0.0.1:{site.server_port}"
        threading.Thread(target=site.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield site
        finally:
            site.closing.set()
            site.shutdown()

"""Network namespaces that simulate machines. They have no link to the network of the host."""

import ctypes
import secrets
import shutil
import subprocess
from contextlib import contextmanager

import pytest

_CLONE_NEWNET = 0x40000000


def _run_ip(*args):
    subprocess.run(["ip", *args], check=True, capture_output=True)


def _set_namespace(handle):
    if ctypes.CDLL(None, use_errno=True).setns(handle.fileno(), _CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), "setns failed")


class Namespace:
    def __init__(self):
        self.name = f"crew-test-{secrets.token_hex(4)}"
        if not shutil.which("ip"):
            pytest.skip("iproute2 is not installed")
        try:
            _run_ip("netns", "add", self.name)
        except subprocess.CalledProcessError as error:
            pytest.skip(f"cannot create a network namespace: {error.stderr.decode().strip()}")
        self.run_ip("link", "set", "lo", "up")

    def run_ip(self, *args):
        _run_ip("-n", self.name, *args)

    def create_link(self, other, number):
        """Create a veth pair named `link<number>` to `other`, and return the address of `other` on it."""
        link = f"link{number}"
        try:
            self.run_ip("link", "add", link, "type", "veth", "peer", "name", link, "netns", other.name)
        except subprocess.CalledProcessError as error:
            pytest.skip(f"cannot create a veth pair: {error.stderr.decode().strip()}")
        for end, namespace in enumerate((other, self), 1):
            namespace.run_ip("address", "add", f"10.99.{number}.{end}/24", "dev", link)
            namespace.run_ip("link", "set", link, "up")
        return f"10.99.{number}.1"

    @contextmanager
    def enter_namespace(self):
        """Enter the namespace. Sockets, threads and processes that this thread creates stay in it."""
        with open("/proc/thread-self/ns/net") as original, open(f"/run/netns/{self.name}") as target:
            _set_namespace(target)
            try:
                yield
            finally:
                _set_namespace(original)

    def move_server(self, server, port):
        """Restart the scripted `server` on `port` of this namespace's loopback interface."""
        server.stop()
        server.port = port
        with self.enter_namespace():
            server.start()

    def remove(self):
        _run_ip("netns", "delete", self.name)

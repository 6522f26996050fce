"""Ids that are unique across processes, generated without a system call."""

import itertools
import secrets

INSTANCE_ID = secrets.token_hex(8)  # identifies this process in its registration and its lease tokens
_count = itertools.count()


def generate_id() -> str:
    return f"{INSTANCE_ID}.{next(_count):x}"

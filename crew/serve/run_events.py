"""Streams a run's log as server-sent events. An event's id is the log offset at which a client resumes."""

import json
from collections.abc import AsyncGenerator

import anyio
from anyio.to_thread import run_sync

from crew.cluster import embedded
from crew.context import WorkspaceContext
from crew.history.event_log import LogReader
from crew.history.lock import is_locked
from crew.history.run_archive import StoredRun
from crew.serve.streams import encode_event

POLL_SECONDS = 0.1
BATCH_BYTES = 1 << 20


async def iter_run_events(context: WorkspaceContext, record: StoredRun, offset: int) -> AsyncGenerator[bytes]:
    while True:
        # Check liveness before reading, so that the run's last events are not missed.
        is_live = await run_sync(_is_live, context, record)
        chunk, offset = await run_sync(_read_batch, record, offset)
        yield chunk
        if not (chunk or is_live):
            break
        if len(chunk) < BATCH_BYTES and is_live:
            await anyio.sleep(POLL_SECONDS)
    yield encode_event("end", json.dumps({"run_id": record.run_id}))


def _is_live(context: WorkspaceContext, record: StoredRun) -> bool:
    if live := embedded.find_live_run(context.settings, context.workspace):
        return live.id == record.run_id
    return record.is_latest and is_locked(context.workspace)  # Redis may be restarting


def _read_batch(record: StoredRun, offset: int) -> tuple[bytes, int]:
    log, chunk = LogReader(file := record.log_path, offset), bytearray()
    for run_event in log:
        chunk += encode_event(run_event.kind, log.line.decode().rstrip("\n"), log.offset)
        if len(chunk) >= BATCH_BYTES:
            break
    if record.log_path != file:  # the log was archived meanwhile, so the events may be the next run's
        return _read_batch(record, offset)
    return bytes(chunk), log.offset

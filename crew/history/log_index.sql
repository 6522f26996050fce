CREATE TABLE events (
    id INTEGER PRIMARY KEY,  -- offset of the line in run_log.jsonl
    at REAL NOT NULL,
    kind TEXT NOT NULL,
    step TEXT,
    engine TEXT,
    event TEXT NOT NULL      -- the line's JSON
);
CREATE INDEX events_by_kind ON events (kind, engine);

-- One event may end many steps.
CREATE TABLE event_steps (
    step TEXT NOT NULL,
    id INTEGER NOT NULL REFERENCES events,
    PRIMARY KEY (step, id)
) WITHOUT ROWID;

CREATE VIEW calls AS SELECT
    id, at, step, engine,
    json_extract(event, '$.role') AS role,
    json_extract(event, '$.model') AS model,
    json_extract(event, '$.host') AS host,
    json_extract(event, '$.slot') AS slot,
    json_extract(event, '$.paid') AS paid,
    json_extract(event, '$.prompt_tokens') AS prompt_tokens,
    json_extract(event, '$.reply_tokens') AS reply_tokens,
    json_extract(event, '$.cost') AS cost,
    json_extract(event, '$.seconds') AS seconds,
    json_extract(event, '$.cut') AS cut,
    json_extract(event, '$.fault') AS fault,
    json_extract(event, '$.messages') AS messages,
    json_extract(event, '$.reply') AS reply
FROM events WHERE kind = 'model_called';

CREATE VIEW turns AS SELECT
    id, at, step,
    json_extract(event, '$.turn') AS turn,
    json_extract(event, '$.tool') AS tool,
    json_extract(event, '$.arguments') AS arguments,
    json_extract(event, '$.result') AS result,
    json_extract(event, '$.slip') AS slip,
    json_extract(event, '$.seconds') AS seconds
FROM events WHERE kind = 'tool_called';

CREATE VIEW attempts AS SELECT
    id, at, step,
    json_extract(event, '$.attempt') AS attempt,
    json_extract(event, '$.failure.gate') AS gate,
    json_extract(event, '$.failure.cause') AS cause,
    json_extract(event, '$.failure.detail') AS detail,
    json_extract(event, '$.checks') AS checks,
    json_extract(event, '$.verdict') AS verdict,
    json_extract(event, '$.diff') AS diff
FROM events WHERE kind = 'attempt_ended';

CREATE VIEW outcomes AS SELECT
    events.id, at, ended.key AS step,
    json_extract(ended.value, '$.status') AS status,
    json_extract(ended.value, '$.title') AS title,
    json_extract(ended.value, '$.attempts') AS attempts,
    json_extract(ended.value, '$.engine') AS engine,
    json_extract(ended.value, '$.review') AS review,
    json_extract(ended.value, '$.reused') AS reused,
    json_extract(ended.value, '$.ended') - json_extract(ended.value, '$.started') AS seconds
FROM events, json_each(event, '$.outcomes') AS ended WHERE kind = 'steps_ended';

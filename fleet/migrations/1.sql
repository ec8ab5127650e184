-- Capitals that are not SQL stand for each database's own words. Times are seconds since 1970, and 0 is never.

-- One row. `generation` rises with each change to the packs and orders.
CREATE TABLE fleet (
    id BIGINT PRIMARY KEY,
    witness_key TEXT NOT NULL,
    trust TEXT NOT NULL,
    generation BIGINT NOT NULL,
    feed_end BIGINT NOT NULL
);

CREATE TABLE packs (version BIGINT PRIMARY KEY, summary TEXT NOT NULL, rollout BIGINT NOT NULL, envelope TEXT NOT NULL);
CREATE TABLE orders (id TEXT PRIMARY KEY, expires BIGINT NOT NULL, envelope TEXT NOT NULL);

CREATE TABLE invitations (
    id TEXT PRIMARY KEY,
    digest TEXT NOT NULL UNIQUE,
    group_names TEXT NOT NULL,
    expires BIGINT NOT NULL,
    uses BIGINT NOT NULL,
    used BIGINT NOT NULL,
    revoked BIGINT NOT NULL
);
CREATE TABLE tokens (name TEXT PRIMARY KEY, digest TEXT NOT NULL UNIQUE, role TEXT NOT NULL, created BIGINT NOT NULL, revoked BIGINT NOT NULL);
CREATE TABLE logins (digest TEXT PRIMARY KEY, token TEXT NOT NULL, expires BIGINT NOT NULL);

-- `body` holds it all, as JSON. The other columns repeat what queries need.
CREATE TABLE devices (
    id TEXT PRIMARY KEY,
    revision BIGINT NOT NULL,
    status TEXT NOT NULL,
    label TEXT NOT NULL,
    group_names TEXT NOT NULL,
    pack_version BIGINT NOT NULL,
    records BIGINT NOT NULL,
    last_seen BIGINT NOT NULL,
    -- Whether its silence is yet to be noticed.
    expected BIGINT NOT NULL,
    body TEXT NOT NULL
);

-- `lines` is gzip, as the device sent it. `position` is its place in the feed, or 0 until it has one.
CREATE TABLE batches (
    id SERIAL,
    device TEXT NOT NULL,
    baseline BIGINT NOT NULL,
    first_seq BIGINT NOT NULL,
    end_seq BIGINT NOT NULL,
    opens_segment BIGINT NOT NULL,
    received BIGINT NOT NULL,
    position BIGINT NOT NULL,
    checkpoint TEXT NOT NULL,
    lines BYTES NOT NULL,
    UNIQUE (device, baseline, first_seq)
);
CREATE INDEX batches_in_feed ON batches (position, id);
CREATE INDEX segments_by_age ON batches (received) WHERE opens_segment = 1;

-- Which batches hold a word, a rule or a session. `term` is a hash.
CREATE TABLE terms (term BIGINT NOT NULL, batch BIGINT NOT NULL, PRIMARY KEY (term, batch)) KEY_ONLY;

-- The empty rule counts records. Shards keep devices from queueing for one row.
CREATE TABLE denials (
    day BIGINT NOT NULL,
    rule TEXT NOT NULL,
    shard BIGINT NOT NULL,
    blocked BIGINT NOT NULL,
    monitored BIGINT NOT NULL,
    PRIMARY KEY (day, rule, shard)
);

CREATE TABLE alerts (
    id SERIAL,
    device TEXT NOT NULL,
    label TEXT NOT NULL,
    kind TEXT NOT NULL,
    detail TEXT NOT NULL,
    raised BIGINT NOT NULL,
    acknowledged_by TEXT NOT NULL,
    evidence TEXT NOT NULL,
    -- When to try the webhook next, or 0 once it has been taken.
    deliver_at BIGINT NOT NULL,
    attempts BIGINT NOT NULL
);
CREATE INDEX alerts_by_device ON alerts (device, id);
CREATE INDEX alerts_to_deliver ON alerts (deliver_at);

CREATE TABLE actions (id SERIAL, time BIGINT NOT NULL, actor TEXT NOT NULL, action TEXT NOT NULL, subject TEXT NOT NULL, detail TEXT NOT NULL);

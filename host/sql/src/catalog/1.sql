CREATE TABLE components (
    name TEXT NOT NULL,
    version BIGINT NOT NULL,
    -- Both are null once it is deleted. The row stays, so that its version is never given again.
    digest TEXT,
    about TEXT,
    PRIMARY KEY (name, version)
);

CREATE TABLE jobs (
    id TEXT PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,
    -- 0 until its first start has succeeded. A revision above this is one whose fate its checkpoint tells.
    revision BIGINT NOT NULL,
    about TEXT NOT NULL
);

CREATE TABLE revisions (
    job TEXT NOT NULL REFERENCES jobs ON DELETE CASCADE,
    number BIGINT NOT NULL,
    about TEXT NOT NULL,
    PRIMARY KEY (job, number)
);

-- What keeps a component from being deleted. Revision 0 is a shadow run.
CREATE TABLE uses (
    job TEXT NOT NULL REFERENCES jobs ON DELETE CASCADE,
    revision BIGINT NOT NULL,
    component TEXT NOT NULL,
    version BIGINT NOT NULL,
    until BIGINT NOT NULL
);

CREATE TABLE tokens (
    name TEXT PRIMARY KEY,
    digest TEXT NOT NULL UNIQUE,
    about TEXT NOT NULL
);

CREATE TABLE inlets (
    job TEXT NOT NULL REFERENCES jobs ON DELETE CASCADE,
    source TEXT NOT NULL,
    next_line BIGINT NOT NULL,
    PRIMARY KEY (job, source)
);

-- Lines that no checkpoint holds yet.
CREATE TABLE batches (
    job TEXT NOT NULL REFERENCES jobs ON DELETE CASCADE,
    source TEXT NOT NULL,
    next_line BIGINT NOT NULL,
    first_line BIGINT NOT NULL,
    lines BYTEA NOT NULL,
    PRIMARY KEY (job, source, next_line)
);

CREATE TABLE receipts (
    job TEXT NOT NULL REFERENCES jobs ON DELETE CASCADE,
    source TEXT NOT NULL,
    key TEXT NOT NULL,
    digest TEXT NOT NULL,
    first_line BIGINT NOT NULL,
    time BIGINT NOT NULL,
    PRIMARY KEY (job, source, key)
);

CREATE INDEX receipts_by_time ON receipts (time);

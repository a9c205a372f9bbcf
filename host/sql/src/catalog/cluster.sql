CREATE TABLE cluster (
    is_the_one BOOLEAN PRIMARY KEY CHECK (is_the_one),
    about TEXT NOT NULL
);

CREATE TABLE nodes (
    address TEXT PRIMARY KEY,
    -- Another with each start.
    id TEXT NOT NULL,
    -- These two are in milliseconds, by the database's clock.
    renewed BIGINT NOT NULL,
    lease BIGINT NOT NULL,
    about TEXT NOT NULL
);

-- Who holds each job. A row comes before its job, and so goes by the job's name.
CREATE TABLE leases (
    job TEXT PRIMARY KEY,
    node TEXT REFERENCES nodes ON DELETE SET NULL,
    epoch BIGINT NOT NULL
);

CREATE FUNCTION now_ms() RETURNS BIGINT LANGUAGE SQL AS 'SELECT (extract(epoch FROM clock_timestamp()) * 1000)::BIGINT';

-- It follows the clock, so that it goes on rising after the catalog has been restored from a backup.
CREATE FUNCTION epoch_after(last BIGINT) RETURNS BIGINT LANGUAGE SQL AS 'SELECT greatest(last + 1, now_ms())';

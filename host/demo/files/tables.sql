PRAGMA page_size = 512;
CREATE TABLE limits (category TEXT PRIMARY KEY, cents INTEGER NOT NULL);
INSERT INTO limits VALUES ('books', 30000), ('food', 20000), ('games', 15000), ('travel', 90000);

CREATE TABLE shops (id INTEGER PRIMARY KEY, category TEXT NOT NULL);
WITH RECURSIVE ids (id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM ids WHERE id < 100)
INSERT INTO shops SELECT id, (SELECT category FROM limits WHERE rowid = 1 + id % 4) FROM ids;

CREATE TABLE rules (k TEXT PRIMARY KEY, n INTEGER);
INSERT INTO rules VALUES ('a', 1), ('b', 2);
CREATE TABLE customers (id, name);
INSERT INTO customers VALUES ('b', 'Bea');

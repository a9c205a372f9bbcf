/*! SET NAMES utf8mb4 */;
/*! SET sql_mode = 'NO_BACKSLASH_ESCAPES' */;
DROP TABLE IF EXISTS device_config;
CREATE TABLE device_config (device VARCHAR(255) PRIMARY KEY, name TEXT, scale INTEGER, bias INTEGER) /*! CHARACTER SET utf8mb4 */;
INSERT INTO device_config VALUES
('d0', '湿度-0', 10, 39),
('d1', '湿度-1', 6, 54),
('d2', 'Füllstand-2', 10, -84),
('d3', 'pipe 2"-3', 1, 20);

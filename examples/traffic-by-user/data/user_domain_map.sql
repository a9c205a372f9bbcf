/*! SET NAMES utf8mb4 */;
/*! SET sql_mode = 'NO_BACKSLASH_ESCAPES' */;
DROP TABLE IF EXISTS user_domain_map;
CREATE TABLE user_domain_map (domain VARCHAR(255) PRIMARY KEY, userid INTEGER) /*! CHARACTER SET utf8mb4 */;
INSERT INTO user_domain_map VALUES
('v0.example.com', 10000),
('v1.example.com', 10001),
('v2.example.com', 10002);

/*! SET NAMES utf8mb4 */;
/*! SET sql_mode = 'NO_BACKSLASH_ESCAPES' */;
DROP TABLE IF EXISTS ceshi;
CREATE TABLE ceshi (age INTEGER PRIMARY KEY, name TEXT) /*! CHARACTER SET utf8mb4 */;
INSERT INTO ceshi VALUES
(0, '张三0'),
(1, '李四1'),
(2, '王五2'),
(3, 'Zoë3'),
(4, 'O''Brien4'),
(5, 'Ann "Red" Li5'),
(6, 'corp\bob6'),
(7, '𠮷田7');

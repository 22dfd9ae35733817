//! Subqueries in every position, and the plans that they get.

mod generator;
mod plans;
mod queries;
mod random;
mod shapes;
mod statements;

const TABLES: &str = "
    CREATE TABLE cust (id INT, region INT, tags INT[]);
    INSERT INTO cust VALUES (1, 10, [4, 5]), (2, 10, [6]), (3, 20, []), (4, NULL, NULL);
    CREATE TABLE ord (oid INT, cid INT, amt INT);
    INSERT INTO ord VALUES (11, 1, 5), (12, 1, 9), (13, 1, 7), (14, 2, 4), (15, 3, NULL), (16, NULL, 2)";

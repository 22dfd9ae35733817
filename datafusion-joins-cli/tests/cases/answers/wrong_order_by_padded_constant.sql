-- A column that a filter makes constant is NULL in the rows that an outer join pads, so it needs its sort.
-- stock: drops the sort, and the last row is NULL
-- expect: 21
SET datafusion.execution.target_partitions = 1;
CREATE TABLE a AS SELECT * FROM (VALUES (21), (1), (3)) v(k);
CREATE TABLE b AS SELECT * FROM (VALUES (21), (5)) v(k);
SELECT b.k FROM (SELECT * FROM b WHERE k = 21) b FULL JOIN a ON a.k = b.k ORDER BY b.k NULLS FIRST;

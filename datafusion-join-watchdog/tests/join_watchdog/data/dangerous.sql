-- One query a line, each with one dangerous join.
SELECT c_custkey, p_partkey FROM customer, part
SELECT a.o_orderkey, b.o_orderkey FROM orders a JOIN orders b ON a.o_totalprice > b.o_totalprice
SELECT * FROM orders a, orders b WHERE a.o_custkey = a.o_custkey
SELECT s_name, l_comment FROM supplier, lineitem WHERE l_shipmode = 'AIR'
SELECT c_name, o_comment FROM customer, orders WHERE c_mktsegment = 'BUILDING' AND o_orderdate >= DATE '1995-01-01'
SELECT c_name, o_comment FROM customer, orders WHERE o_orderdate BETWEEN DATE '1995-01-01' AND DATE '1995-12-31'
SELECT c_name, p_name FROM customer, part WHERE p_name LIKE '%green%'
SELECT * FROM lineitem JOIN orders ON abs(l_orderkey - o_orderkey) < 5
SELECT * FROM lineitem JOIN orders ON l_orderkey - o_orderkey = 0
SELECT * FROM lineitem JOIN orders ON l_orderkey IN (o_orderkey, o_custkey)
SELECT * FROM lineitem JOIN orders ON l_orderkey IS DISTINCT FROM o_orderkey
SELECT * FROM lineitem RIGHT JOIN orders ON l_orderkey = o_orderkey OR l_partkey = o_custkey
SELECT * FROM lineitem JOIN orders ON CASE WHEN l_tax > 0 THEN l_orderkey = o_orderkey ELSE l_partkey = o_custkey END
SELECT * FROM (SELECT 'x' AS k, l_tax FROM lineitem) l JOIN (SELECT 'x' AS k, o_clerk FROM orders) o USING (k)
SELECT * FROM (SELECT k AS j, l_tax FROM (SELECT 1 AS k, l_tax FROM lineitem)) l LEFT JOIN (SELECT 1 AS k, o_clerk FROM orders) o ON l.j + 1 = o.k + 1
SELECT * FROM (SELECT 1 AS k, o_clerk FROM orders) o JOIN lineitem ON k = l_linenumber
SELECT * FROM lineitem JOIN orders ON l_linestatus = o_orderstatus WHERE o_orderstatus = 'F'
SELECT a.o_orderkey, b.o_orderkey FROM orders a JOIN orders b ON a.o_shippriority = b.o_shippriority
SELECT * FROM (SELECT * FROM lineitem LIMIT 100000) l, (SELECT * FROM orders LIMIT 100000) o
SELECT * FROM (SELECT DISTINCT l_partkey FROM lineitem) l, (SELECT DISTINCT o_custkey FROM orders) o
SELECT * FROM (SELECT c_name FROM customer UNION ALL SELECT s_name FROM supplier) n, part
SELECT * FROM (SELECT o_orderkey, rank() OVER (ORDER BY o_totalprice) AS r FROM orders) o JOIN part ON r < p_size
SELECT DISTINCT ON (l_orderkey) l_orderkey, o_comment FROM lineitem, orders ORDER BY l_orderkey
SELECT o_orderkey, g.value FROM orders, generate_series(1, 100000) g
SELECT r_name FROM region WHERE r_regionkey IN (SELECT l_suppkey - o_custkey FROM lineitem, orders)
SELECT c_name FROM customer WHERE c_acctbal < 0 OR EXISTS (SELECT 1 FROM orders WHERE o_totalprice < c_acctbal)
SELECT n_name FROM nation UNION ALL SELECT c_name || p_name FROM customer, part
SELECT * FROM lineitem, orders, customer, nation WHERE l_orderkey = o_orderkey AND c_nationkey = n_nationkey
WITH RECURSIVE r AS (SELECT c_custkey + p_partkey AS n FROM customer, part UNION ALL SELECT n + 1 FROM r WHERE n < 3) SELECT * FROM r
SELECT * FROM lineitem JOIN orders ON l_orderkey * 0 = o_orderkey * 0
SELECT * FROM lineitem JOIN orders ON l_orderkey - l_orderkey = nullif(o_orderkey, 1) % 1
SELECT * FROM orders WHERE EXISTS (SELECT 1 FROM lineitem WHERE l_tax > 0)

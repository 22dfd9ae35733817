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
SELECT * FROM lineitem, (SELECT DISTINCT lower(c_name) FROM customer) c
SELECT * FROM lineitem, (SELECT o_orderkey / 10 AS bucket, count(*) FROM orders GROUP BY 1) o
SELECT * FROM lineitem, customer WHERE lower(c_mktsegment) = 'building'
SELECT * FROM lineitem, orders WHERE l_orderkey = l_orderkey
SELECT * FROM lineitem JOIN orders ON o_orderkey = o_custkey OR o_orderstatus = 'F'
SELECT * FROM lineitem JOIN orders ON NOT (l_orderkey = o_orderkey)
SELECT * FROM lineitem JOIN orders ON l_orderkey = o_orderkey OR 1 = 1
SELECT * FROM lineitem JOIN orders ON l_extendedprice - o_totalprice > (SELECT avg(c_acctbal) FROM customer)
SELECT * FROM lineitem JOIN orders ON l_linenumber = 1 AND o_shippriority = 0
SELECT * FROM lineitem JOIN part ON starts_with(l_comment, p_name)
SELECT * FROM customer JOIN supplier ON c_acctbal > s_acctbal
SELECT * FROM (SELECT c_name FROM customer) c NATURAL JOIN (SELECT o_clerk FROM orders) o
SELECT * FROM partsupp, part, supplier WHERE ps_suppkey = s_suppkey
SELECT * FROM lineitem LEFT JOIN orders ON o_orderstatus = 'F'
SELECT * FROM orders LEFT ANTI JOIN lineitem ON l_shipdate < o_orderdate
SELECT * FROM (SELECT o_custkey, sum(o_totalprice) AS s FROM orders GROUP BY 1) a JOIN (SELECT o_custkey, sum(o_totalprice) AS s FROM orders GROUP BY 1) b ON a.s < b.s
SELECT * FROM (SELECT o_orderkey FROM orders UNION SELECT l_orderkey FROM lineitem) k, part
SELECT * FROM (SELECT * FROM orders OFFSET 10) o, part
SELECT * FROM (SELECT * FROM orders WHERE o_custkey IN (SELECT c_custkey FROM customer)) o, part
SELECT * FROM (SELECT * FROM customer LEFT JOIN orders ON c_custkey = o_custkey) o, part
SELECT * FROM lineitem, orders WHERE o_totalprice > (SELECT avg(o_totalprice) FROM orders)
SELECT * FROM lineitem, orders WHERE l_quantity < 24 AND o_orderpriority IN ('1-URGENT', '2-HIGH')
SELECT * FROM lineitem, orders WHERE l_shipdate < l_commitdate AND extract(year FROM o_orderdate) = 1995
SELECT * FROM orders WHERE nullif(o_custkey, 1) NOT IN (SELECT nullif(c_custkey, 1) FROM customer)
SELECT * FROM (SELECT 1 AS k, c_name FROM customer UNION ALL SELECT 1, s_name FROM supplier) a JOIN (SELECT 1 AS k, p_name FROM part UNION ALL SELECT 1, o_clerk FROM orders) b USING (k)
SELECT * FROM (SELECT * FROM customer LEFT JOIN orders ON c_custkey = o_custkey WHERE o_orderkey IS NULL) c, lineitem

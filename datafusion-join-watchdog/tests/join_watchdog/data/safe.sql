-- One query a line, none with a dangerous join.
SELECT * FROM lineitem JOIN orders ON l_orderkey = o_orderkey JOIN customer ON o_custkey = c_custkey
SELECT * FROM lineitem a JOIN lineitem b USING (l_orderkey, l_linenumber)
SELECT * FROM lineitem JOIN orders ON l_orderkey = o_orderkey WHERE o_orderkey = 7
SELECT * FROM lineitem JOIN orders ON l_orderkey = o_orderkey AND l_linestatus = o_orderstatus WHERE o_orderstatus = 'F'
SELECT * FROM (SELECT 1 AS k, * FROM lineitem) l JOIN (SELECT 1 AS k, * FROM orders) o ON l.k = o.k AND l_orderkey = o_orderkey
SELECT * FROM (SELECT 1 AS k, l_tax FROM lineitem) l JOIN orders ON k = o_orderkey
SELECT * FROM (SELECT CAST(NULL AS INT) AS k, l_tax FROM lineitem) l JOIN (SELECT CAST(NULL AS INT) AS k, o_clerk FROM orders) o ON l.k = o.k
SELECT * FROM (SELECT random() AS k, l_tax FROM lineitem) l JOIN (SELECT random() AS k, o_clerk FROM orders) o ON l.k = o.k
SELECT * FROM lineitem, orders WHERE o_orderkey = 7
SELECT * FROM lineitem, orders WHERE o_orderkey IN (1, 2, 3, 4, 5, 6, 7)
SELECT * FROM lineitem, orders WHERE o_orderkey BETWEEN 1000 AND 1100
SELECT * FROM lineitem, orders WHERE o_orderkey < 100
SELECT * FROM lineitem, customer WHERE c_name = 'Customer#000000001'
SELECT * FROM lineitem, orders WHERE o_orderdate > DATE '2020-01-01'
SELECT * FROM lineitem, orders WHERE o_comment IS NULL
SELECT * FROM lineitem, orders WHERE o_orderkey = (SELECT max(o_orderkey) FROM orders)
SELECT * FROM lineitem, orders LIMIT 10
SELECT * FROM lineitem, (SELECT * FROM orders ORDER BY o_totalprice DESC LIMIT 10) o
SELECT * FROM orders, (SELECT l_returnflag, l_linestatus, count(*) FROM lineitem GROUP BY 1, 2) l
SELECT * FROM orders, (SELECT DISTINCT l_shipmode FROM lineitem) l
SELECT * FROM orders, (SELECT DISTINCT l_quantity FROM lineitem) l
SELECT * FROM lineitem, (SELECT extract(year FROM o_orderdate) AS y, count(*) FROM orders GROUP BY 1) o
SELECT * FROM lineitem, (SELECT o_custkey % 10 AS b, count(*) FROM orders GROUP BY 1) o
SELECT * FROM orders, (SELECT n_name, n_comment, n_nationkey, count(*) FROM customer JOIN nation ON c_nationkey = n_nationkey GROUP BY 1, 2, 3) n
SELECT * FROM orders, (SELECT l_returnflag, sum(l_tax) FROM lineitem GROUP BY ROLLUP (l_returnflag)) l
SELECT * FROM lineitem, (SELECT * FROM orders JOIN customer ON o_custkey = c_custkey WHERE c_custkey = 7) o
SELECT * FROM lineitem LEFT JOIN nation ON l_suppkey < n_nationkey
SELECT * FROM lineitem WHERE EXISTS (SELECT 1 FROM region WHERE r_regionkey > l_linenumber)
SELECT * FROM lineitem WHERE l_orderkey NOT IN (SELECT o_orderkey FROM orders)
SELECT * FROM nation WHERE nullif(n_nationkey, 1) NOT IN (SELECT nullif(l_suppkey, 1) FROM lineitem)
SELECT * FROM lineitem WHERE NOT EXISTS (SELECT 1 FROM orders WHERE o_orderkey = l_orderkey)
SELECT * FROM orders WHERE EXISTS (SELECT 1 FROM lineitem WHERE l_tax > 0 LIMIT 1)
SELECT DISTINCT ON (o_custkey) o_custkey, l_tax FROM lineitem, orders WHERE l_orderkey + 0 = o_orderkey ORDER BY o_custkey
SELECT l_orderkey FROM lineitem EXCEPT SELECT o_orderkey FROM orders
SELECT * FROM supplier a JOIN supplier b ON a.s_acctbal < b.s_acctbal
SELECT c_name, c_address, c_phone, c_comment, l_tax FROM customer, orders, lineitem WHERE c_custkey = o_custkey AND l_orderkey = o_orderkey AND o_orderdate BETWEEN DATE '1993-10-01' AND DATE '1993-12-31'
SELECT * FROM lineitem, customer WHERE upper(c_name) = 'CUSTOMER#000000001'
SELECT * FROM lineitem, customer WHERE trim(c_name) || c_phone = 'Customer#00000000125-989-741-2988'
SELECT * FROM lineitem, customer WHERE coalesce(nullif(c_phone, ''), 'none') = '25-989-741-2988'
SELECT * FROM lineitem, orders WHERE abs(o_orderkey) = 7
SELECT * FROM lineitem, orders WHERE o_orderkey / 100 = 7
SELECT * FROM lineitem, (SELECT o_orderkey / 1000000 AS bucket, count(*) FROM orders GROUP BY 1) o
SELECT * FROM lineitem, (SELECT DISTINCT CAST(o_totalprice / 10000 AS INT) FROM orders) o
SELECT * FROM orders, (SELECT DISTINCT l_receiptdate - l_shipdate FROM lineitem) l
SELECT * FROM lineitem, (SELECT DISTINCT date_trunc('month', o_orderdate) FROM orders) o
SELECT * FROM lineitem, (SELECT DISTINCT CASE WHEN o_totalprice > 1000 THEN 'large' ELSE 'small' END FROM orders) o
SELECT * FROM lineitem, (SELECT DISTINCT o_orderpriority FROM orders) o
SELECT * FROM lineitem, (SELECT c_nationkey, avg(c_acctbal) FROM customer GROUP BY 1) c
SELECT * FROM lineitem, (SELECT * FROM (SELECT o_orderkey, row_number() OVER (ORDER BY o_totalprice) AS n FROM orders) WHERE n <= 5) o
SELECT * FROM lineitem, (SELECT min(o_orderdate) AS a FROM orders) a, (SELECT max(c_acctbal) AS b FROM customer) b
SELECT * FROM lineitem, (SELECT o_orderstatus FROM orders UNION SELECT l_linestatus FROM lineitem) s
SELECT * FROM lineitem, nation, region
SELECT * FROM lineitem JOIN partsupp ON l_partkey = ps_partkey AND l_suppkey = ps_suppkey
SELECT * FROM lineitem JOIN partsupp ON l_suppkey = ps_suppkey WHERE ps_suppkey = 5
SELECT * FROM lineitem JOIN supplier ON l_suppkey = s_suppkey
SELECT * FROM lineitem JOIN part ON l_partkey = p_partkey WHERE p_size = 15
SELECT * FROM lineitem JOIN orders ON l_orderkey = o_orderkey WHERE o_orderstatus = 'F'
SELECT * FROM orders JOIN customer ON o_custkey = c_custkey WHERE c_mktsegment = 'BUILDING'
SELECT * FROM lineitem JOIN orders ON NOT (l_orderkey <> o_orderkey)
SELECT * FROM lineitem JOIN orders ON l_orderkey IN (o_orderkey)
SELECT * FROM lineitem JOIN orders ON coalesce(nullif(l_orderkey, 1), -1) = coalesce(nullif(o_orderkey, 1), -2)
SELECT * FROM lineitem LEFT JOIN orders ON false
SELECT * FROM lineitem FULL JOIN orders ON l_orderkey = o_orderkey AND l_shipdate > o_orderdate
SELECT * FROM orders WHERE o_totalprice > 500000 OR o_orderkey IN (SELECT l_orderkey FROM lineitem)
SELECT * FROM lineitem WHERE EXISTS (SELECT 1 FROM region WHERE r_name = 'ASIA')
SELECT * FROM lineitem JOIN orders ON l_orderkey >= o_orderkey AND l_orderkey <= o_orderkey
SELECT * FROM (SELECT 1 AS k, c_custkey AS id FROM customer UNION ALL SELECT 2, p_partkey FROM part) a JOIN (SELECT 1 AS k, o_custkey AS id FROM orders UNION ALL SELECT 2, l_partkey FROM lineitem) b USING (k, id)
SELECT * FROM (SELECT 1 AS k UNION ALL SELECT 2) a JOIN lineitem ON k = l_linenumber

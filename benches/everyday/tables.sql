-- The tables of a made-up web shop, in DuckDB's SQL. Unlike TPC's, its keys are text or sparse, and its
-- values are skewed. `scaled(n)` and `seed()` come from comparison/everyday.py.
CREATE MACRO users() AS scaled(400000);
CREATE MACRO products() AS scaled(100000);
CREATE MACRO events() AS scaled(6000000);
CREATE MACRO ranges() AS scaled(200000);
CREATE MACRO quotes() AS scaled(1000000);
CREATE MACRO whole_year() AS 365 * 86400::BIGINT;
CREATE MACRO pick(i, salt, n) AS (hash(md5_number(concat(seed(), '/', salt, '/', i))) % n::UBIGINT)::BIGINT;
CREATE MACRO skewed(i, salt, n) AS floor(n * pow(pick(i, salt, 1000000) / 1e6, 3))::BIGINT;
CREATE MACRO user_key(i) AS md5('user' || i)::UUID::VARCHAR;
CREATE MACRO product_key(i) AS pick(i, 'product', 9000000000000000);
CREATE MACRO moment(seconds) AS TIMESTAMP '2025-01-01' + to_seconds(seconds);

CREATE VIEW users AS
SELECT user_key(i) AS user_id, 'u' || i || '@example.com' AS email, '+1' || (2000000000 + i * 7) AS phone,
    'C' || skewed(i, 1, 200) AS country, ['free', 'free', 'free', 'team', 'pro'][1 + pick(i, 2, 5)] AS tier,
    moment(pick(i, 3, whole_year())) AS joined, repeat(md5('bio' || i), 4) AS bio
FROM range(users()) t(i);

CREATE VIEW leads AS
SELECT i AS lead_id,
    CASE WHEN pick(i, 4, 10) < 8 THEN 'u' || pick(i, 5, 2 * users()) || '@example.com' END AS email,
    CASE WHEN pick(i, 6, 10) < 6 THEN '+1' || (2000000000 + 7 * pick(i, 7, 2 * users())) END AS phone
FROM range(users() // 4) t(i);

CREATE VIEW tier_history AS
SELECT user_key(i // 4) AS user_id, moment(i % 4 * (whole_year() // 4)) AS valid_from,
    moment((i % 4 + 1) * (whole_year() // 4)) AS valid_to, pick(i, 8, 5) AS level
FROM range(4 * users()) t(i);

CREATE VIEW products AS
SELECT product_key(i) AS product_id, 'category ' || pick(i, 9, 300) AS category,
    'brand ' || skewed(i, 10, 5000) AS brand, 100 + pick(i, 11, 1000000) AS cents
FROM range(products()) t(i);

CREATE VIEW events AS
SELECT i AS event_id, user_key(skewed(i, 12, users())) AS user_id, product_key(skewed(i, 13, products())) AS product_id,
    moment(i * whole_year() // events()) AS happened, pick(i, 14, 4294967296) AS ip, 'X' || skewed(i, 15, 20) AS currency,
    CASE WHEN pick(i, 16, 20) = 0 THEN 'buy' WHEN pick(i, 16, 20) < 4 THEN 'cart' ELSE 'view' END AS kind,
    pick(i, 17, 10000) AS amount, 'https://example.com/p/' || md5('url' || i) AS url
FROM range(events()) t(i);

CREATE VIEW ip_ranges AS
SELECT i * (4294967296 // ranges()) AS low, low + pick(i, 18, 4294967296 // ranges()) AS high,
    'C' || pick(i, 19, 200) AS country
FROM range(ranges()) t(i) ORDER BY pick(i, 20, ranges());

CREATE VIEW rates AS
SELECT 'X' || i % 20 AS currency, moment(i // 20 * 3600) AS valid_from, moment((i // 20 + 1) * 3600) AS valid_to,
    50 + pick(i, 21, 100) AS rate
FROM range(20 * 365 * 24) t(i);

CREATE VIEW quotes AS
SELECT 'X' || i % 20 AS currency, moment(i * whole_year() // quotes()) AS quoted, 50 + pick(i, 22, 100) AS rate
FROM range(quotes()) t(i);

CREATE VIEW campaigns AS
SELECT i AS campaign_id, moment(pick(i, 23, whole_year())) AS starts,
    moment(pick(i, 23, whole_year()) + 600 + pick(i, 24, 14400)) AS ends
FROM range(3000) t(i);

CREATE VIEW bookings AS
SELECT i AS booking_id, pick(i, 25, 40) AS room, moment(pick(i, 26, whole_year())) AS starts,
    moment(pick(i, 26, whole_year()) + 300 + pick(i, 27, 1800)) AS ends
FROM range(scaled(600000)) t(i);

CREATE VIEW follows AS
SELECT DISTINCT pick(i, 28, users() // 4) AS follower, skewed(i, 29, users() // 4) AS followed
FROM range(scaled(1500000)) t(i) ORDER BY pick(follower, followed, scaled(1500000));

CREATE VIEW orders_csv AS SELECT event_id, user_id, product_id, amount FROM events WHERE kind <> 'view';

CREATE VIEW vip_csv AS SELECT user_id, country FROM users WHERE pick(user_id, 30, 500) = 0;

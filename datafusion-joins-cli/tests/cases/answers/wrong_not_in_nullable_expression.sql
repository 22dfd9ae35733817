-- NULL NOT IN a list that has rows is unknown, so the row of value 1 does not qualify.
-- stock: returns 5
-- expect: 4
SELECT count(*) AS n FROM range(5) a WHERE nullif(a.value, 1) NOT IN (SELECT value + 100 FROM range(3));

SELECT count(*), sum(e.amount * q.rate) FROM events e ASOF LEFT JOIN quotes q ON e.currency = q.currency AND e.happened >= q.quoted;

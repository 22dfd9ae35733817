SELECT count(*) FROM (FROM events WHERE kind = 'buy') e ASOF LEFT JOIN ip_ranges r ON e.ip >= r.low WHERE (e.ip <= r.high) IS NOT TRUE;

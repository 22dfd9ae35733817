SELECT count(*), count(DISTINCT r.country) FROM (FROM events WHERE kind = 'buy') e ASOF JOIN ip_ranges r ON e.ip >= r.low WHERE e.ip <= r.high;

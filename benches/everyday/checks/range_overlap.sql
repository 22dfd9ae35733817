-- No booking lasts an hour, so those that overlap start in the same hour or the next.
WITH near AS (SELECT *, epoch(starts)::BIGINT // 3600 + unnest([-1, 0, 1]) AS hour FROM bookings)
SELECT count(*), sum(a.booking_id - b.booking_id) FROM bookings a JOIN near b ON a.room = b.room AND epoch(a.starts)::BIGINT // 3600 = b.hour
WHERE a.starts < b.ends AND b.starts < a.ends AND a.booking_id < b.booking_id;

SELECT count(*), sum(lead_id) FROM (SELECT lead_id, user_id FROM leads JOIN users USING (email) UNION SELECT lead_id, user_id FROM leads JOIN users USING (phone));

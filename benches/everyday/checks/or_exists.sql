SELECT count(*) FROM leads ANTI JOIN users a USING (email) ANTI JOIN users b USING (phone);

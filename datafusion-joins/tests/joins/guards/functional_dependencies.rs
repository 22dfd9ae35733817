//! Columns that are taken for keys.

use datafusion::functions_aggregate::expr_fn::count;
use datafusion::prelude::{col, lit};

use super::{Tables, rows};

const TABLES: &str = "
    CREATE TABLE acct (mail INT UNIQUE, tier INT) AS VALUES (1, 1), (NULL, 3), (NULL, 2);
    CREATE TABLE cust (id INT PRIMARY KEY, region INT) AS VALUES (1, 10), (2, 10), (3, 20);
    CREATE TABLE ord (cid INT, amt INT) AS VALUES (1, 9), (1, 5), (1, 7), (2, 4)";

#[tokio::test]
async fn a_unique_column_holds_many_nulls() {
    let tables = Tables::new(TABLES).await;
    for (query, expected) in [
        ("SELECT count(*) FROM (SELECT DISTINCT mail FROM acct)", "2"),
        (
            "SELECT count(*) FROM (SELECT DISTINCT mail, tier FROM acct)",
            "3",
        ),
        (
            "SELECT count(*) OVER (ORDER BY mail) AS n FROM acct ORDER BY n",
            "1 3 3",
        ),
        ("SELECT tier FROM acct ORDER BY mail, tier", "1 2 3"),
        (
            "SELECT count(*) FROM acct JOIN cust ON tier = id GROUP BY mail, tier",
            "1 1 1",
        ),
    ] {
        tables.corrects(query, expected).await;
    }
}

#[tokio::test]
async fn a_group_by_a_unique_column_has_no_other_keys() {
    let tables = Tables::new(TABLES).await;
    let query = "SELECT mail, count(*) FROM acct GROUP BY mail ORDER BY mail";
    tables.gives(query, "1,1 NULL,2").await;
    let ctx = &tables.ours[0];
    rows(ctx, &format!("PREPARE p AS {query}")).await.unwrap();
    assert_eq!(rows(ctx, "EXECUTE p").await.unwrap(), "1,1 NULL,2");

    let frame = ctx.table("acct").await.unwrap();
    let groups = frame.aggregate(vec![col("mail")], vec![count(lit(1)).alias("n")]);
    let groups = groups.unwrap().select_columns(&["mail", "n"]).unwrap();
    assert_eq!(groups.collect().await.unwrap()[0].num_rows(), 2);
}

#[tokio::test]
async fn a_key_that_is_repeated_is_no_key() {
    let tables = Tables::new(TABLES).await;
    for repeated in [
        "SELECT cid, unnest(l) AS amt FROM (SELECT cid, array_agg(amt) AS l FROM ord GROUP BY cid)",
        "SELECT id AS cid, amt FROM cust JOIN ord ON id = cid GROUP BY id, amt",
    ] {
        let query = format!("SELECT count(*) FROM cust LEFT JOIN ({repeated}) u ON u.cid = id");
        tables.corrects(&query, "5").await;
        for (query, expected) in [
            ("SELECT count(*) FROM (SELECT DISTINCT cid FROM u)", "2"),
            (
                "SELECT count(*) OVER (ORDER BY cid) AS n FROM u ORDER BY n",
                "3 3 3 4",
            ),
            ("SELECT amt FROM u ORDER BY cid, amt", "5 7 9 4"),
            ("SELECT count(*) FROM u GROUP BY cid, amt", "1 1 1 1"),
            ("SELECT count(*) FROM u GROUP BY cid ORDER BY cid", "3 1"),
        ] {
            let query = format!("WITH u AS ({repeated}) {query}");
            tables.gives(&query, expected).await;
        }
    }
}

#[tokio::test]
async fn a_true_key_still_removes_a_join() {
    let tables = Tables::new(TABLES).await;
    for query in [
        "SELECT sum(amt) FROM ord LEFT JOIN cust ON id = cid",
        "SELECT sum(amt) FROM ord LEFT JOIN (SELECT id, region FROM cust GROUP BY id, region) ON id = cid",
    ] {
        tables.gives(query, "25").await;
        assert!(!tables.plan(query).await.contains("Join"), "{query}");
    }
}

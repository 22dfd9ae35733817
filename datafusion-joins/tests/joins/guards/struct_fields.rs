//! Fields of structs that are read above a join.

use super::Tables;

const SPANS: &str = "CREATE TABLE span AS
    SELECT i AS id, i * 10 AS ms, named_struct('usr', i % 2, 'op', i % 3) AS attr FROM range(6) t(i)";

#[tokio::test]
async fn a_column_that_is_computed_under_its_own_name_is_kept() {
    let tables = Tables::new(SPANS).await;
    let query = "SELECT sum(ms), sum(attr['op'])
        FROM (SELECT id, -ms AS ms, attr FROM span WHERE ms > 0) JOIN range(4) r(j) ON id = j";
    tables.corrects(query, "-60,3").await;
}

#[tokio::test]
async fn a_self_join_reads_fields_of_both_sides() {
    let tables = Tables::new(SPANS).await;
    let query = "SELECT max(c) FROM (SELECT p.attr['usr'], count(*) AS c
        FROM span p LEFT JOIN span k ON p.id = k.id WHERE k.attr['op'] IS NOT NULL GROUP BY 1)";
    tables.corrects(query, "3").await;
}

#[tokio::test]
async fn other_fields_are_still_pushed_down() {
    let tables = Tables::new(SPANS).await;
    let query = "SELECT sum(attr['op']) FROM span JOIN range(4) r(j) ON id = j";
    tables.gives(query, "3").await;
    let plan = tables.plan(query).await;
    assert!(plan.find("Join") < plan.find("get_field"), "{plan}");
}

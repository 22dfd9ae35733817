//! CSV and JSON files as people save them.

use crate::dfjoin::{Dfjoin, Outcome};

const ROWS: &str = "id,name\n1,tea\n2,milk\n";

fn query(name: &str, contents: &str, sql: &str) -> Outcome {
    let dfjoin = Dfjoin::new();
    dfjoin.write(name, contents);
    dfjoin.csv(&["-c", sql])
}

#[test]
fn every_spelling_gives_the_rows_of_a_clean_file() {
    let lines = "{\"id\":1,\"name\":\"tea\"}\n{\"id\":2,\"name\":\"milk\"}\n";
    let array = r#" [{"id":1,"name":"tea"}, {"id":2,"name":"milk"}]"#;
    let dfjoin = Dfjoin::new();
    let mut statements = Vec::new();
    for (name, contents) in [
        ("semicolons.csv", "id;name\n1;tea\n2;milk\n"),
        ("pipes.csv", "id|name\r\n1|tea\r\n2|milk\r\n"),
        ("spaced.csv", "\nid;name\n\n1;tea\n;\n2;milk\n;\n"),
        ("tabs.tsv", "id\tname\n1\ttea\n2\tmilk\n"),
        ("windows.csv", "id,name\r\n1,tea\r\n2,milk\r\n"),
        ("padded.csv", "\u{feff} ID , Name\n1,tea\n2,milk\n"),
        ("gaps.csv", "\nid,name\n\n1,tea\n,\n2,milk\n,\n"),
        ("lines.jsonl", lines),
        ("more.ndjson", lines),
        ("array.json", array),
    ] {
        dfjoin.write(&format!("data/{name}"), contents);
        let table = name.split('.').next().unwrap();
        for source in [format!("'data/{name}'"), format!("\"{table}\"")] {
            statements.push(format!(
                "SELECT id + 0 AS id, name FROM {source} ORDER BY id"
            ));
        }
    }
    let copy = "COPY (SELECT * FROM 'data/tabs.tsv') TO 'data/packed.csv.gz' STORED AS CSV \
        OPTIONS ('format.compression' 'gzip')";
    dfjoin.csv(&["-c", copy]).ok();
    statements.push("SELECT * FROM packed ORDER BY id".into());
    let output = dfjoin.csv(&["--tables", "data", "-c", &statements.join(";")]);
    assert_eq!(output.ok(), ROWS.repeat(statements.len()));
}

#[test]
fn a_title_above_the_header_is_named() {
    for title in ["Prices of 2026", "Prices of 2026,", "\"Prices of 2026\""] {
        let rows = format!("{title}\n{ROWS}3,salt\n");
        query("t.csv", &rows, "SELECT * FROM 't.csv'").fails_with("looks like a title");
    }
}

#[test]
fn two_separators_that_both_fit_need_the_option() {
    let rows = "name;price, EUR\nx;2,5\ny;3,5\nz;4,75\n";
    query("t.csv", rows, "SELECT * FROM 't.csv'").fails_with("format.delimiter");
    let sql =
        "CREATE EXTERNAL TABLE t STORED AS CSV LOCATION 't.csv' OPTIONS ('format.delimiter' ';');
        SELECT max(name) m FROM t";
    assert_eq!(query("t.csv", rows, sql).ok(), "m\nz\n");
}

#[test]
fn one_column_is_not_split_at_what_its_values_hold() {
    for rows in ["tags\na;b\nc;d\ne;f\n", "name\n\"Doe, J\"\n\"Roe, R\"\n"] {
        assert_eq!(query("t.csv", rows, "SELECT * FROM 't.csv'").ok(), rows);
    }
}

#[test]
fn a_json_array_is_not_split_among_partitions() {
    let sql = "SET datafusion.optimizer.repartition_file_min_size = 1;
        SET datafusion.execution.target_partitions = 3; SELECT sum(id) n FROM 't.json'";
    let outcome = query("t.json", r#"[{"id":1}, {"id":2}, {"id":4}]"#, sql);
    assert_eq!(outcome.ok(), "n\n7\n");
}

#[test]
fn a_script_may_take_a_text_files_name_and_drop_it() {
    let sql = "CREATE EXTERNAL TABLE t STORED AS CSV LOCATION 't.csv' OPTIONS ('null_regex' 'tea');
        SELECT count(name) n FROM t; DROP TABLE t";
    let dfjoin = Dfjoin::new();
    dfjoin.write("t.csv", ROWS);
    assert_eq!(dfjoin.csv(&["--tables", ".", "-c", sql]).ok(), "n\n1\n");
}

#[test]
fn keys_with_leading_zeros_are_text_unless_the_columns_are_listed() {
    let rows = format!("k,share\n{}007,0.5\n07,0\n7,0\n", "1,0.25\n".repeat(2000));
    let join =
        "SELECT count(*) n, sum(a.share) s FROM t a JOIN t b USING (k) WHERE a.share <> 0.25";
    for (columns, expected) in [("", "3,0.5"), ("(k INT, share DOUBLE)", "9,1.5")] {
        let sql =
            format!("CREATE EXTERNAL TABLE t {columns} STORED AS CSV LOCATION 't.csv'; {join}");
        assert_eq!(
            query("t.csv", &rows, &sql).ok(),
            format!("n,s\n{expected}\n")
        );
    }
}

#[test]
fn line_breaks_in_values_survive_a_parallel_scan() {
    let rows = format!("id,note\n{}", "1,\"a\n2,b\"\n".repeat(100));
    let sql = "SET datafusion.optimizer.repartition_file_min_size = 1;
        SET datafusion.execution.target_partitions = 7; SELECT sum(id) n FROM 't.csv'";
    assert_eq!(query("t.csv", &rows, sql).ok(), "n\n100\n");
}

#[test]
fn options_win_and_a_null_regex_is_read() {
    for columns in ["", "(a INT, b TEXT)"] {
        let sql = format!(
            "CREATE EXTERNAL TABLE t {columns} STORED AS CSV LOCATION 't.csv' \
             OPTIONS ('format.null_regex' '^NA$', 'format.delimiter' '|');
             SELECT sum(a) a, count(b) b FROM t"
        );
        let outcome = query("t.csv", "a|b\n1|x,y,z\nNA|NA\n2|x,y,z\n", &sql);
        assert_eq!(outcome.ok(), "a,b\n3,2\n");
    }
}

#[test]
fn a_natural_join_does_not_become_a_product_by_letter_case() {
    let (file, rows) = ("t.csv", "Carrier\nAA\nUA\n");
    let join = |key| format!("SELECT count(*) n FROM 't.csv' NATURAL JOIN (SELECT 'AA' AS {key})");
    assert_eq!(query(file, rows, &join("carrier")).ok(), "n\n1\n");
    query(file, rows, &join("\"Carrier\"")).fails_with("differ only in letter case");
}

#[test]
fn an_empty_result_keeps_its_header_or_brackets() {
    let sql = "SET datafusion.execution.batch_size = 9; SELECT 1 AS \"a,b\", [1] AS c WHERE false";
    for (format, text) in [
        ("csv", "\"a,b\",c\n"),
        ("tsv", "a,b\tc\n"),
        ("json", "[]\n"),
    ] {
        let outcome = Dfjoin::new().run(&["-q", "--format", format, "-c", sql]);
        assert_eq!(outcome.ok(), text);
    }
}

#[test]
fn semi_and_anti_joins_need_no_side() {
    for (kind, rows) in [("SEMI", "2"), ("ANTI", "1")] {
        for condition in ["ON a.id = b.k", "USING (id)"] {
            let sql =
                format!("SELECT a.id FROM 't.csv' a {kind} JOIN (SELECT 2 k, 2 id) b {condition}");
            assert_eq!(query("t.csv", ROWS, &sql).ok(), format!("id\n{rows}\n"));
        }
    }
}

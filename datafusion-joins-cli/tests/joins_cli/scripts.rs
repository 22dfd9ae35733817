//! SQL from files, `-c` and a pipe.

use crate::dfjoin::{Dfjoin, Outcome};

const SCRIPT: &str = "#!/usr/bin/env dfjoin
-- it's a comment; with a semicolon
SELECT 'a;
--b' AS \"é;\"; /* ; */ SELECT 2 AS n; -- trailing
SELECT 3 AS n
-- no last semicolon";

#[test]
fn files_run_however_they_were_saved() {
    let windows = format!("\u{feff}{}", SCRIPT.replace('\n', "\r\n"));
    let utf16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let dfjoin = Dfjoin::new();
    for bytes in [
        SCRIPT.into(),
        SCRIPT.replace('\n', "\r").into_bytes(),
        windows.into_bytes(),
        utf16,
    ] {
        dfjoin.write("my script.sql", bytes);
        assert_eq!(
            dfjoin.csv(&["-f", "my script.sql"]).ok(),
            "é;\n\"a;\n--b\"\nn\n2\nn\n3\n"
        );
    }
}

#[test]
fn a_failed_statement_ends_the_run() {
    let sql = "SELECT 1 AS n;\n\nSELECT nothing;\nSELECT 2 AS n;";
    let dfjoin = Dfjoin::new();
    dfjoin.write("q.sql", sql);
    assert_eq!(
        dfjoin.csv(&["-f", "q.sql"]).fails_with("q.sql:3: "),
        "n\n1\n"
    );
    assert_eq!(
        dfjoin.csv(&["-c", sql, "SELECT 3"]).fails_with("nothing"),
        "n\n1\n"
    );
}

#[test]
fn an_unreadable_file_stops_the_run_before_it_starts() {
    let dfjoin = Dfjoin::new();
    dfjoin.write("good.sql", "SELECT 1");
    dfjoin.write("latin1.sql", b"SELECT 1;\nSELECT '\xe9';");
    assert_eq!(
        dfjoin
            .csv(&["-f", "good.sql", "gone.sql"])
            .fails_with("gone.sql"),
        ""
    );
    assert_eq!(
        dfjoin
            .csv(&["-f", "latin1.sql"])
            .fails_with("line 2 is not UTF-8"),
        ""
    );
}

#[test]
fn a_change_of_dialect_applies_to_the_next_statement() {
    let sql = r"SET datafusion.sql_parser.dialect = 'mysql'; SELECT 'a\';b' AS s; SELECT 2 AS n";
    assert_eq!(Dfjoin::new().csv(&["-c", sql]).ok(), "s\na';b\nn\n2\n");
}

#[test]
fn piped_input_is_a_repl_that_reports_failure_at_the_end() {
    let dfjoin = Dfjoin::new();
    dfjoin.write(".datafusionrc", "CREATE TABLE t AS SELECT 1 AS n;");
    dfjoin.write("more.sql", "SELECT 2 AS n");
    let input = "SELECT *\nFROM t;\nSELECT nothing;\n\\i more.sql\n-- it's last\nSELECT 3 AS n";
    let outcome = Outcome::of(&mut dfjoin.command(&["--format", "csv"]), input);
    assert_eq!(
        outcome.fails_with("1 statement(s) failed"),
        "n\n1\nn\n2\nn\n3\n"
    );
    assert_eq!(
        Outcome::of(&mut dfjoin.command(&[]), "\\q\nSELECT 1;").ok(),
        ""
    );
}

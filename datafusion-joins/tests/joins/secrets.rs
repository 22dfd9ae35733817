//! What is taken for a secret, and that an application's `EXPLAIN` shows none.

use datafusion::arrow::util::pretty::pretty_format_batches;
use datafusion::prelude::SessionContext;
use datafusion_joins_common::secrets::{Secrets, redact_sql};

#[test]
fn secrets_are_found_however_a_statement_is_spelled() {
    let secret = ["hush", "a/b+c=", "é"];
    for template in [
        "COPY t TO 'x' OPTIONS ('aws.secret_access_key' '@', 'aws.region' 'eu')",
        "COPY t TO 'x' options /* ) */ ( -- it's\n AWS.Session_Token @ , delimiter ';')",
        "COPY t TO 'x' OPTIONS ('gcp.service_account_key' '{\"a\": \"@\", \"b\": ''),''}')",
        "COPY t TO 'x' OPTIONS ('azure.sas_token' = \"@\")",
        "COPY t TO 'x' OPTIONS ('mine.password' E'\\'), @')",
        "COPY t TO 'x' OPTIONS ('aws.secert' '@')",
        "COPY t TO 'x' OPTIONS ('crypto.file_encryption.column_key_as_hex::c' '@')",
        "COPY t TO 'x' OPTIONS ('aws.region' 'eu' 'aws.secret_access_key' '@')",
        "COPY t TO 'x' OPTION ('aws.secret_access_key', '@')",
        "COPY t TO 'x' OPTIONS ('aws.secret_access_key' '@",
        "SET aws.secret_access_key TO '@'",
        "SELECT * FROM 'https://host/t.csv?part=1&X-Amz-Signature=@'",
    ] {
        for secret in secret {
            let sql = template.replace('@', secret);
            let redacted = redact_sql(&sql);
            assert!(
                redacted.contains("***") && !redacted.contains(secret),
                "{redacted}"
            );
            assert!(redacted.starts_with(&sql[..20]), "{redacted}");
        }
    }
    let url = "SELECT * FROM 'https://me:hush@host:80/t.csv'";
    assert_eq!(redact_sql(url), url.replace("hush", "***"));
}

#[test]
fn other_statements_stay_as_they_are() {
    for sql in [
        "",
        "SELECT t.key, (token + 1) FROM options t WHERE t.password = 'a' AND s3.key = 'é'",
        "COPY t TO 's3://a:80/b@c?d=e' OPTIONS ('aws.endpoint' 'http://h:1', 'bucket.columns' 'key')",
        "COPY t TO 'x' OPTIONS ('compression::custkey' 'zstd(3)')",
        "SELECT '://?', '://@:', '://?sig', OPTIONS(key",
    ] {
        assert_eq!(redact_sql(sql), sql);
    }
}

#[test]
fn a_short_secret_is_hidden_only_as_a_whole_word() {
    let mut secrets = Secrets::default();
    secrets.add_sql("COPY t TO 'x' OPTIONS ('aws.access_key_id' 'key')");
    assert_eq!(secrets.redact("<Id>key</Id> monkey"), "<Id>***</Id> monkey");
}

#[tokio::test]
async fn explain_shows_no_secret_in_any_format() {
    let ctx = SessionContext::new();
    datafusion_joins::install(&ctx);
    let options = "'crypto.file_encryption.footer_key_as_hex' 'c0ffee'";
    for kind in [
        "FORMAT indent",
        "FORMAT pgjson",
        "FORMAT graphviz",
        "VERBOSE",
    ] {
        let sql =
            format!("EXPLAIN {kind} COPY (SELECT 1) TO 'unwritten.parquet' OPTIONS ({options})");
        let rows = ctx.sql(&sql).await.unwrap().collect().await.unwrap();
        let shown = pretty_format_batches(&rows).unwrap().to_string();
        assert!(
            shown.contains("***") && !shown.contains("c0ffee"),
            "{shown}"
        );
    }
}

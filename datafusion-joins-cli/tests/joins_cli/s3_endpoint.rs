//! A bucket with an endpoint is looked for nowhere else.
//!
//! `dfjoin` runs with a proxy for every host but 127.0.0.1. That proxy is a loopback server which
//! forwards nothing, so a stray request would be recorded and go no further.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::mpsc::{Receiver, channel};

use crate::dfjoin::{Dfjoin, Outcome};

/// Records each request's head, and answers 400, which object_store does not retry and
/// datafusion-cli takes for a wrong region.
struct RefusingServer {
    url: String,
    requests: Receiver<String>,
}

impl RefusingServer {
    fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let (record, requests) = channel();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
                let _ = record.send(head.join("\n"));
                let reply =
                    "HTTP/1.1 400 Bad Request\r\nContent-Length: 0\r\nConnection: close\r\n\r\n";
                let _ = stream.write_all(reply.as_bytes());
            }
        });
        Self { url, requests }
    }
}

/// Pipes `sql` in, with `ENDPOINT` replaced there and in `env`. Returns the endpoint's requests.
fn requests_to_endpoint(sql: &str, env: &[(&str, &str)]) -> String {
    let (endpoint, elsewhere) = (RefusingServer::start(), RefusingServer::start());
    let dfjoin = Dfjoin::new();
    let mut command = dfjoin.command(&["-q"]);
    command
        .env("ALL_PROXY", &elsewhere.url)
        .env("HTTPS_PROXY", &elsewhere.url);
    command.env("NO_PROXY", "127.0.0.1");
    for (name, value) in env {
        command.env(name, value.replace("ENDPOINT", &endpoint.url));
    }
    Outcome::of(&mut command, &sql.replace("ENDPOINT", &endpoint.url)).fails_with("failed");
    assert_eq!(elsewhere.requests.try_iter().collect::<Vec<_>>(), [""; 0]);
    endpoint.requests.try_iter().collect::<Vec<_>>().join("\n")
}

const KEYS: &str = "'aws.access_key_id' 'key', 'aws.secret_access_key' 'secret'";

fn create_table(options: &str) -> String {
    format!(
        "CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION 's3://lake/t/'
         OPTIONS ('aws.endpoint' 'ENDPOINT', 'aws.allow_http' 'true', {options});"
    )
}

#[test]
fn neither_a_failure_nor_a_missing_region_leads_to_amazon() {
    let with_region = format!("{KEYS}, 'aws.region' 'eu-west-1'");
    for options in [&with_region, KEYS, "'aws.skip_signature' 'true'"] {
        let requests = requests_to_endpoint(&create_table(options), &[]);
        assert!(requests.contains("GET /lake?"), "{requests}");
    }
}

#[test]
fn later_statements_keep_the_buckets_endpoint() {
    let sql = format!(
        "{}
         COPY (SELECT 1) TO 's3://lake/bare.csv';
         COPY (SELECT 1) TO 's3://lake/keyed.csv' OPTIONS ({KEYS});
         SELECT * FROM 's3://lake/named.csv';",
        create_table(KEYS)
    );
    let requests = requests_to_endpoint(&sql, &[]);
    for file in ["/lake/bare.csv", "/lake/keyed.csv", "/lake/named.csv"] {
        assert!(requests.contains(file), "{requests}");
    }
}

#[test]
fn an_endpoint_in_the_environment_counts() {
    for variable in ["AWS_ENDPOINT", "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"] {
        let env = [
            (variable, "ENDPOINT"),
            ("AWS_ALLOW_HTTP", "true"),
            ("AWS_ACCESS_KEY_ID", "key"),
            ("AWS_SECRET_ACCESS_KEY", "secret"),
        ];
        let sql = "SELECT * FROM 's3://one/t.csv';
                   CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION 's3://two/t/';";
        let requests = requests_to_endpoint(sql, &env);
        assert!(
            requests.contains("/one/t.csv") && requests.contains("/two?"),
            "{requests}"
        );
    }
}

#[test]
fn a_statements_endpoint_and_keys_win_as_a_set() {
    let other = RefusingServer::start();
    let env = [
        ("AWS_ENDPOINT_URL_S3", other.url.as_str()),
        ("AWS_ACCESS_KEY_ID", "inherited"),
        ("AWS_SECRET_ACCESS_KEY", "inherited"),
        ("AWS_SESSION_TOKEN", "inherited"),
        ("AWS_SKIP_SIGNATURE", "true"),
    ];
    for scheme in ["s3:", "oss:", "cos:"] {
        let sql = create_table(KEYS).replace("s3:", scheme);
        let requests = requests_to_endpoint(&sql, &env);
        assert!(requests.contains("Credential=key/"), "{requests}");
        assert!(!requests.contains("inherited"), "{requests}");
    }
    let later = "COPY (SELECT 1) TO 's3://lake/later.csv' OPTIONS ('aws.region' 'eu');";
    let requests = requests_to_endpoint(&format!("{}\n{later}", create_table(KEYS)), &env);
    assert!(requests.contains("/lake/later.csv"), "{requests}");
    assert!(!requests.contains("inherited"), "{requests}");
    let with_token = create_table(&format!("{KEYS}, 'aws.session_token' 'own'"));
    let requests = requests_to_endpoint(&with_token, &env);
    assert!(requests.contains("security-token: own"), "{requests}");

    let requests = requests_to_endpoint(&create_table("'aws.region' 'eu'"), &env[..4]);
    assert!(requests.contains("security-token: inherited"), "{requests}");
    let half = create_table("'aws.access_key_id' 'key'");
    assert_eq!(requests_to_endpoint(&half, &env), "");
    assert_eq!(other.requests.try_iter().count(), 0);
}

#[test]
fn a_statements_google_account_replaces_the_environments() {
    let (own, other) = (RefusingServer::start(), RefusingServer::start());
    let account = |server: &RefusingServer| {
        let account = serde_json::json!({
            "gcs_base_url": server.url, "disable_oauth": true,
            "client_email": "", "private_key": "", "private_key_id": "",
        });
        account.to_string()
    };
    let dfjoin = Dfjoin::new();
    dfjoin.write("other.json", account(&other));
    let sql = format!(
        "CREATE EXTERNAL TABLE t STORED AS CSV LOCATION 'gs://lake/t.csv'
         OPTIONS ('gcp.service_account_key' '{}')",
        account(&own)
    );
    let mut command = dfjoin.command(&["-c", &sql]);
    command.env("GOOGLE_SERVICE_ACCOUNT", "other.json");
    Outcome::of(&mut command, "").fails_with("400");
    let were_asked = [own, other].map(|server| server.requests.try_recv().is_ok());
    assert_eq!(were_asked, [true, false]);
}

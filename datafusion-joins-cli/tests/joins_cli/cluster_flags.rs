//! `dfjoin worker`, `--workers` and `--local-workers`: tokens, TLS, and no process left behind.

use std::path::Path;

use crate::dfjoin::{Dfjoin, Outcome};
use crate::workers::{SPREAD, WorkerProcess, urls, write_table};

const GROUPS: &str = "SELECT k, count(*) AS n FROM t GROUP BY k ORDER BY k";

/// Runs a query that makes workers call each other.
fn shuffle(dfjoin: &Dfjoin, flags: &[&str], env: &[(&str, &str)]) -> Outcome {
    let analyze = format!("EXPLAIN ANALYZE {GROUPS}");
    let partitions = "SET datafusion.execution.target_partitions = 2";
    let args = [
        "-q", "--format", "csv", "--tables", "data", "-c", SPREAD, partitions, GROUPS, &analyze,
    ];
    Outcome::of(
        dfjoin
            .command(&[flags, &args].concat())
            .envs(env.iter().copied()),
        "",
    )
}

#[track_caller]
fn assert_shuffled(outcome: Outcome) {
    let shown = outcome.stderr.clone() + &outcome.ok();
    assert!(
        shown.starts_with("k,n\n0,10000\n1,10000\n2,10000\n"),
        "{shown}"
    );
    assert!(
        shown.contains("shuffle_bytes=") && !shown.contains("shuffle_bytes=0"),
        "{shown}"
    );
    assert!(!shown.contains("hunter2"));
}

fn tls_file(name: &str) -> String {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/joins_cli/tls");
    folder.join(name).display().to_string()
}

#[test]
fn the_token_is_needed_and_comes_from_a_file_or_the_environment() {
    let dfjoin = Dfjoin::new();
    write_table(&dfjoin);
    dfjoin.write("token", "hunter2\n");
    let workers = WorkerProcess::several(&dfjoin, 2, &["--token-file", "token"]);
    let list = urls(&workers);
    let flags = ["--workers", &list];
    let refused = format!("worker {} refused the call: ", workers[0].url);

    shuffle(&dfjoin, &flags, &[]).fails_with(&format!("{refused}a token is required"));
    shuffle(&dfjoin, &flags, &[("DFJOIN_TOKEN", "hunter3")])
        .fails_with(&format!("{refused}the token is wrong"));
    shuffle(&dfjoin, &flags, &[("DFJOIN_TOKEN", "")]).fails_with("DFJOIN_TOKEN is empty");
    assert_shuffled(shuffle(&dfjoin, &flags, &[("DFJOIN_TOKEN", "hunter2")]));
    assert_shuffled(shuffle(
        &dfjoin,
        &["--workers", &list, "--token-file", "token"],
        &[],
    ));

    let traced = shuffle(
        &dfjoin,
        &flags,
        &[("DFJOIN_TOKEN", "hunter2"), ("RUST_LOG", "trace")],
    );
    assert!(traced.stderr.contains("planning") && !traced.stderr.contains("hunter2"));
}

#[test]
fn by_default_only_the_workers_own_user_has_the_token() {
    let (owner, other) = (Dfjoin::new(), Dfjoin::new());
    write_table(&owner);
    let workers = WorkerProcess::several(&owner, 2, &[]);
    let flags = ["--workers", &urls(&workers)];
    assert_shuffled(shuffle(&owner, &flags, &[]));
    shuffle(&other, &flags, &[]).fails_with("a token is required");
    let _theirs = WorkerProcess::start(&other, &[]);
    shuffle(&other, &flags, &[]).fails_with("the token is wrong");

    #[cfg(unix)]
    {
        use std::os::unix::fs::PermissionsExt;
        let file = owner.dir().join(".dfjoin_token");
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
        std::fs::set_permissions(&file, PermissionsExt::from_mode(0o644)).unwrap();
        let worker = ["worker", "--end-with-stdin", "--listen", "127.0.0.1:0"];
        owner.run(&worker).fails_with("other users have access");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn plain_text_off_loopback_must_be_asked_for_at_both_ends() {
    let dfjoin = Dfjoin::new();
    write_table(&dfjoin);
    dfjoin.write("token", "hunter2\n");
    let allowed = ["--token-file", "token", "--allow-plain-text"];
    let refused = &allowed[..2];
    // This is no loopback address, yet on Linux it leads to the workers that listen on loopback.
    let query = |workers: &[WorkerProcess], flags: &[&str]| {
        let list = urls(workers).replace("127.0.0.1", "0.0.0.0");
        shuffle(&dfjoin, &[&["--workers", &list], flags].concat(), &[])
    };
    let willing = WorkerProcess::several(&dfjoin, 2, &allowed);
    query(&willing, refused).fails_with("--allow-plain-text");
    assert_shuffled(query(&willing, &allowed));
    let unwilling = WorkerProcess::several(&dfjoin, 2, refused);
    query(&unwilling, &allowed).fails_with("without TLS");

    let worker = ["worker", "--end-with-stdin", "--listen", "0.0.0.0:0"];
    dfjoin
        .run(&[&worker, refused].concat())
        .fails_with("without TLS");
}

#[test]
fn tls_is_checked_from_the_coordinator_and_between_workers() {
    let dfjoin = Dfjoin::new();
    write_table(&dfjoin);
    let (chain, key, other) = (
        tls_file("worker.pem"),
        tls_file("worker.key"),
        tls_file("other.pem"),
    );
    let tls = ["--tls-cert", &chain, "--tls-key", &key];
    let workers = WorkerProcess::several(&dfjoin, 2, &tls);
    let list = urls(&workers);
    assert!(list.starts_with("https://"));

    assert_shuffled(shuffle(
        &dfjoin,
        &["--workers", &list, "--tls-ca", &chain],
        &[],
    ));
    assert_shuffled(shuffle(
        &dfjoin,
        &[&["--local-workers", "2"][..], &tls].concat(),
        &[],
    ));
    shuffle(&dfjoin, &["--workers", &list, "--tls-ca", &other], &[]).fails_with("certificate");
    shuffle(&dfjoin, &["--workers", &list], &[]).fails_with("no TLS certificate");
    let plain = list.replace("https", "http");
    shuffle(&dfjoin, &["--workers", &plain], &[]).fails_with("is unreachable");
    shuffle(&dfjoin, &["--workers", &plain, "--tls-ca", &chain], &[])
        .fails_with("needs an https URL");
}

#[test]
fn a_worker_refuses_bad_flags_before_it_listens() {
    let dfjoin = Dfjoin::new();
    dfjoin.write("empty", "\n");
    let (chain, key, other) = (
        tls_file("worker.pem"),
        tls_file("worker.key"),
        tls_file("other.pem"),
    );
    let worker = |flags: &[&str]| dfjoin.run(&[&["worker", "--end-with-stdin"], flags].concat());
    // An address reserved for documentation: no machine has it, so it could not be bound in any case.
    worker(&["--listen", "192.0.2.1:0"]).fails_with("only with a token");
    worker(&["--listen", "7878"]).fails_with("HOST:PORT");
    let on_loopback = |flags: &[&str]| worker(&[&["--listen", "127.0.0.1:0"], flags].concat());
    on_loopback(&["--token-file", "missing"]).fails_with("cannot read missing");
    on_loopback(&["--token-file", "empty"]).fails_with("is empty");
    on_loopback(&["--tls-cert", &chain]).fails_with("both --tls-cert and --tls-key");
    on_loopback(&["--tls-cert", &chain, "--tls-key", &chain]).fails_with("no PEM private key");
    on_loopback(&["--tls-cert", &other, "--tls-key", &key]).fails_with("cannot be used");
    dfjoin
        .run(&["--local-workers", "0", "-c", "SELECT 1"])
        .fails_with("--local-workers");
}

#[test]
fn local_workers_take_the_memory_flags() {
    let dfjoin = Dfjoin::new();
    write_table(&dfjoin);
    assert_shuffled(shuffle(&dfjoin, &["--local-workers", "3"], &[]));
    assert_shuffled(shuffle(&dfjoin, &["--local-workers", "2", "--stock"], &[]));
    let hungry = "SELECT max(length(s)) FROM (SELECT k, string_agg(repeat('x', 999), '') AS s FROM t GROUP BY k)";
    let flags = [
        "--local-workers",
        "2",
        "-m",
        "1m",
        "-d",
        "0",
        "--tables",
        "data",
        "-c",
        SPREAD,
        hungry,
    ];
    dfjoin
        .csv(&flags)
        .fails_with("the allowable limit of 0.0 B");
}

#[cfg(target_os = "linux")]
#[test]
fn local_workers_end_with_their_session_even_if_it_is_killed() {
    use std::io::{BufRead, BufReader, Write};
    use std::time::{Duration, Instant};

    /// A process's state and its parent's id.
    fn status(id: &str) -> Option<(String, String)> {
        let text = std::fs::read_to_string(format!("/proc/{id}/stat")).ok()?;
        let mut fields = text.rsplit_once(") ")?.1.split(' ').map(String::from);
        Some((fields.next()?, fields.next()?))
    }

    for is_killed in [false, true] {
        let dfjoin = Dfjoin::new();
        let mut session = dfjoin
            .command(&["-q", "--format", "csv", "--local-workers", "3"])
            .spawn()
            .unwrap();
        session
            .stdin
            .as_mut()
            .unwrap()
            .write_all(b"SELECT 1;\n")
            .unwrap();
        BufReader::new(session.stdout.as_mut().unwrap())
            .read_line(&mut String::new())
            .unwrap();
        let all = std::fs::read_dir("/proc").unwrap().flatten();
        let workers: Vec<_> = all
            .map(|entry| entry.file_name().to_string_lossy().into_owned())
            .filter(|id| status(id).is_some_and(|(_, parent)| parent == session.id().to_string()))
            .collect();
        assert_eq!(workers.len(), 3);

        if is_killed {
            session.kill().unwrap();
        }
        assert_eq!(session.wait().unwrap().success(), !is_killed);
        let started = Instant::now();
        while workers
            .iter()
            .any(|id| status(id).is_some_and(|(state, _)| state != "Z"))
        {
            assert!(
                started.elapsed() < Duration::from_secs(30),
                "workers are left"
            );
            std::thread::sleep(Duration::from_millis(20));
        }
    }
}

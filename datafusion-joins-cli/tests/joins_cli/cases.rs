//! The scripts in `tests/cases`, the large ones scaled down. `dfjoin-bench cases` runs them whole.

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use crate::dfjoin::{Dfjoin, Outcome};

/// A tenth of the rows under a tenth of the memory. Batches shrink too, as they must fit in it.
const TENTH: &[(&str, &str)] = &[
    ("range(1000000)", "range(100000)"),
    ("range(2000000)", "range(200000)"),
    ("range(500000, 2500000)", "range(50000, 250000)"),
    ("range(10000000)", "range(1000000)"),
    ("range(20000000)", "range(2000000)"),
    (
        "'64M';",
        "'6.4M'; SET datafusion.execution.batch_size = 800;",
    ),
    (
        "'200M';",
        "'20M'; SET datafusion.execution.batch_size = 800;",
    ),
];

/// A hundredth of the rows: the same plans and types, without the gigabytes.
const HUNDREDTH: &[(&str, &str)] = &[
    ("range(22000)", "range(220)"),
    ("range(1000000)", "range(10000)"),
    ("range(2000000)", "range(20000)"),
    ("range(2200000)", "range(22000)"),
    ("range(3000000)", "range(30000)"),
    ("range(30000000)", "range(300000)"),
    ("range(31000000)", "range(310000)"),
    (
        "'1100M';",
        "'11M'; SET datafusion.execution.batch_size = 100;",
    ),
];

const BUILD_KEYS: Range<u64> = 0..100_000;
const PROBE_KEYS: Range<u64> = 50_000..250_000;
const PAYLOAD_BYTES: u64 = 100;

fn folder(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/cases")
        .join(name)
}

fn script(name: &str) -> String {
    fs::read_to_string(folder("joins").join(format!("{name}.sql"))).unwrap()
}

fn run(engine: &[&str], sql: &str) -> Outcome {
    let dfjoin = Dfjoin::new();
    dfjoin.write("case.sql", sql);
    dfjoin.csv(&[engine, &["-f", "case.sql"]].concat())
}

/// Requires `expected` from a smaller form of the case, and returns that form.
#[track_caller]
fn check_scaled(name: &str, scaling: &[(&str, &str)], expected: &[u64]) -> String {
    let shrink = |sql: String, (from, to): &(&str, &str)| sql.replace(from, to);
    let sql = scaling.iter().fold(script(name), shrink);
    let expected: Vec<String> = expected.iter().map(u64::to_string).collect();
    assert_eq!(
        run(&[], &sql).ok().lines().last(),
        Some(&*expected.join(",")),
        "{name}"
    );
    sql
}

/// Also requires that the smaller form is still too much for stock.
#[track_caller]
fn check_over_limit(name: &str, expected: &[u64]) {
    let sql = check_scaled(name, TENTH, expected);
    run(&["--stock"], &sql).fails_with("Resources exhausted");
}

/// The count, key sum and payload bytes of the build rows whose key passes `keep`.
fn build_rows(keep: impl Fn(u64) -> bool) -> [u64; 3] {
    let keys = || BUILD_KEYS.filter(|&key| keep(key));
    let count = keys().count() as u64;
    [count, keys().sum(), count * PAYLOAD_BYTES]
}

#[test]
fn inner_and_outer_joins_over_the_limit() {
    let [all, _, all_bytes] = build_rows(|_| true);
    let [matched, _, matched_bytes] = build_rows(|key| PROBE_KEYS.contains(&key));
    let probed = PROBE_KEYS.count() as u64;
    check_over_limit("memlimit_inner", &[matched, matched_bytes]);
    check_over_limit("memlimit_inner_collect_left", &[matched, matched_bytes]);
    check_over_limit("memlimit_left", &[all, matched, all_bytes]);
    check_over_limit(
        "memlimit_full",
        &[all + probed - matched, all, probed, all_bytes],
    );
}

#[test]
fn semi_and_anti_joins_over_the_limit() {
    check_over_limit(
        "memlimit_semi",
        &build_rows(|key| PROBE_KEYS.contains(&key)),
    );
    check_over_limit(
        "memlimit_anti",
        &build_rows(|key| !PROBE_KEYS.contains(&key)),
    );
    check_over_limit("memlimit_semi_duplicates", &[10]);
    // Key 7 becomes NULL, for which NOT IN is unknown.
    let [count, _, bytes] = build_rows(|key| key != 7 && !PROBE_KEYS.contains(&key));
    check_over_limit("memlimit_not_in", &[count, bytes]);
    let [count, _, bytes] = build_rows(|key| key >= 10);
    check_over_limit("memlimit_not_in_builds_outer", &[count, bytes]);
}

#[test]
fn skewed_useless_and_shared_rows_over_the_limit() {
    let [all, _, all_bytes] = build_rows(|_| true);
    let [keyed, _, keyed_bytes] = build_rows(|key| key % 100 == 0);
    check_over_limit("memlimit_hot_key", &[all, all_bytes]);
    check_over_limit("memlimit_null_keys", &[keyed, keyed_bytes]);
    check_over_limit("memlimit_empty_probe", &[0, 0]);
    check_scaled("account_view_shared_partitions", TENTH, &[all, all_bytes]);
}

#[test]
fn large_build_sides_in_small() {
    for (name, rows, row_bytes) in [
        ("control_largeutf8_2g", 220, 100_000),
        ("control_utf8view_2g", 220, 100_000),
        ("control_utf8_partitioned", 22_000, 1000),
        ("overflow_list_utf8", 220, 100_000),
        ("overflow_utf8", 220, 100_000),
        ("overflow_utf8_default_batch", 22_000, 1000),
        ("overflow_utf8_partitioned_hot_key", 22_000, 1000),
        ("rss_exceeds_memory_limit", 10_000, 1000),
        ("rss_utf8", 10_000, 1000),
        ("rss_utf8view_short", 300_000, 10),
    ] {
        check_scaled(name, HUNDREDTH, &[rows, rows * row_bytes]);
    }
}

/// Two of these pass 2 GiB of strings, which no smaller form would.
#[test]
fn cheap_cases_at_full_size() {
    for name in [
        "account_limit_slice",
        "control_negative_zero",
        "control_not_in_null",
        "dict_int8_probe_side_100_distinct",
        "dict_int8_utf8",
        "dict_int8_utf8_100_distinct",
        "overflow_output_fanout",
        "overflow_utf8_cheap",
        "rss_output_batch_unaccounted",
        "wrong_not_in_correlated_inequality",
    ] {
        let sql = script(name);
        let expected = sql
            .lines()
            .find_map(|line| line.strip_prefix("-- expect: "));
        assert_eq!(
            run(&[], &sql).ok().lines().last(),
            Some(expected.unwrap()),
            "{name}"
        );
    }
}

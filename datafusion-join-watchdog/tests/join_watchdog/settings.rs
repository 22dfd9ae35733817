//! `SET`, `SHOW` and the lock.

use datafusion::arrow::array::AsArray;
use datafusion_join_watchdog::{Action, JoinWatchdogConfig, Watchdog};

use crate::session::{Checks, EITHER, Watched};

async fn show(session: &Watched, setting: &str) -> String {
    let shown = session
        .ctx
        .sql(&format!("SHOW join_watchdog.{setting}"))
        .await;
    let batches = shown.unwrap().collect().await.unwrap();
    batches[0].column(1).as_string::<i32>().value(0).to_owned()
}

async fn refusal(session: &Watched, setting: &str, value: &str) -> String {
    let sql = format!("SET join_watchdog.{setting} = '{value}'");
    session.plan(&sql).await.expect_err(&sql).to_string()
}

#[tokio::test]
async fn each_setting_has_its_default_and_can_be_set() {
    let session = Watched::new(Checks::Both);
    for (setting, default, value, shown) in [
        ("enabled", "true", "FALSE", "false"),
        ("action", "warn", " Reject ", "reject"),
        ("broadcast_threshold", "10M", "1.5g", "1536M"),
        ("broadcast_threshold", "1536M", "64 MiB", "64M"),
        ("broadcast_threshold", "64M", "1000", "1000"),
        ("broadcast_ratio", "0.8", "1", "1"),
        ("max_pairs", "1000000000", "0", "0"),
        ("strict", "false", "true", "true"),
        ("log_key", "JOIN_WATCHDOG", "My_Key", "My_Key"),
    ] {
        assert_eq!(show(&session, setting).await, default);
        session.set(setting, value).await;
        assert_eq!(show(&session, setting).await, shown);
    }
}

#[tokio::test]
async fn a_bad_value_is_refused_with_the_allowed_ones() {
    let session = Watched::new(Checks::Both);
    let bad: [(_, &[_], _); 6] = [
        ("enabled", &["maybe", ""], "true or false"),
        ("action", &["block"], "warn or reject"),
        (
            "broadcast_threshold",
            &["-1", "-1M", "M", "1X", "1é", "infG", "9999999999T"],
            "64M",
        ),
        (
            "broadcast_ratio",
            &["0", "1.01", "-0.5", "NaN", "half"],
            "above 0 and at most 1",
        ),
        ("max_pairs", &["-1", "1.5"], "a whole number"),
        ("log_key", &["", "a b", "a\nb", "a=b"], "without spaces"),
    ];
    for (setting, values, allowed) in bad {
        let before = show(&session, setting).await;
        for value in values {
            let message = refusal(&session, setting, value).await;
            assert!(
                message.contains(setting) && message.contains(allowed),
                "{message}"
            );
        }
        assert_eq!(show(&session, setting).await, before);
    }
    assert!(refusal(&session, "acton", "warn").await.contains("action"));
}

#[tokio::test]
async fn a_bad_value_from_rust_fails_the_first_join() {
    let session = Watched::with_rows(Checks::Both, 1, 1);
    let mut config = JoinWatchdogConfig::default();
    config.broadcast_ratio = f64::NAN;
    Watchdog::new().with_config(config).install(&session.ctx);
    let error = session.plan("SELECT * FROM a, b").await.unwrap_err();
    assert!(error.to_string().contains("broadcast_ratio must be"));
}

#[tokio::test]
async fn a_disabled_watchdog_finds_nothing() {
    for checks in EITHER {
        let session = Watched::with_rows(checks, 1 << 30, 1 << 30);
        session.set("action", "reject").await;
        session.set("enabled", false).await;
        session.plan("SELECT * FROM a, b").await.unwrap();
        assert_eq!(session.heard(), []);
    }
}

#[tokio::test]
async fn a_locked_policy_can_be_tightened_but_not_loosened() {
    let session = Watched::with_rows(Checks::Both, 1 << 30, 1 << 30);
    let mut config = JoinWatchdogConfig::default();
    (config.action, config.strict) = (Action::Reject, true);
    Watchdog::new()
        .with_config(config.locked())
        .install(&session.ctx);

    for (setting, looser) in [
        ("enabled", "false"),
        ("action", "warn"),
        ("broadcast_threshold", "10485761"),
        ("broadcast_ratio", "0.81"),
        ("max_pairs", "1000000001"),
        ("strict", "false"),
        ("log_key", "elsewhere"),
    ] {
        assert!(
            refusal(&session, setting, looser)
                .await
                .contains("is locked at")
        );
    }
    session
        .plan("RESET join_watchdog.action")
        .await
        .unwrap_err();
    session.set("broadcast_threshold", "1M").await;
    session.set("broadcast_threshold", "10M").await;

    datafusion_join_watchdog::install(&session.ctx);
    assert!(
        refusal(&session, "action", "warn")
            .await
            .contains("is locked at reject")
    );
    session.plan("SELECT * FROM a, b").await.unwrap_err();
}

#[tokio::test]
async fn the_analyzer_rule_keeps_its_lock_beside_unlocked_settings() {
    let session = Watched::with_rows(Checks::AnalyzerOnly, 1 << 30, 1 << 30);
    let mut config = JoinWatchdogConfig::default();
    config.action = Action::Reject;
    let locked = Watchdog::new().with_config(config.locked());
    session.ctx.add_analyzer_rule(locked.analyzer_rule());
    session.set("enabled", false).await;
    session.plan("SELECT * FROM a, b").await.unwrap_err();
    assert_eq!(locked.counters().rejected_queries, 1);
}

//! A session whose watchdog records what it finds.

use std::sync::{Arc, Mutex};

use datafusion::common::Result;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_join_watchdog::{Finding, JoinWatchdogConfig, Reason, Watchdog};

use crate::tables::Phantom;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Checks {
    Both,
    AnalyzerOnly,
}

pub const EITHER: [Checks; 2] = [Checks::Both, Checks::AnalyzerOnly];

pub struct Watched {
    pub ctx: SessionContext,
    pub watchdog: Watchdog,
    heard: Arc<Mutex<Vec<Finding>>>,
}

impl Watched {
    pub fn new(checks: Checks) -> Self {
        let heard = Arc::new(Mutex::new(Vec::new()));
        let record = Arc::clone(&heard);
        let watchdog = Watchdog::new()
            .with_listener(move |finding| record.lock().unwrap().push(finding.clone()));
        let config = SessionConfig::new()
            .with_target_partitions(4)
            .with_information_schema(true)
            .with_option_extension(JoinWatchdogConfig::default());
        let ctx = SessionContext::new_with_config(config);
        match checks {
            Checks::Both => watchdog.install(&ctx),
            Checks::AnalyzerOnly => ctx.add_analyzer_rule(watchdog.analyzer_rule()),
        }
        Self {
            ctx,
            watchdog,
            heard,
        }
    }

    /// With tables `a` and `b` of so many 8-byte rows.
    pub fn with_rows(checks: Checks, a: usize, b: usize) -> Self {
        let session = Self::new(checks);
        Phantom::of_rows(a).register(&session.ctx, "a");
        Phantom::of_rows(b).register(&session.ctx, "b");
        session
    }

    pub async fn run(&self, sql: &str) {
        let statement = self.ctx.sql(sql).await.expect(sql);
        statement.collect().await.expect(sql);
    }

    pub async fn set(&self, setting: &str, value: impl std::fmt::Display) {
        self.run(&format!("SET join_watchdog.{setting} = '{value}'"))
            .await;
    }

    pub async fn plan(&self, sql: &str) -> Result<()> {
        self.ctx.sql(sql).await?.create_physical_plan().await?;
        Ok(())
    }

    /// What the listener has heard since the last call.
    pub fn heard(&self) -> Vec<Finding> {
        std::mem::take(&mut self.heard.lock().unwrap())
    }

    /// Plans `sql`, which may fail only by being rejected.
    pub async fn findings(&self, sql: &str) -> Vec<Finding> {
        if let Err(error) = self.plan(sql).await {
            assert!(Finding::from_error(&error).is_some(), "{sql}: {error}");
        }
        self.heard()
    }

    pub async fn reasons(&self, sql: &str) -> Vec<Reason> {
        let findings = self.findings(sql).await;
        findings.iter().map(|finding| finding.reason).collect()
    }
}

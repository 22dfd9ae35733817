//! Sessions to test in, and ways to look at what they did.

use std::sync::Arc;

use datafusion::arrow::array::{Array, RecordBatch};
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::common::Result;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion::physical_plan::{ExecutionPlan, collect, displayable};
use datafusion::prelude::{SessionConfig, SessionContext};

pub type Plan = Arc<dyn ExecutionPlan>;

/// Joins are built on the left table as written, and planned as `Partitioned` however small.
pub fn config(partitions: usize) -> SessionConfig {
    SessionConfig::new()
        .with_target_partitions(partitions)
        .with_information_schema(true)
        .set_bool("datafusion.optimizer.join_reordering", false)
        .set_usize(
            "datafusion.optimizer.hash_join_single_partition_threshold",
            0,
        )
        .set_usize(
            "datafusion.optimizer.hash_join_single_partition_threshold_rows",
            0,
        )
}

pub fn installed(config: SessionConfig) -> SessionContext {
    installed_on(config, Arc::default())
}

pub fn installed_on(config: SessionConfig, runtime: Arc<RuntimeEnv>) -> SessionContext {
    let ctx = SessionContext::new_with_config_rt(config, runtime);
    datafusion_segmented_join::install(&ctx);
    ctx
}

pub fn limited(bytes: usize) -> Arc<RuntimeEnv> {
    RuntimeEnvBuilder::new()
        .with_memory_limit(bytes, 1.0)
        .build_arc()
        .unwrap()
}

pub async fn execute(ctx: &SessionContext, statements: &str) {
    for statement in statements
        .split(';')
        .filter(|statement| !statement.trim().is_empty())
    {
        ctx.sql(statement).await.unwrap().collect().await.unwrap();
    }
}

pub async fn plan(ctx: &SessionContext, sql: &str) -> Plan {
    ctx.sql(sql)
        .await
        .unwrap()
        .create_physical_plan()
        .await
        .unwrap()
}

/// A query that has run.
#[derive(Debug)]
pub struct Outcome {
    pub plan: Plan,
    pub batches: Vec<RecordBatch>,
}

pub async fn try_run(ctx: &SessionContext, sql: &str) -> Result<Outcome> {
    let plan = ctx.sql(sql).await?.create_physical_plan().await?;
    Ok(Outcome {
        batches: collect(plan.clone(), ctx.task_ctx()).await?,
        plan,
    })
}

/// Runs `sql`, and checks that its hash joins are all ours.
pub async fn run(ctx: &SessionContext, sql: &str) -> Outcome {
    let outcome = try_run(ctx, sql)
        .await
        .unwrap_or_else(|error| panic!("{sql}: {error}"));
    let text = outcome.text();
    assert!(text.contains("SegmentedHashJoinExec"), "{text}");
    assert_eq!(
        text.matches("HashJoinExec").count(),
        text.matches("SegmentedHashJoinExec").count(),
        "{text}"
    );
    outcome
}

impl Outcome {
    pub fn text(&self) -> String {
        displayable(self.plan.as_ref()).indent(false).to_string()
    }

    pub fn rows(&self) -> Vec<String> {
        rows(&self.batches)
    }

    pub fn sorted_rows(&self) -> Vec<String> {
        let mut rows = self.rows();
        rows.sort();
        rows
    }

    pub fn metric(&self, name: &str) -> usize {
        metric(&self.plan, "SegmentedHashJoinExec", name)
    }
}

/// The sum of a metric over the nodes of one name.
pub fn metric(plan: &Plan, node_name: &str, name: &str) -> usize {
    let mut total = 0;
    plan.apply(|node| {
        for metric in node
            .metrics()
            .iter()
            .flat_map(|set| set.iter())
            .filter(|_| node.name() == node_name)
        {
            total += if metric.value().name() == name {
                metric.value().as_usize()
            } else {
                0
            };
        }
        Ok(TreeNodeRecursion::Continue)
    })
    .unwrap();
    total
}

pub fn cells(column: &dyn Array) -> Vec<String> {
    let nulls = column.logical_nulls();
    let formatter =
        ArrayFormatter::try_new(column, &FormatOptions::new().with_null("NULL")).unwrap();
    let cell = |row| match nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
        true => "NULL".to_owned(),
        false => formatter.value(row).to_string(),
    };
    (0..column.len()).map(cell).collect()
}

pub fn rows(batches: &[RecordBatch]) -> Vec<String> {
    let mut rows = Vec::new();
    for batch in batches {
        let columns: Vec<_> = batch.columns().iter().map(|column| cells(column)).collect();
        rows.extend((0..batch.num_rows()).map(|row| {
            columns
                .iter()
                .map(|cells| cells[row].as_str())
                .collect::<Vec<_>>()
                .join(",")
        }));
    }
    rows
}

/// Waits for aborted tasks to let go: the pool must return to zero, and no spill file may be left.
pub async fn assert_all_released(runtime: &RuntimeEnv) {
    let files = || {
        let folders = runtime.disk_manager.temp_dir_paths();
        folders
            .iter()
            .map(|folder| std::fs::read_dir(folder).map_or(0, Iterator::count))
            .sum::<usize>()
    };
    for _ in 0..3000 {
        if runtime.memory_pool.reserved() == 0 && files() == 0 {
            return;
        }
        tokio::time::sleep(std::time::Duration::from_millis(10)).await;
    }
    panic!(
        "{} bytes are reserved and {} files are left",
        runtime.memory_pool.reserved(),
        files()
    );
}

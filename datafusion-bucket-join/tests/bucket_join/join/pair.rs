//! The same tables twice: bucketed under our rules, and in memory under stock DataFusion.

use std::sync::Arc;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::datasource::MemTable;
use datafusion::error::Result;
use datafusion::physical_plan::{ExecutionPlan, collect, displayable};
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_bucket_join::hash::BucketHashes;
use datafusion_bucket_join::{BucketScanExec, BucketSpec, BucketedTable, UnusedLayout};
use datafusion_segmented_join::JoinMode::{self, BucketShuffle, Colocated};
use datafusion_segmented_join::SegmentedHashJoinExec;

use crate::table::lake::{Lake, lines};

pub const JOIN_TYPES: [&str; 8] = [
    "INNER",
    "LEFT",
    "RIGHT",
    "FULL",
    "LEFT SEMI",
    "LEFT ANTI",
    "RIGHT SEMI",
    "RIGHT ANTI",
];

pub struct Pair {
    pub lake: Lake,
    stock: SessionContext,
}

#[derive(Clone)]
pub struct Plan(pub Arc<dyn ExecutionPlan>);

pub async fn set(lake: &Lake, setting: &str, value: impl ToString) {
    lake.rows(&format!("SET {setting} = '{}'", value.to_string()))
        .await;
}

/// Makes DataFusion plan small tables as it does large ones, or else as it does by default.
pub async fn plan_as_large(lake: &Lake, is_large: bool) {
    let threshold = "datafusion.optimizer.hash_join_single_partition_threshold";
    set(lake, threshold, if is_large { 0 } else { 1 << 20 }).await;
    set(
        lake,
        &format!("{threshold}_rows"),
        if is_large { 0 } else { 1 << 17 },
    )
    .await;
}

impl Pair {
    /// With `bucket_join.force` and the segmented join.
    pub async fn new() -> Self {
        Self::over(Lake::new(), true).await
    }

    pub async fn over(lake: Lake, with_segmented_join: bool) -> Self {
        if with_segmented_join {
            datafusion_segmented_join::install(&lake.ctx);
        }
        set(&lake, "bucket_join.force", true).await;
        plan_as_large(&lake, true).await;
        let config = SessionConfig::new()
            .with_target_partitions(1)
            .set_bool("datafusion.optimizer.enable_dynamic_filter_pushdown", false);
        Self {
            lake,
            stock: SessionContext::new_with_config(config),
        }
    }

    /// Makes table `name` of the rows of `query`. `layout` is as in `spark 8 a,b`, then perhaps a
    /// partition column; or `plain`, or `memory`.
    pub async fn table(&self, name: &str, layout: &str, query: &str) {
        let rows = self.stock.sql(query).await.expect(query);
        let schema = rows.schema().inner().clone();
        let batches = rows.collect().await.expect(query);
        let schema = batches.first().map_or(schema, |batch| batch.schema());
        let memory = Arc::new(MemTable::try_new(schema.clone(), vec![batches]).unwrap());
        self.stock.register_table(name, memory.clone()).unwrap();
        let (ctx, location) = (
            &self.lake.ctx,
            format!("{}/", self.lake.path(name).display()),
        );
        if layout == "memory" {
            return ctx.register_table(name, memory).map(drop).unwrap();
        }
        let rows = ctx.read_table(memory).unwrap();
        let [hash, count, columns, ref partitions @ ..] = layout.split(' ').collect::<Vec<_>>()[..]
        else {
            rows.write_parquet(&location, Default::default(), None)
                .await
                .unwrap();
            return ctx
                .register_parquet(name, location, Default::default())
                .await
                .unwrap();
        };
        let hash = BucketHashes::of(ctx.state().config()).get(hash).unwrap();
        let table = BucketedTable::builder(location)
            .with_spec(
                BucketSpec::try_new(columns.split(','), count.parse().unwrap(), hash).unwrap(),
            )
            .with_schema(schema)
            .with_partition_columns(partitions.iter().copied());
        ctx.register_table(name, Arc::new(table.open(&ctx.state()).await.unwrap()))
            .unwrap();
        rows.write_table(name, Default::default())
            .await
            .expect(query);
    }

    /// A table of `rows` rows with a key `k` that repeats and has NULLs, and a distinct `v`.
    pub async fn keys(&self, name: &str, layout: &str, rows: usize) {
        let key = format!("nullif(value * 7 % {} - 20, 3)", rows * 3 / 4);
        self.table(
            name,
            layout,
            &format!("SELECT {key} k, value v FROM range({rows})"),
        )
        .await;
    }

    pub async fn on_both(&self, statement: &str) {
        self.lake.rows(statement).await;
        self.stock.sql(statement).await.unwrap();
    }

    /// Checks that `sql` gives stock's rows, and in stock's order if it ends with an `ORDER BY`.
    pub async fn check(&self, sql: &str) -> Plan {
        let plan = Plan(self.lake.plan(sql).await);
        self.check_plan(sql, &plan).await;
        plan
    }

    /// [`Self::check`], unless stock fails: it mistypes some filters that it carries across a join.
    pub async fn check_if_stock_can(&self, sql: &str) -> Option<Plan> {
        let expected = self.expected(sql).await.ok()?;
        let plan = Plan(self.lake.plan(sql).await);
        self.compare(sql, &plan, expected).await;
        Some(plan)
    }

    pub async fn check_plan(&self, sql: &str, plan: &Plan) {
        self.compare(sql, plan, self.expected(sql).await.expect(sql))
            .await;
    }

    async fn expected(&self, sql: &str) -> Result<Vec<String>> {
        Ok(lines(&self.stock.sql(sql).await?.collect().await?))
    }

    async fn compare(&self, sql: &str, plan: &Plan, mut expected: Vec<String>) {
        let found = collect(plan.0.clone(), self.lake.ctx.task_ctx()).await;
        let found = found.unwrap_or_else(|error| panic!("{sql}\n{error}\n{}", plan.text()));
        let mut found = lines(&found);
        if !sql.rsplit(')').next().unwrap().contains("ORDER BY") {
            expected.sort();
            found.sort();
        }
        let difference = expected.iter().zip(&found).find(|(a, b)| a != b);
        let counts = (expected.len(), found.len());
        assert!(
            expected == found,
            "{sql}\n{counts:?} rows, {difference:?}\n{}",
            plan.text()
        );
    }

    /// [`Self::check`], where the plan must have the bucket joins `modes`, the topmost first.
    pub async fn expect(&self, sql: &str, modes: &[JoinMode]) -> Plan {
        let plan = self.check(sql).await;
        assert_eq!(plan.modes(), modes, "{sql}\n{}", plan.text());
        plan
    }
}

impl Plan {
    pub fn text(&self) -> String {
        displayable(self.0.as_ref()).indent(false).to_string()
    }

    pub fn each<Node: ExecutionPlan, T>(&self, read: impl Fn(&Node) -> T) -> Vec<T> {
        let mut found = Vec::new();
        let visit = |node: &Arc<dyn ExecutionPlan>| {
            found.extend(node.downcast_ref().map(&read));
            Ok(TreeNodeRecursion::Continue)
        };
        self.0.apply(visit).unwrap();
        found
    }

    pub fn modes(&self) -> Vec<JoinMode> {
        let mut modes = self.each(SegmentedHashJoinExec::mode);
        modes.retain(|mode| matches!(mode, Colocated | BucketShuffle));
        modes
    }

    pub fn reasons(&self) -> Vec<UnusedLayout> {
        let reasons = self.each(|scan: &BucketScanExec| scan.unused_layout().cloned());
        reasons.into_iter().flatten().collect()
    }

    #[track_caller]
    pub fn assert_no_exchange(&self) {
        let text = self.text();
        assert!(
            !text.contains("RepartitionExec") && !text.contains("BucketExchangeExec"),
            "{text}"
        );
    }
}

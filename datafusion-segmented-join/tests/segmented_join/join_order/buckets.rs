//! An order that lets two bucketed tables join in place is worth more.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::config::ConfigOptions;
use datafusion::datasource::TableType;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::execution_plan::CardinalityEffect;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use datafusion::prelude::{Expr, SessionConfig};
use datafusion_joins_common::node::{BucketLayout, NodeProperties, NodeRegistry};

use super::tables::ClaimedTable;
use super::{joins, use_only};
use crate::session::{Plan, installed, run};

/// A node of the application's, which says that a column named `bucketed` is the bucket key.
#[derive(Debug)]
struct Scan(Plan);

impl NodeProperties for Scan {
    fn bucket_layout(&self, _: &ConfigOptions) -> Option<BucketLayout> {
        Some(BucketLayout {
            hash: "test".into(),
            count: 8,
            key: vec![self.schema().index_of("bucketed").ok()?],
        })
    }
}

impl DisplayAs for Scan {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for Scan {
    fn name(&self) -> &'static str {
        "Scan"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.0.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.0]
    }

    fn cardinality_effect(&self) -> CardinalityEffect {
        CardinalityEffect::Equal
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self(children.remove(0))))
    }

    fn execute(&self, part: usize, task: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        self.0.execute(part, task)
    }
}

#[derive(Debug)]
struct Table(Arc<ClaimedTable>);

#[async_trait]
impl TableProvider for Table {
    fn schema(&self) -> SchemaRef {
        self.0.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Plan> {
        let scan = self.0.scan(session, projection, filters, limit).await?;
        Ok(Arc::new(Scan(scan)))
    }
}

#[tokio::test]
async fn a_small_gain_does_not_break_a_colocated_join() {
    // The session that does not know the node comes last: no other session can have told it.
    for (key, is_registered, is_colocated) in [
        ("plain", true, false),
        ("bucketed", true, true),
        ("bucketed", false, false),
    ] {
        let ctx = installed(SessionConfig::new().with_target_partitions(2));
        if is_registered {
            datafusion_joins_common::install(&ctx, |mut builder| {
                NodeRegistry::register::<Scan>(&mut builder);
                builder
            });
        }
        let folder = tempfile::tempdir().unwrap();
        let tables: [(_, _, _, &[i64]); 3] = [
            ("a", format!("value {key}"), 10_000_000, &[9_999_999]),
            (
                "b",
                format!("value {key}, value + 10 b_ref"),
                10_000_000,
                &[9_999_999, 99_999_999],
            ),
            (
                "c",
                "value c_id, value x".into(),
                100_000_000,
                &[99_999_999, 99],
            ),
        ];
        for (name, columns, rows, maxima) in tables {
            let sql = format!("SELECT {columns} FROM range(20)");
            let table = ClaimedTable::of_query(&folder.path().join(name), &sql).await;
            ctx.register_table(name, Arc::new(Table(table.claiming(rows, maxima))))
                .unwrap();
        }
        use_only(&ctx, &["reorder_joins"]).await;
        let sql = format!(
            "SELECT count(*) FROM a JOIN b USING ({key}) JOIN c ON b_ref = c_id AND x < 15"
        );
        let outcome = run(&ctx, &sql).await;
        assert_eq!(outcome.rows(), ["5"]);
        let starts_with_a_and_b = joins(&outcome.plan)[0] == format!("Inner {key}");
        assert_eq!(starts_with_a_and_b, is_colocated, "{}", outcome.text());
    }
}

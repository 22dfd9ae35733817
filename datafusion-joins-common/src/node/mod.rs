//! What a plan node does to partitioning, order, keys and filters.
//!
//! Each type of node implements [`NodeProperties`] once, and is registered in the session's
//! [`NodeRegistry`]. Rules ask the registry, so they work with nodes of crates that they do not know.
//! A node that is not registered is taken to rely on everything and to let nothing through.

mod keyless;
mod registry;
mod runner;
mod stock;

use std::sync::Arc;

use datafusion::common::{JoinType, Result};
use datafusion::config::ConfigOptions;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::HashJoinExec;
use futures::future::BoxFuture;

pub use keyless::{equal_keys, keyless_hash_join};
pub use registry::NodeRegistry;
pub use runner::{JoinGuard, JoinRunner};
pub use stock::hash_join_order_reliance;

/// How a node's output follows from its input.
///
/// All but `Other` are for nodes with one input and no side effects: a rule may drop rows beneath such
/// a node, and may remove one that [keeps its rows](Self::keeps_rows).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RowFlow {
    /// The input's rows, in their partitions and order. Only rows that cannot reach the query's
    /// result may be missing.
    PassThrough,
    /// The input's rows, in other partitions.
    Exchange,
    /// At most one row for each input row, in its partition. Nothing decides it but that row,
    /// the columns that [`NodeProperties::input_expr`] picks, and the expressions that
    /// [`ExecutionPlan::apply_expressions`] shows, which must include every computed column's.
    RowWise,
    /// Anything else.
    Other,
}

impl RowFlow {
    /// Whether the output has the input's rows and columns, however they are laid out.
    pub fn keeps_rows(self) -> bool {
        matches!(self, Self::PassThrough | Self::Exchange)
    }

    /// Whether each output row comes from one input row, and stays in its partition.
    pub fn is_in_place(self) -> bool {
        matches!(self, Self::PassThrough | Self::RowWise)
    }
}

/// Whether a node relies on some property of an input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reliance {
    /// It gives the same output without it.
    Never,
    /// Only if something above relies on the same in this node's output.
    PassedOn,
    /// It needs it.
    Always,
}

/// How a filter on one output column can run beneath a node instead. That is right if dropping the
/// input rows changes only output rows that the filter rejects.
#[derive(Clone, Debug)]
pub struct FilterPath {
    /// The position of each input to filter, and the expression over it to test.
    pub targets: Vec<(usize, PhysicalExprRef)>,
    /// The work that the node is spared for each row that is dropped.
    pub saving: Saving,
    /// Whether the node may then emit rows that it otherwise would not, such as short groups. They
    /// could make an expression fail, so the filter must run above the node too.
    pub must_recheck: bool,
}

/// The work that dropping a row early saves, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Saving {
    /// None, unless the scan can skip decoding the row.
    Decoding,
    /// Evaluating a predicate.
    Predicate,
    /// A join, aggregate, sort or exchange.
    Operator,
}

/// How a node's rows are bucketed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BucketLayout {
    /// The name of the hash.
    pub hash: String,
    /// The number of buckets.
    pub count: u32,
    /// The output columns that make the key.
    pub key: Vec<usize>,
}

/// What rules must know of a node, beyond what [`ExecutionPlan`] says.
///
/// Every method has a safe default, and most follow from [`Self::row_flow`]. The node's `fetch`, and
/// the distribution and order that it requires, are taken into account by [`NodeRegistry`].
pub trait NodeProperties: ExecutionPlan {
    /// How the output follows from the input.
    fn row_flow(&self) -> RowFlow {
        RowFlow::Other
    }

    /// Whether it matters which partition each row of an input is in.
    fn partitioning_reliance(&self, _input: usize) -> Reliance {
        match self.row_flow() {
            RowFlow::Exchange => Reliance::Never,
            RowFlow::PassThrough | RowFlow::RowWise => Reliance::PassedOn,
            RowFlow::Other => Reliance::Always,
        }
    }

    /// Whether the order of an input's rows matters.
    fn order_reliance(&self, input: usize) -> Reliance {
        match self.row_flow() {
            RowFlow::Exchange if !self.maintains_input_order()[input] => Reliance::Never,
            RowFlow::Exchange | RowFlow::PassThrough | RowFlow::RowWise => Reliance::PassedOn,
            RowFlow::Other => Reliance::Always,
        }
    }

    /// The expression over the only input that gives an output column. It is how keys are followed
    /// through a node, and a [`RowFlow::RowWise`] node must give one for each column.
    fn input_expr(&self, column: usize) -> Option<PhysicalExprRef> {
        let keeps_rows = self.row_flow().keeps_rows();
        keeps_rows.then(|| input_column(self, 0, column))
    }

    /// How a filter on an output column can run beneath the node, if it can.
    fn filter_path(&self, column: usize) -> Option<FilterPath> {
        let saving = match self.row_flow() {
            RowFlow::PassThrough | RowFlow::RowWise => Saving::Decoding,
            RowFlow::Exchange => Saving::Operator,
            RowFlow::Other => return None,
        };
        FilterPath::to(self.input_expr(column), saving)
    }

    /// For a scan, how its rows are bucketed, if joins may use that.
    fn bucket_layout(&self, _options: &ConfigOptions) -> Option<BucketLayout> {
        None
    }

    /// Whether the node is a join of two inputs, of any kind.
    fn is_join(&self) -> bool {
        self.as_hash_join().is_some()
    }

    /// The stock hash join that gives the same rows from the same inputs. See [`equal_keys`].
    fn as_hash_join(&self) -> Option<&HashJoinExec> {
        None
    }

    /// For any other node that wraps a plan, that plan. The node's rows are estimated by it.
    fn wrapped_plan(&self) -> Option<Arc<dyn ExecutionPlan>> {
        None
    }

    /// For a join, has it report to `guard` whenever it runs. The first guard stays.
    fn set_guard(&self, _guard: &Arc<dyn JoinGuard>) {}

    /// For a node whose input has run in other processes, that input with their metrics.
    fn measured_input(&self) -> Option<BoxFuture<'static, Result<Arc<dyn ExecutionPlan>>>> {
        None
    }
}

impl FilterPath {
    /// The path to `expr` over the only input, if there is an `expr`.
    pub fn to(expr: Option<PhysicalExprRef>, saving: Saving) -> Option<Self> {
        Some(Self {
            targets: vec![(0, expr?)],
            saving,
            must_recheck: false,
        })
    }
}

/// A column of one of `node`'s inputs, as an expression.
pub fn input_column(
    node: &(impl ExecutionPlan + ?Sized),
    input: usize,
    column: usize,
) -> PhysicalExprRef {
    let schema = node.children()[input].schema();
    Arc::new(Column::new(schema.field(column).name(), column))
}

/// Whether every output row of such a join comes from a probe row. It can then keep that row's order
/// and partition, and the probe rows may be divided in any way among copies of the build side.
pub fn follows_probe(join_type: JoinType) -> bool {
    use JoinType::{Inner, Right, RightAnti, RightMark, RightSemi};
    matches!(join_type, Inner | Right | RightSemi | RightAnti | RightMark)
}

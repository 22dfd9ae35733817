//! A deterministic scan, filter and projection of files: all that may be replicated.

use std::fmt::{self, Write};
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::datasource::source::DataSourceExec;
use datafusion::logical_expr::Volatility;
use datafusion::physical_expr::expressions::{
    BinaryExpr, CaseExpr, CastExpr, Column, DynamicFilterPhysicalExpr, InListExpr, IsNotNullExpr,
    IsNullExpr, LikeExpr, Literal, NegativeExpr, NotExpr, TryCastExpr,
};
use datafusion::physical_expr::{
    PhysicalExprRef, ScalarFunctionExpr, conjunction, split_conjunction,
};
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion_datasource_parquet::source::ParquetSource;
use datafusion_joins_common::Plan;
use datafusion_joins_common::node::{NodeRegistry, RowFlow};
use datafusion_segmented_join::overlay::Overlay;

use crate::NotReplicated;
use crate::storage::prefix_of;

const FILE_TYPES: [&str; 6] = ["parquet", "csv", "json", "arrow", "arrow_stream", "avro"];
const READERS: [&str; 3] = [
    "CachedParquetFileReaderFactory",
    "DefaultParquetFileReaderFactory",
    "OverlayReaders",
];

#[derive(Clone, Debug)]
pub struct Subplan {
    pub scan: FileScanConfig,
    /// Filters and projections, from the scan upwards. Their own inputs mean nothing.
    pub steps: Vec<Plan>,
}

pub fn file_scan(plan: &Plan) -> Option<&FileScanConfig> {
    plan.downcast_ref::<DataSourceExec>()?
        .data_source()
        .downcast_ref()
}

impl Subplan {
    /// `plan` without its exchanges and dynamic filters, neither of which changes a join's result.
    pub fn of(mut plan: &Plan, nodes: &NodeRegistry) -> Result<Self, NotReplicated> {
        let mut steps = Vec::new();
        let scan = loop {
            if plan.fetch().is_some() {
                return Err(NotReplicated::Limit);
            } else if let Some(scan) = file_scan(plan) {
                break without_dynamic_filters(scan.clone());
            } else if nodes.row_flow(plan.as_ref()) == RowFlow::RowWise {
                steps.insert(0, plan.clone());
            } else if plan.children().is_empty() {
                return Err(NotReplicated::NotFiles);
            } else if !nodes.row_flow(plan.as_ref()).keeps_rows() {
                return Err(NotReplicated::Operator(plan.name().into()));
            }
            plan = plan.children()[0];
        };
        if !is_read_from_its_store(&scan) {
            return Err(NotReplicated::CustomReader);
        }
        let subplan = Self { scan, steps };
        match subplan.expressions().iter().find_map(irreproducible_part) {
            Some(part) => Err(NotReplicated::Expression(part)),
            None => Ok(subplan),
        }
    }

    pub fn files(&self) -> impl Iterator<Item = &PartitionedFile> {
        self.scan.file_groups.iter().flat_map(|group| group.iter())
    }

    pub fn store_prefix(&self) -> String {
        prefix_of(self.scan.object_store_url.as_ref())
    }

    pub fn expressions(&self) -> Vec<PhysicalExprRef> {
        let source = &self.scan.file_source;
        let mut all: Vec<_> = source.filter().into_iter().collect();
        all.extend(
            source
                .projection()
                .iter()
                .flat_map(|projection| projection.expr_iter()),
        );
        for step in &self.steps {
            // Collecting cannot fail.
            let _ = step.apply_expressions(&mut |expression| {
                all.push(expression.clone());
                Ok(TreeNodeRecursion::Continue)
            });
        }
        all
    }

    /// The steps over `scan`, with none of the state of an earlier run.
    pub fn over(&self, scan: FileScanConfig) -> Result<Plan> {
        let scan: Plan = DataSourceExec::from_data_source(scan);
        let stack = |input, step: &Plan| replace_children_if_necessary(step.clone(), vec![input]);
        self.steps.iter().try_fold(scan, stack)
    }
}

fn without_dynamic_filters(mut scan: FileScanConfig) -> FileScanConfig {
    let is_static = |term: &&PhysicalExprRef| !term.is::<DynamicFilterPhysicalExpr>();
    if let Some(parquet) = scan.file_source.downcast_ref::<ParquetSource>()
        && let Some(predicate) = scan.file_source.filter()
    {
        let terms = split_conjunction(&predicate).into_iter().filter(is_static);
        scan.file_source = Arc::new(parquet.with_predicate(conjunction(terms.cloned())));
    }
    scan
}

/// Whether the rows depend on the files' bytes alone, and those can be read through the cache.
pub fn is_read_from_its_store(scan: &FileScanConfig) -> bool {
    let parquet = scan.file_source.downcast_ref::<ParquetSource>();
    let has_stock_reader = parquet
        .and_then(ParquetSource::parquet_file_reader_factory)
        .is_none_or(|factory| READERS.contains(&type_name(factory).as_str()));
    let mut files = scan.file_groups.iter().flat_map(|group| group.iter());
    has_stock_reader
        && FILE_TYPES.contains(&scan.file_source.file_type())
        && !files.any(Overlay::has_other_extensions)
}

/// The start of `value`'s `Debug` form. Reader factories cannot be downcast, so DataFusion 55's are
/// known by name. One that is renamed counts as the application's, and is not replicated.
fn type_name(value: &impl fmt::Debug) -> String {
    struct FirstWord(String);
    impl Write for FirstWord {
        fn write_str(&mut self, word: &str) -> fmt::Result {
            if self.0.is_empty() {
                self.0.push_str(word);
            }
            Err(fmt::Error)
        }
    }
    let mut first = FirstWord(String::new());
    let _ = write!(first, "{value:?}");
    first.0
}

/// The first part of `expression` that another process, or a later query, might evaluate differently.
pub fn irreproducible_part(expression: &PhysicalExprRef) -> Option<String> {
    let mut found = None;
    let _ = expression.apply(|part| {
        if is_reproducible(part) {
            return Ok(TreeNodeRecursion::Continue);
        }
        found = Some(part.to_string());
        Ok(TreeNodeRecursion::Stop)
    });
    found
}

fn is_reproducible(part: &PhysicalExprRef) -> bool {
    if let Some(call) = part.downcast_ref::<ScalarFunctionExpr>() {
        return call.fun().signature().volatility == Volatility::Immutable;
    }
    part.is::<Column>()
        || part.is::<Literal>()
        || part.is::<BinaryExpr>()
        || part.is::<CaseExpr>()
        || part.is::<CastExpr>()
        || part.is::<TryCastExpr>()
        || part.is::<InListExpr>()
        || part.is::<IsNullExpr>()
        || part.is::<IsNotNullExpr>()
        || part.is::<LikeExpr>()
        || part.is::<NegativeExpr>()
        || part.is::<NotExpr>()
}

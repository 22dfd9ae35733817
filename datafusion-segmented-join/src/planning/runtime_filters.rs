//! Puts a filter for each join key and range bound as far down the probe side as it can go.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use datafusion::common::Result;
use datafusion::common::tree_node::TreeNode;
use datafusion::config::ConfigOptions;
use datafusion::datasource::source::DataSourceExec;
use datafusion::physical_expr_common::physical_expr::fmt_sql;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use datafusion_joins_common::Plan;
use datafusion_joins_common::node::{NodeRegistry, Saving};

use crate::condition::{BUILD, PROBE};
use crate::config::SegmentedJoinConfig;
use crate::exec::{SegmentedHashJoinExec, has_plain_order, leaf_rows};
use crate::runtime_filter::{
    Filter, Offer, Publication, RuntimeFilterExec, can_filter_in_scan, can_prune, comparison_of,
    filtered_column, is_filterable,
};

/// A set of this many keys is made in microseconds, and may empty a small table that filters a large one.
const ALWAYS_PUBLISHED_ROWS: usize = 16 << 10;

/// Adds runtime filters beneath the segmented joins of a finished `plan`, if
/// `segmented_join.runtime_filters` is set.
pub fn add_runtime_filters(
    plan: Arc<dyn ExecutionPlan>,
    options: &ConfigOptions,
) -> Result<Arc<dyn ExecutionPlan>> {
    let config = SegmentedJoinConfig::of(options);
    if !config.runtime_filters || plan.exists(|node| Ok(node.is::<RuntimeFilterExec>()))? {
        return Ok(plan);
    }
    let mut placer = Placer {
        nodes: NodeRegistry::of(options),
        min_rows: config.rounded_segment_rows(),
        filtered_rows: HashMap::new(),
    };
    placer.place(plan, Vec::new(), false)
}

struct Placer<'a> {
    nodes: &'a NodeRegistry,
    /// A probe side with no scan this large is not worth a filter.
    min_rows: usize,
    /// For each filter that has a place, the rows of the largest input that it tests.
    filtered_rows: HashMap<u64, usize>,
}

impl Placer<'_> {
    /// `filters` are on the output of `plan`, those of nearer joins first.
    #[recursive::recursive]
    fn place(&mut self, plan: Plan, filters: Vec<Filter>, is_build: bool) -> Result<Plan> {
        let join = plan.downcast_ref::<SegmentedHashJoinExec>();
        let mut beneath = vec![Vec::new(); plan.children().len()];
        let own = join.map_or(Ok(Vec::new()), |join| self.filters_of(join))?;
        if join.is_some() {
            beneath[1].extend(own.iter().map(|(_, filter)| filter.clone()));
        }
        let mut staying = Vec::new();
        for filter in filters {
            let path = self.nodes.filter_path(plan.as_ref(), filter.column);
            let places = path.as_ref().and_then(|path| {
                let place = |(input, key): &(usize, _)| {
                    Some((
                        *input,
                        filtered_column(key, &plan.children()[*input].schema())?,
                    ))
                };
                path.targets.iter().map(place).collect::<Option<Vec<_>>>()
            });
            let Some((path, places)) = path.zip(places) else {
                staying.push(filter);
                continue;
            };
            if path.must_recheck {
                staying.push(Filter {
                    saves: Saving::Operator,
                    must_recheck: true,
                    ..filter.clone()
                });
            }
            for (input, column) in places {
                let is_same = |other: &Filter| (other.id, other.column) == (filter.id, column);
                if !beneath[input].iter().any(is_same) {
                    let saves = filter.saves.max(path.saving);
                    beneath[input].push(Filter {
                        column,
                        saves,
                        ..filter.clone()
                    });
                }
            }
        }

        let mut inputs = Vec::new();
        for (position, (input, filters)) in plan.children().into_iter().zip(beneath).enumerate() {
            let is_build = join.map_or(is_build, |_| position == 0);
            inputs.push(self.place(input.clone(), filters, is_build)?);
        }
        let publications = own.iter().filter_map(|&(offer, Filter { id, .. })| {
            let max_rows = (self.filtered_rows.get(&id)? / 2).max(ALWAYS_PUBLISHED_ROWS);
            Some(Publication {
                id,
                offer,
                max_rows,
            })
        });
        let publications: Vec<_> = publications.collect();
        let node = match join.filter(|_| !publications.is_empty()) {
            Some(join) => Arc::new(join.publishing(publications)?),
            None => plan.clone(),
        };
        self.apply(
            replace_children_if_necessary(node, inputs)?,
            staying,
            is_build,
        )
    }

    /// A filter for each key and bound of `node` that can have one.
    fn filters_of(&self, node: &SegmentedHashJoinExec) -> Result<Vec<(Offer, Filter)>> {
        use datafusion::common::JoinType::*;
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);

        let (is_bucketed, join) = (node.pairing().is_some(), node.definition());
        let needs_all_probe_rows =
            join.null_aware || matches!(join.join_type, Right | Full | RightAnti | RightMark);
        let is_large =
            |node: &Plan| Ok(node.children().is_empty() && leaf_rows(node)? >= self.min_rows);
        if is_bucketed || needs_all_probe_rows || !join.right().exists(is_large)? {
            return Ok(Vec::new());
        }
        let mut filters = Vec::new();
        let mut add = |offer, column, test| {
            let filter = Filter {
                id: NEXT_ID.fetch_add(1, Relaxed),
                test,
                is_threshold: matches!(offer, Offer::Bound(_)),
                column,
                saves: Saving::Decoding,
                must_recheck: false,
            };
            filters.push((offer, filter));
        };
        for (key, (build, probe)) in join.on().iter().enumerate() {
            if let Some(column) = filtered_column(probe, &join.right().schema())
                && is_filterable(&build.data_type(&join.left().schema())?)
            {
                add(
                    Offer::Key(key),
                    column,
                    format!("in {}", fmt_sql(build.as_ref())),
                );
            }
        }
        if let Some((search, filter)) = node.search().zip(join.filter()) {
            for position in 0..search.as_range().map_or(0, |it| it.iter().count()) {
                if let Some(bound) = comparison_of(&search, position)
                    && let Some(column) = filtered_column(&bound.operands[PROBE], filter.schema())
                    && has_plain_order(&bound.key_type)
                {
                    let test = if bound.is_build_greater {
                        "<= max"
                    } else {
                        ">= min"
                    };
                    let test = format!("{test}({})", fmt_sql(bound.operands[BUILD].as_ref()));
                    add(
                        Offer::Bound(position),
                        search.operands.source(column).1,
                        test,
                    );
                }
            }
        }
        Ok(filters)
    }

    fn apply(&mut self, input: Plan, mut filters: Vec<Filter>, is_build: bool) -> Result<Plan> {
        let schema = input.schema();
        filters.retain(|filter| is_filterable(schema.field(filter.column).data_type()));
        let can_save = |filter: &Filter| match filter.is_threshold {
            _ if filter.saves > Saving::Decoding => true,
            true => can_prune(&input),
            false => can_filter_in_scan(&input),
        };
        // Another crate's node may be a build side whose table is cached, which a filter would prevent.
        let may_be_cached = is_build
            && !input.is::<DataSourceExec>()
            && !input.is::<AggregateExec>()
            && filters.iter().all(|it| !it.must_recheck);
        if !filters.iter().any(can_save) || may_be_cached || input.boundedness().is_unbounded() {
            return Ok(input);
        }
        let rows = largest_scan(&input)?;
        for filter in &filters {
            let largest = self.filtered_rows.entry(filter.id).or_default();
            *largest = rows.max(*largest);
        }
        Ok(Arc::new(RuntimeFilterExec::new(input, filters)))
    }
}

#[recursive::recursive]
fn largest_scan(node: &Plan) -> Result<usize> {
    let inputs = node.children();
    if inputs.is_empty() {
        return leaf_rows(node);
    }
    (inputs.into_iter()).try_fold(0, |largest, input| Ok(largest_scan(input)?.max(largest)))
}

//! Which output columns of a node hold the key by which its rows are bucketed.

use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::{JoinSide, NullEquality};
use datafusion::datasource::physical_plan::ParquetSource;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::joins::utils::build_join_schema;
use datafusion_joins_common::cast::is_lossless;
use datafusion_joins_common::node::NodeRegistry;

use super::Side;
use super::widening::source_column;
use crate::BucketScanExec;
use crate::hash::{BucketHash, value_type};
use crate::join::{BucketRoute, UnusedLayout};
use crate::provider::ProviderScanExec;

/// For each bucket column, the output columns that hold its value. There may be none.
#[derive(Clone, Debug)]
pub struct Key(Vec<Vec<Holder>>);

#[derive(Clone, Debug, PartialEq)]
struct Holder {
    column: usize,
    /// A type that has all the column's values, and in which they hash to their bucket.
    stored: DataType,
    /// Whether an outer join may have put NULL here, in any bucket.
    padded: bool,
}

/// Where one bucket column is in a list of expressions.
#[derive(Clone, Debug)]
pub struct Match {
    pub position: usize,
    pub stored: DataType,
    padded: bool,
}

impl Key {
    pub fn of_scan(scan: &BucketScanExec) -> Option<Self> {
        let (config, _) = scan
            .stock_scan()
            .downcast_to_file_source::<ParquetSource>()?;
        let columns = scan.key_in_table().iter().zip(scan.key_types());
        let in_table = columns.map(|(&column, stored)| {
            vec![Holder {
                column,
                stored,
                padded: false,
            }]
        });
        let outputs = scan.projection().iter().map(|output| &output.expr);
        let table = config.file_source.table_schema().table_schema();
        Some(Self(in_table.collect()).projected(outputs, table))
    }

    pub fn of_provider(scan: &ProviderScanExec) -> Option<Self> {
        let holder = |column| {
            vec![Holder {
                column,
                stored: scan.schema().field(column).data_type().clone(),
                padded: false,
            }]
        };
        Some(Self(scan.key_columns()?.into_iter().map(holder).collect()))
    }

    /// The key of rows that `route` has placed. A column whose values may lie outside the stored
    /// type does not count: such values are not where a wider table would have them.
    pub fn of_route(route: &BucketRoute, schema: &Schema) -> Self {
        let holder = |(key, stored): (&PhysicalExprRef, &DataType)| {
            let column = source_column(key, schema)?;
            let own = key.data_type(schema).ok()?;
            let stored = if route
                .spec
                .hash()
                .hashes_alike(value_type(&own), value_type(stored))
            {
                own
            } else {
                is_lossless(schema.field(column).data_type(), stored).then(|| stored.clone())?
            };
            Some(Holder {
                column,
                stored,
                padded: false,
            })
        };
        let holders = route.keys.iter().zip(&route.stored).map(holder);
        Self(holders.map(Vec::from_iter).collect())
    }

    /// The key above `node`, if that leaves each row of its only input in its partition.
    pub fn above(&self, node: &dyn ExecutionPlan, nodes: &NodeRegistry) -> Option<Self> {
        if !nodes.row_flow(node).is_in_place() {
            return None;
        }
        Some(self.projected(&nodes.input_exprs(node)?, &node.children()[0].schema()))
    }

    /// The key above `aggregate`, if all rows of a group are in one bucket.
    pub fn grouped(&self, aggregate: &AggregateExec) -> Option<Self> {
        let (groups, input) = (aggregate.group_expr(), aggregate.input().schema());
        let expressions = groups.input_exprs();
        let is_covered = groups.is_single() && self.find(&expressions, &input, true).is_ok();
        is_covered.then(|| self.projected(&expressions, &input))
    }

    /// For each bucket column, the keys of `join` that are that column, where this is `side`'s key.
    pub fn among_keys(
        &self,
        join: &HashJoinExec,
        side: Side,
    ) -> Result<Vec<Vec<Match>>, UnusedLayout> {
        let nulls_match = join.null_equality() == NullEquality::NullEqualsNull;
        self.find(&side.keys(join), &side.input(join).schema(), nulls_match)
    }

    /// Whether rows that `join` matches get the same `hash` from the keys of its two sides.
    pub fn pair_up([build, probe]: [&Self; 2], join: &HashJoinExec, hash: &dyn BucketHash) -> bool {
        let (Ok(build), Ok(probe)) = (
            build.among_keys(join, Side::Build),
            probe.among_keys(join, Side::Probe),
        ) else {
            return false;
        };
        let agree = |a: &Match, b: &Match| {
            a.position == b.position
                && hash.hashes_alike(value_type(&a.stored), value_type(&b.stored))
        };
        let is_paired = |(build, probe): (&Vec<Match>, &Vec<Match>)| {
            build.iter().any(|a| probe.iter().any(|b| agree(a, b)))
        };
        build.len() == probe.len() && build.iter().zip(&probe).all(is_paired)
    }

    /// The key above `join`, from those of its sides whose rows stay in their buckets.
    pub fn joined(sides: [Option<&Self>; 2], join: &HashJoinExec) -> Self {
        let schemas = Side::BOTH.map(|side| side.input(join).schema());
        let (_, outputs) = build_join_schema(&schemas[0], &schemas[1], &join.join_type);
        let nulls_match = join.null_equality() == NullEquality::NullEqualsNull;
        let output = |side: Side, holder: Holder| {
            let origin = [JoinSide::Left, JoinSide::Right][side as usize];
            Some(Holder {
                column: outputs
                    .iter()
                    .position(|c| c.side == origin && c.index == holder.column)?,
                padded: holder.padded || side.other().is_preserved(join),
                ..holder
            })
        };
        let width = sides.iter().flatten().map(|key| key.0.len()).max();
        let mut parts = vec![Vec::new(); width.unwrap_or(0)];
        for (side, key) in Side::BOTH.into_iter().zip(sides) {
            let Some(key) = key else { continue };
            let other = side.other();
            let partners = other.keys(join);
            let matches = key.matches(&side.keys(join), &schemas[side as usize]);
            for ((part, own), matches) in parts.iter_mut().zip(&key.0).zip(matches) {
                // Where only matched rows of the other side come out, its key equals this side's.
                let equal = matches.into_iter().filter(|_| !other.is_preserved(join));
                let equal = equal.filter_map(|found| {
                    let column =
                        source_column(&partners[found.position], &schemas[other as usize])?;
                    let padded = found.padded && nulls_match;
                    output(
                        other,
                        Holder {
                            column,
                            stored: found.stored,
                            padded,
                        },
                    )
                });
                let own = own.iter().filter_map(|holder| output(side, holder.clone()));
                for holder in own.chain(equal) {
                    if !part.contains(&holder) {
                        part.push(holder);
                    }
                }
            }
        }
        Self(parts).selected(join.projection.as_deref())
    }

    fn find(
        &self,
        expressions: &[PhysicalExprRef],
        input: &Schema,
        nulls_match: bool,
    ) -> Result<Vec<Vec<Match>>, UnusedLayout> {
        let mut parts = self.matches(expressions, input);
        if parts.iter().any(Vec::is_empty) {
            return Err(UnusedLayout::KeysDoNotCover);
        }
        for part in &mut parts {
            part.retain(|found| !(found.padded && nulls_match));
            if part.is_empty() {
                return Err(UnusedLayout::NullPadded);
            }
        }
        Ok(parts)
    }

    fn matches(&self, expressions: &[PhysicalExprRef], input: &Schema) -> Vec<Vec<Match>> {
        let found = |holder: Holder| Match {
            position: holder.column,
            stored: holder.stored,
            padded: holder.padded,
        };
        let parts = self.projected(expressions, input).0.into_iter();
        parts
            .map(|part| part.into_iter().map(found).collect())
            .collect()
    }

    fn projected<'a>(
        &self,
        outputs: impl IntoIterator<Item = &'a PhysicalExprRef>,
        input: &Schema,
    ) -> Self {
        let sources = outputs
            .into_iter()
            .map(|output| source_column(output, input));
        self.moved(&sources.collect::<Vec<_>>())
    }

    fn selected(&self, columns: Option<&[usize]>) -> Self {
        match columns {
            Some(columns) => self.moved(&columns.iter().copied().map(Some).collect::<Vec<_>>()),
            None => self.clone(),
        }
    }

    /// The key in an output whose column `i` is the input's `sources[i]`.
    fn moved(&self, sources: &[Option<usize>]) -> Self {
        let moved = |part: &Vec<Holder>| {
            let mut holders = Vec::new();
            for (column, &source) in sources.iter().enumerate() {
                let here = part.iter().filter(|holder| source == Some(holder.column));
                holders.extend(here.map(|holder| Holder {
                    column,
                    ..holder.clone()
                }));
            }
            holders
        };
        Self(self.0.iter().map(moved).collect())
    }
}

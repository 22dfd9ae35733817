//! What a join computes, in terms of its prepared inputs.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::{JoinSide, JoinType, NullEquality, Result, internal_err};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::joins::utils::{ColumnIndex, JoinFilter, build_join_schema};
use datafusion_joins_common::node::{equal_keys, follows_probe};

use super::side::Side;
use crate::condition::{BUILD, Branch, Search, key_type};
use crate::memory::batch_bytes;
use crate::table::{INDEX_BYTES_PER_ROW, RANGE_BYTES_PER_ROW};

const CROWDED_INDEX_BYTES_PER_ROW: usize = 8;
/// What a branch of an `OR` holds for a key that it computes: a string's view, or a wide decimal.
const COMPUTED_KEY_BYTES: usize = 16;
/// An index on a list's elements takes about this many times the bytes of the list.
const LIST_INDEX_FACTOR: usize = 8;

/// A batch to be made of build and probe columns. [`JoinSide::None`] is the mark column.
#[derive(Clone)]
pub struct Layout {
    pub schema: SchemaRef,
    pub columns: Vec<ColumnIndex>,
}

#[derive(Clone)]
pub struct Residual {
    pub predicate: PhysicalExprRef,
    pub layout: Layout,
}

#[derive(Clone)]
pub struct JoinSpec {
    pub join_type: JoinType,
    pub null_equality: NullEquality,
    /// `NOT IN`: a NULL on either side counts as a match.
    pub null_aware: bool,
    pub build: Side,
    pub probe: Side,
    /// The join's filter.
    pub residual: Option<Residual>,
    /// The part of the filter that an index can answer.
    pub search: Option<Search>,
    /// What is left of the filter, for the pairs that such an index gives.
    pub rest: Option<Residual>,
    pub output: Layout,
}

impl JoinSpec {
    pub fn new(join: &HashJoinExec) -> Result<Self> {
        let (left, right) = (join.left().schema(), join.right().schema());
        let (_, all_columns) = build_join_schema(&left, &right, join.join_type());
        let output = match &join.projection {
            Some(projection) => projection
                .iter()
                .map(|&index| all_columns[index].clone())
                .collect(),
            None => all_columns,
        };
        let filtered = join
            .filter()
            .map_or(&[][..], |filter| filter.column_indices());
        let payload = |side: JoinSide| {
            let used = output
                .iter()
                .chain(filtered)
                .filter(|column| column.side == side);
            used.map(|column| column.index).collect()
        };
        let (mut build_keys, mut probe_keys) = (Vec::new(), Vec::new());
        for (build_key, probe_key) in equal_keys(join) {
            let data_type = key_type(&build_key.data_type(&left)?, &probe_key.data_type(&right)?)?;
            build_keys.push((build_key.clone(), data_type.clone()));
            probe_keys.push((probe_key.clone(), data_type));
        }
        let build = Side::new(&left, payload(JoinSide::Left), build_keys);
        let probe = Side::new(&right, payload(JoinSide::Right), probe_keys);

        let layout = |schema: SchemaRef, columns: &[ColumnIndex]| {
            let place = |&ColumnIndex { index, side }: &ColumnIndex| match side {
                JoinSide::Left => ColumnIndex {
                    index: build.position_of(index),
                    side,
                },
                JoinSide::Right => ColumnIndex {
                    index: probe.position_of(index),
                    side,
                },
                JoinSide::None => ColumnIndex { index, side },
            };
            Layout {
                schema,
                columns: columns.iter().map(place).collect(),
            }
        };
        let residual = join.filter().map(|filter| Residual {
            predicate: filter.expression().clone(),
            layout: layout(filter.schema().clone(), filtered),
        });
        let (mut search, mut rest) = (None, None);
        if let Some(Residual { predicate, layout }) = residual.as_ref().filter(|_| !join.null_aware)
        {
            let filter = JoinFilter::new(
                predicate.clone(),
                layout.columns.clone(),
                layout.schema.clone(),
            );
            search = Search::of(&filter, !build.key_columns.is_empty())?;
            rest = search.as_ref().and_then(|search| {
                let predicate = search.rest.clone()?;
                let layout = Layout {
                    schema: search.operands.schema_for(&predicate),
                    columns: layout.columns.clone(),
                };
                Some(Residual { predicate, layout })
            });
        }
        let takes_first = search.as_ref().is_some_and(|it| it.first_match.is_some());
        if takes_first && join.join_type != JoinType::Right {
            return internal_err!("an as-of join was planned as a {} join", join.join_type);
        }
        Ok(Self {
            join_type: *join.join_type(),
            null_equality: join.null_equality(),
            null_aware: join.null_aware,
            residual,
            search,
            rest,
            output: layout(join.schema(), &output),
            build,
            probe,
        })
    }

    /// This join with one more column, last in both probe and output, that numbers the probe rows.
    pub fn with_row_numbers(&self) -> Self {
        let extend = |schema: &Schema| {
            let number = Arc::new(Field::new("probe_row", DataType::UInt64, true));
            let fields: Vec<_> = schema.fields().iter().cloned().chain([number]).collect();
            Arc::new(Schema::new(fields))
        };
        let mut spec = self.clone();
        let index = self.probe.schema.fields().len();
        spec.output.columns.push(ColumnIndex {
            index,
            side: JoinSide::Right,
        });
        spec.output.schema = extend(&self.output.schema);
        spec.probe.schema = extend(&self.probe.schema);
        spec
    }

    /// Whether the output holds build and probe rows side by side.
    pub fn emits_pairs(&self) -> bool {
        matches!(
            self.join_type,
            JoinType::Inner | JoinType::Left | JoinType::Right | JoinType::Full
        )
    }

    pub fn emits_unmatched_build_rows(&self) -> bool {
        self.tracks_build_rows() && self.join_type != JoinType::LeftSemi
    }

    pub fn emits_unmatched_probe_rows(&self) -> bool {
        self.tracks_probe_rows() && self.join_type != JoinType::RightSemi
    }

    /// Whether the output depends on which build rows matched, which is known only at the end.
    pub fn tracks_build_rows(&self) -> bool {
        !follows_probe(self.join_type)
    }

    /// Whether the output depends on which probe rows matched.
    pub fn tracks_probe_rows(&self) -> bool {
        use JoinType::*;
        matches!(
            self.join_type,
            Right | Full | RightSemi | RightAnti | RightMark
        )
    }

    /// Whether one build row for each key is as good as all of them.
    pub fn needs_only_keys(&self) -> bool {
        self.asks_only_which_probe_rows_match()
            && self.residual.is_none()
            && !self.build.key_columns.is_empty()
    }

    pub fn asks_only_which_probe_rows_match(&self) -> bool {
        self.tracks_probe_rows() && !self.emits_pairs()
    }

    pub fn asks_only_which_build_rows_match(&self) -> bool {
        self.tracks_build_rows() && !self.emits_pairs()
    }

    /// Whether each probe row is paired with its first match only, as in an as-of join.
    pub fn takes_first_match(&self) -> bool {
        (self.search.as_ref()).is_some_and(|it| it.first_match.is_some())
    }

    /// What the indexes take for each build row, at the peak of their build.
    pub fn index_bytes_per_row(&self) -> usize {
        let of_indexes = |is_hashed: bool, branch: &Branch| match (is_hashed, &branch.bounds) {
            (true, None) => INDEX_BYTES_PER_ROW,
            // Rows are sorted only where keys are few, and those take little.
            (true, Some(_)) => RANGE_BYTES_PER_ROW + CROWDED_INDEX_BYTES_PER_ROW,
            (false, Some(_)) => RANGE_BYTES_PER_ROW,
            (false, None) => 1,
        };
        let has_keys = !self.build.key_columns.is_empty();
        let of_branch = |branch: &Branch| {
            of_indexes(has_keys || branch.has_own_keys(), branch)
                + COMPUTED_KEY_BYTES * branch.keys.len()
        };
        let of_keys = match &self.search {
            Some(search) if search.as_range().is_some() => 0,
            _ => of_indexes(has_keys, &Branch::default()),
        };
        of_keys + self.branches().iter().map(of_branch).sum::<usize>()
    }

    pub fn index_bytes(&self, build: &RecordBatch) -> usize {
        let keys = self.branches().iter().flat_map(|branch| &branch.keys);
        let of_lists = keys.filter(|key| key.is_list[BUILD]);
        let of_lists = of_lists.map(|_| LIST_INDEX_FACTOR * batch_bytes(build));
        self.index_bytes_per_row() * build.num_rows() + of_lists.sum::<usize>()
    }

    fn branches(&self) -> &[Branch] {
        self.search.as_ref().map_or(&[], |search| &search.branches)
    }

    pub fn null_keys_can_match(&self) -> bool {
        self.null_aware || self.null_equality == NullEquality::NullEqualsNull
    }
}

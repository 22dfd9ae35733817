//! What a join computes, in terms of its prepared inputs.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::{JoinSide, JoinType, NullEquality, Result};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::joins::utils::{ColumnIndex, build_join_schema};
use datafusion_joins_common::node::follows_probe;

use super::side::{Side, key_type};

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
    pub residual: Option<Residual>,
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
        for (build_key, probe_key) in join.on() {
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
        Ok(Self {
            join_type: *join.join_type(),
            null_equality: join.null_equality(),
            null_aware: join.null_aware,
            residual: join.filter().map(|filter| Residual {
                predicate: filter.expression().clone(),
                layout: layout(filter.schema().clone(), filtered),
            }),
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
        self.tracks_probe_rows() && !self.emits_pairs() && self.residual.is_none()
    }

    pub fn null_keys_can_match(&self) -> bool {
        self.null_aware || self.null_equality == NullEquality::NullEqualsNull
    }
}

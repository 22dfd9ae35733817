//! The groups that one partition has met, and their states.

use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::logical_expr::EmitTo;
use datafusion::physical_plan::ExecutionPlan;

use super::groups::Groups;
use super::{Accumulators, PackedAggregate};

/// A partial aggregate must put at least this many rows into each group to be worth its table.
const MIN_REDUCTION: f64 = 3.0;

pub struct Table {
    pub groups: Groups,
    accumulators: Accumulators,
    numbers: Vec<usize>,
    rows: usize,
    /// The rows whose key differs from that of the row before.
    pub runs: usize,
}

impl Table {
    pub fn new(aggregate: &PackedAggregate) -> Result<Self> {
        Ok(Self {
            groups: Groups::new(aggregate.layout.clone()),
            accumulators: aggregate.accumulators()?,
            numbers: Vec::new(),
            rows: 0,
            runs: 0,
        })
    }

    pub fn add(&mut self, aggregate: &PackedAggregate, batch: &RecordBatch) -> Result<()> {
        if batch.num_rows() == 0 {
            return Ok(());
        }
        self.rows += batch.num_rows();
        self.runs += self
            .groups
            .assign(&aggregate.keys_of(batch)?, &mut self.numbers)?;
        aggregate.update(
            &mut self.accumulators,
            batch,
            &self.numbers,
            self.groups.len(),
        )
    }

    pub fn bytes(&self) -> usize {
        self.groups.bytes() + self.accumulators.iter().map(|it| it.size()).sum::<usize>()
    }

    /// Whether hashing all of `expected_rows` will leave far fewer groups than merging neighbours would.
    /// Up to `share` of the runs so far may be groups in any case.
    pub fn reduces(&self, expected_rows: f64, share: f64) -> bool {
        let runs = self.runs as f64;
        let most_groups = expected_rows * runs / self.rows as f64 / MIN_REDUCTION;
        // How many of those would have come up by now, in random order.
        let met = most_groups * -(-runs / most_groups).exp_m1();
        self.groups.len() as f64 <= met.max(share * runs)
    }

    pub fn into_states(self, aggregate: &PackedAggregate) -> Result<RecordBatch> {
        if self.rows == 0 {
            return Ok(RecordBatch::new_empty(aggregate.states.clone()));
        }
        aggregate.states_of(self.groups.into_columns()?, self.accumulators)
    }

    pub fn into_results(self, aggregate: &PackedAggregate) -> Result<RecordBatch> {
        if self.rows == 0 {
            return Ok(RecordBatch::new_empty(aggregate.node.schema()));
        }
        let mut columns = self.groups.into_columns()?;
        for mut accumulator in self.accumulators {
            columns.push(accumulator.evaluate(EmitTo::All)?);
        }
        Ok(RecordBatch::try_new(aggregate.node.schema(), columns)?)
    }
}

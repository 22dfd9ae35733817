//! Pairs of build and probe rows, on their way from the index to the output.

use datafusion::common::Result;
use datafusion::physical_expr::PhysicalExprRef;

use super::assemble::{Assembler, NO_ROW, Rows};
use crate::table::{Pairs, Segment, is_true};

impl Pairs {
    pub fn rows<'a>(&'a self, batch: &'a Segment) -> Rows<'a> {
        Rows {
            build: Some(&self.build),
            probe: Some((batch, &self.probe)),
            marks: &[],
        }
    }

    /// Keeps the pairs for which `keep(build row)` is true.
    pub fn retain(&mut self, keep: impl Fn(u32) -> bool) {
        let mut kept = 0;
        for position in 0..self.len() {
            let (build, probe) = (self.build[position], self.probe[position]);
            (self.build[kept], self.probe[kept]) = (build, probe);
            kept += usize::from(keep(build));
        }
        self.build.truncate(kept);
        self.probe.truncate(kept);
    }

    /// Keeps the pairs that pass `predicate`, over batches that `operands` makes.
    pub fn filter(
        &mut self,
        predicate: &PhysicalExprRef,
        operands: &mut Assembler,
        batch: &Segment,
    ) -> Result<()> {
        let (mut tested, mut kept) = (0, 0);
        while tested < self.len() {
            let passed = is_true(predicate, &operands.batch(self.rows(batch), tested)?)?;
            if kept == tested && passed.count_set_bits() == passed.len() {
                kept += passed.len();
            } else {
                for position in passed.set_indices() {
                    self.build[kept] = self.build[tested + position];
                    self.probe[kept] = self.probe[tested + position];
                    kept += 1;
                }
            }
            tested += passed.len();
        }
        self.build.truncate(kept);
        self.probe.truncate(kept);
        Ok(())
    }

    /// Adds `unmatched` probe rows, which are in order, each in its place among the pairs.
    pub fn pad(&mut self, unmatched: &[u32]) {
        let (mut pairs, mut rest) = (self.len(), unmatched.len());
        self.build.resize(pairs + rest, NO_ROW);
        self.probe.resize(pairs + rest, 0);
        while rest > 0 {
            let to = pairs + rest - 1;
            if pairs > 0 && self.probe[pairs - 1] > unmatched[rest - 1] {
                pairs -= 1;
                (self.build[to], self.probe[to]) = (self.build[pairs], self.probe[pairs]);
            } else {
                rest -= 1;
                (self.build[to], self.probe[to]) = (NO_ROW, unmatched[rest]);
            }
        }
    }
}

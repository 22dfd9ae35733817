//! Pairs of build and probe rows, on their way from the index to the output.

use datafusion::arrow::array::Array;
use datafusion::common::Result;
use datafusion::common::cast::as_boolean_array;
use datafusion::physical_expr::PhysicalExprRef;

use super::assemble::{Assembler, NO_ROW, Rows};
use crate::table::{Hits, Segment, Table};

/// Groups are scattered, but each is longer than a row, so a shorter look ahead will do.
const GROUP_PREFETCH_DISTANCE: usize = 12;
/// Groups up to this size are copied as one fixed-size block.
const SHORT_GROUP: usize = 8;

#[derive(Default)]
pub struct Pairs {
    pub build: Vec<u32>,
    pub probe: Vec<u32>,
}

/// How far the hits of a batch have been expanded.
#[derive(Default)]
pub struct Cursor {
    pub hit: usize,
    /// Rows of that hit's group that are done.
    taken: usize,
}

impl Pairs {
    pub fn len(&self) -> usize {
        self.build.len()
    }

    pub fn clear(&mut self) {
        self.build.clear();
        self.probe.clear();
    }

    pub fn push(&mut self, build: u32, probe: u32) {
        self.build.push(build);
        self.probe.push(probe);
    }

    pub fn rows<'a>(&'a self, batch: &'a Segment) -> Rows<'a> {
        Rows {
            build: Some(&self.build),
            probe: Some((batch, &self.probe)),
            marks: &[],
        }
    }

    /// Becomes the next pairs of `hits`, in probe order, without the probe rows to `skip`. There are
    /// at most `limit`, or one for each probe row.
    pub fn expand(
        &mut self,
        table: &Table,
        hits: &mut Hits,
        cursor: &mut Cursor,
        limit: usize,
        skip: impl Fn(u32) -> bool,
    ) {
        self.clear();
        let groups = &table.index.groups;
        if groups.is_empty() {
            std::mem::swap(&mut self.build, &mut hits.entries);
            std::mem::swap(&mut self.probe, &mut hits.rows);
            return;
        }
        while cursor.hit < hits.rows.len() && self.len() < limit {
            if let Some(&ahead) = hits.entries.get(cursor.hit + GROUP_PREFETCH_DISTANCE) {
                groups.prefetch(ahead);
            }
            let row = hits.rows[cursor.hit];
            let (tail, len) = groups.rows_and_beyond(&hits.entries[cursor.hit]);
            let (tail, rest) = (
                &tail[cursor.taken..],
                if skip(row) { 0 } else { len - cursor.taken },
            );
            let count = rest.min(limit - self.len());
            let end = self.len() + count;
            match tail.first_chunk::<SHORT_GROUP>() {
                Some(block) if count <= SHORT_GROUP => {
                    self.build.extend_from_slice(block);
                    self.probe.extend_from_slice(&[row; SHORT_GROUP]);
                    self.build.truncate(end);
                    self.probe.truncate(end);
                }
                _ if count == 1 => self.push(tail[0], row),
                _ => {
                    self.build.extend_from_slice(&tail[..count]);
                    self.probe.resize(end, row);
                }
            }
            *cursor = match count == rest {
                true => Cursor {
                    hit: cursor.hit + 1,
                    taken: 0,
                },
                false => Cursor {
                    hit: cursor.hit,
                    taken: cursor.taken + count,
                },
            };
        }
    }

    /// Keeps the pairs for which `keep(position, build row)` is true.
    pub fn retain(&mut self, keep: impl Fn(usize, u32) -> bool) {
        let mut kept = 0;
        for position in 0..self.len() {
            let (build, probe) = (self.build[position], self.probe[position]);
            (self.build[kept], self.probe[kept]) = (build, probe);
            kept += usize::from(keep(position, build));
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
        let mut passed = Vec::with_capacity(self.len());
        while passed.len() < self.len() {
            let operands = operands.batch(self.rows(batch), passed.len())?;
            let verdicts = predicate
                .evaluate(&operands)?
                .into_array_of_size(operands.num_rows())?;
            let verdicts = as_boolean_array(&verdicts)?;
            match verdicts.nulls() {
                Some(known) => passed.extend(&(verdicts.values() & known.inner())),
                None => passed.extend(verdicts.values()),
            }
        }
        self.retain(|position, _| passed[position]);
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

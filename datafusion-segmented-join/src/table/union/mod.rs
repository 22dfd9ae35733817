//! The index of an `OR` join: one index for each branch, whose candidates are merged.

mod branch;
mod merge;

use std::sync::Arc;

use datafusion::common::Result;

use super::candidates::{Candidates, Matched, PairIndex};
use super::{BuildRows, Index, TableKind};
use crate::condition::Branch;
use crate::memory::Budget;
use branch::BranchIndex;
use merge::Merged;

pub struct UnionIndex {
    branches: Vec<BranchIndex>,
    address_space: usize,
}

impl UnionIndex {
    pub async fn build(
        branches: &[Branch],
        rows: &BuildRows<'_>,
        budget: &Arc<Budget>,
    ) -> Result<Self> {
        let mut built = Vec::new();
        for branch in branches {
            built.push(BranchIndex::build(branch, rows, budget).await?);
        }
        Ok(Self {
            branches: built,
            address_space: rows.address_space(),
        })
    }
}

impl PairIndex for UnionIndex {
    fn kind(&self) -> TableKind {
        TableKind::Union
    }

    fn bytes(&self) -> usize {
        self.branches.iter().map(BranchIndex::bytes).sum()
    }

    fn candidates<'a>(
        &'a self,
        _: Option<&'a Index>,
        matched: Option<Matched<'a>>,
    ) -> Box<dyn Candidates + 'a> {
        let mut branches: Vec<_> = self
            .branches
            .iter()
            .map(|it| it.candidates(matched))
            .collect();
        match &self.branches[..] {
            [only] if !only.may_repeat() => branches.remove(0),
            _ => Box::new(Merged::new(branches, self.address_space)),
        }
    }
}

//! Merges the candidates of several branches by probe row, and gives each pair once.

use datafusion::common::Result;

use crate::table::candidates::{Candidates, Pairs, Probe};

pub struct Merged<'a> {
    sources: Vec<Source<'a>>,
    /// The probe row that is being merged, and the build rows that it has had in this pass.
    row: Option<u32>,
    given: Vec<u32>,
    /// `given` as a bit for each address.
    is_given: Vec<u64>,
}

struct Source<'a> {
    candidates: Box<dyn Candidates + 'a>,
    pairs: Pairs,
    taken: usize,
    has_more: bool,
}

impl Source<'_> {
    /// The probe row of its next pair.
    #[inline(always)]
    fn head(&mut self, limit: usize) -> Option<u32> {
        while self.taken == self.pairs.len() && self.has_more {
            self.has_more = self.candidates.next(limit, &mut self.pairs).is_some();
            self.taken = 0;
        }
        self.pairs.probe.get(self.taken).copied()
    }
}

impl<'a> Merged<'a> {
    pub fn new(branches: Vec<Box<dyn Candidates + 'a>>, address_space: usize) -> Self {
        let source = |candidates| Source {
            candidates,
            pairs: Pairs::default(),
            taken: 0,
            has_more: false,
        };
        Self {
            sources: branches.into_iter().map(source).collect(),
            row: None,
            given: Vec::new(),
            is_given: vec![0; address_space.div_ceil(64)],
        }
    }
}

impl Candidates for Merged<'_> {
    fn look_up(&mut self, probe: Probe) -> Result<usize> {
        let mut hits = 0;
        for source in &mut self.sources {
            hits += source.candidates.look_up(probe)?;
        }
        Ok(hits.min(probe.operands.num_rows()))
    }

    /// A pair may come again in a later pass, which is harmless where one match is enough.
    fn start_pass(&mut self, per_row: usize, settled: &[bool]) -> bool {
        self.row = None;
        for source in &mut self.sources {
            source.has_more = source.candidates.start_pass(per_row, settled);
            source.pairs.clear();
            source.taken = 0;
        }
        self.sources.iter().any(|source| source.has_more)
    }

    fn next(&mut self, limit: usize, pairs: &mut Pairs) -> Option<u32> {
        pairs.clear();
        // Counting what is read, and not what is new, bounds the time of one call.
        let mut read = 0;
        loop {
            let heads = self.sources.iter_mut().enumerate();
            let (row, source) = heads
                .filter_map(|(at, it)| Some((it.head(limit)?, at)))
                .min()?;
            if read >= limit {
                return Some(row);
            }
            if self.row.replace(row) != Some(row) {
                (self.given.drain(..)).for_each(|address| self.is_given[address as usize / 64] = 0);
            }
            let source = &mut self.sources[source];
            while read < limit && source.pairs.probe.get(source.taken) == Some(&row) {
                let address = source.pairs.build[source.taken];
                let (word, bit) = (
                    &mut self.is_given[address as usize / 64],
                    1 << (address % 64),
                );
                if *word & bit == 0 {
                    *word |= bit;
                    self.given.push(address);
                    pairs.push(address, row);
                }
                (source.taken, read) = (source.taken + 1, read + 1);
            }
        }
    }
}

//! The counts of one mode, over all files.

use std::fmt;

use crate::census::Joins;
use crate::corrections::Corrections;
use crate::mode::Mode;
use crate::replay::Replay;
use crate::verdict::Verdict;

pub struct Tally {
    pub mode: Mode,
    files: usize,
    records: usize,
    on_workers: usize,
    /// One for each record that stock passes.
    verdicts: Vec<Verdict>,
    joins: Joins,
}

impl Tally {
    pub const HEADER: &str = "mode      files  records  stock passes   passed  EXPLAIN  memory  order  layout  corrected  FAILED  swapped  stock joins  on workers";

    pub fn new(mode: Mode) -> Self {
        Self {
            mode,
            files: 0,
            records: 0,
            on_workers: 0,
            verdicts: Vec::new(),
            joins: Joins::default(),
        }
    }

    /// Counts one file, and prints its failures.
    pub fn add(&mut self, stock: &Replay, ours: &Replay, corrections: &Corrections, verbose: bool) {
        self.files += 1;
        self.records += stock.outcomes.len();
        self.joins.swapped += ours.joins.swapped;
        self.joins.stock += ours.joins.stock;
        let pairs = stock.outcomes.iter().zip(&ours.outcomes);
        for (stock, ours) in pairs.filter(|(stock, _)| stock.failure.is_none()) {
            let verdict = Verdict::of(stock, ours, corrections);
            let is_quiet = matches!(verdict, Verdict::Passed | Verdict::ExplainText);
            if verdict == Verdict::Failed || verbose && !is_quiet {
                let (mode, place) = (self.mode, &ours.place);
                let report = ours.failure.as_ref().map_or("", |it| &it.report);
                println!("{verdict:?} in mode {mode:?}, at {place}: {report}\n");
            }
            self.on_workers += usize::from(ours.ran_on_workers);
            self.verdicts.push(verdict);
        }
    }

    pub fn faults(&self) -> usize {
        self.count(Verdict::Failed)
    }

    fn count(&self, verdict: Verdict) -> usize {
        self.verdicts.iter().filter(|&&it| it == verdict).count()
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "{:<8} {:>6} {:>8} {:>13} {:>8} {:>8} {:>7} {:>6} {:>7} {:>10} {:>7} {:>8} {:>12} {:>11}",
            format!("{:?}", self.mode).to_lowercase(),
            self.files,
            self.records,
            self.verdicts.len(),
            self.count(Verdict::Passed),
            self.count(Verdict::ExplainText),
            self.count(Verdict::MemoryError),
            self.count(Verdict::OpenOrder),
            self.count(Verdict::Layout),
            self.count(Verdict::Corrected),
            self.faults(),
            self.joins.swapped,
            self.joins.stock,
            self.on_workers,
        )
    }
}

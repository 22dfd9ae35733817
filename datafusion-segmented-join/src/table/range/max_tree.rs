//! Finds the next position whose value reaches a floor, in logarithmic time.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A node has eight children, which fill a cache line.
const FAN_OUT_BITS: usize = 3;
const FAN_OUT: usize = 1 << FAN_OUT_BITS;

/// Values only ever fall, in [`MaxTree::retire`]. A race can therefore leave a node too high, which
/// costs a wasted descent, and never too low.
pub struct MaxTree {
    leaves: Vec<Leaf>,
    /// The greatest value beneath each node, from the parents of the leaves up.
    levels: Vec<Vec<AtomicU64>>,
}

struct Leaf {
    value: AtomicU64,
    /// The greatest value after this one in its group.
    beyond: u64,
}

impl MaxTree {
    pub fn new(
        values: impl Iterator<Item = u64>,
        groups: impl Iterator<Item = Range<usize>>,
    ) -> Self {
        let leaf = |value| Leaf {
            value: AtomicU64::new(value),
            beyond: 0,
        };
        let mut leaves: Vec<_> = values.map(leaf).collect();
        for group in groups {
            leaves[group].iter_mut().rfold(0, |beyond, leaf| {
                leaf.beyond = beyond;
                beyond.max(*leaf.value.get_mut())
            });
        }
        let mut tree = Self {
            leaves,
            levels: Vec::new(),
        };
        while tree.width(tree.levels.len()) > FAN_OUT {
            let level = tree.levels.len();
            let parents = 0..tree.width(level).div_ceil(FAN_OUT);
            let parents = parents.map(|parent| AtomicU64::new(tree.greatest_child(level, parent)));
            tree.levels.push(parents.collect());
        }
        tree
    }

    pub fn bytes(&self) -> usize {
        let levels = self.levels.iter().map(|level| size_of_val(&level[..]));
        size_of_val(&self.leaves[..]) + levels.sum::<usize>()
    }

    /// The value at `position`, and a bound on those after it in its group.
    #[inline(always)]
    pub fn leaf(&self, position: usize) -> (u64, u64) {
        let leaf = &self.leaves[position];
        (leaf.value.load(Relaxed), leaf.beyond)
    }

    #[inline(always)]
    pub fn prefetch(&self, position: usize) {
        crate::hardware::prefetch(&self.leaves, position);
    }

    /// The first position from `at` on with a value of at least `floor`, or else `end`.
    pub fn seek(&self, mut at: usize, end: usize, floor: u64) -> usize {
        let mut level = 0;
        while at << (FAN_OUT_BITS * level) < end {
            if self.node(level, at).load(Relaxed) < floor {
                at += 1;
                if at.is_multiple_of(FAN_OUT) && level < self.levels.len() {
                    (level, at) = (level + 1, at / FAN_OUT);
                }
            } else if level == 0 {
                return at;
            } else {
                (level, at) = (level - 1, at * FAN_OUT);
            }
        }
        end
    }

    /// Sets a value to zero, so that searches pass it by.
    pub fn retire(&self, mut at: usize) {
        self.leaves[at].value.store(0, Relaxed);
        for level in 0..self.levels.len() {
            at /= FAN_OUT;
            let greatest = self.greatest_child(level, at);
            if self.levels[level][at].fetch_min(greatest, Relaxed) <= greatest {
                return;
            }
        }
    }

    #[inline(always)]
    fn node(&self, level: usize, at: usize) -> &AtomicU64 {
        match level {
            0 => &self.leaves[at].value,
            _ => &self.levels[level - 1][at],
        }
    }

    fn width(&self, level: usize) -> usize {
        match level {
            0 => self.leaves.len(),
            _ => self.levels[level - 1].len(),
        }
    }

    /// `level` is that of the children.
    fn greatest_child(&self, level: usize, parent: usize) -> u64 {
        let children = parent * FAN_OUT..self.width(level).min((parent + 1) * FAN_OUT);
        children.fold(0, |greatest, child| {
            greatest.max(self.node(level, child).load(Relaxed))
        })
    }
}

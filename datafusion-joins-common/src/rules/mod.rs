//! Puts rules into a session, each at its [`Step`].
//!
//! Adding a rule again, or wrapping one again, changes nothing.

mod order;
mod wrap;

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::config::ConfigOptions;
use datafusion::execution::SessionStateBuilder;
use datafusion::optimizer::{AnalyzerRule, OptimizerRule};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::ensure_requirements::EnsureRequirements;

use order::Place;
pub use order::Step;
pub use wrap::wrap_rule;

use crate::Plan;

/// A rule of the analyzer.
pub type Analyzer = Arc<dyn AnalyzerRule + Send + Sync>;
/// A rule of the logical optimizer.
pub type Logical = Arc<dyn OptimizerRule + Send + Sync>;
/// A rule of the physical optimizer.
pub type Physical = Arc<dyn PhysicalOptimizerRule + Send + Sync>;

/// [`Analyzer`], [`Logical`] or [`Physical`].
pub trait Rule: Clone + Send + Sync + 'static {
    /// The rule's name.
    fn rule_name(&self) -> &str;

    /// Tells the rule from every other that is alive.
    fn address(&self) -> usize;

    /// The rules of this kind that `builder` holds.
    fn list(builder: &mut SessionStateBuilder) -> &mut Vec<Self>;
}

macro_rules! impl_rule {
    ($rule:ty, |$builder:ident| $list:expr) => {
        impl Rule for $rule {
            fn rule_name(&self) -> &str {
                self.name()
            }

            fn address(&self) -> usize {
                Arc::as_ptr(self).addr()
            }

            fn list($builder: &mut SessionStateBuilder) -> &mut Vec<Self> {
                $list
            }
        }
    };
}

impl_rule!(Analyzer, |builder| {
    // Building would put these after the list, and so after a step that must be last.
    let appended = builder.analyzer_rules().take();
    let rules = &mut builder.analyzer().get_or_insert_default().rules;
    rules.extend(appended.into_iter().flatten());
    rules
});
impl_rule!(Logical, |builder| {
    &mut builder.optimizer().get_or_insert_default().rules
});
impl_rule!(Physical, |builder| {
    &mut builder.physical_optimizers().get_or_insert_default().rules
});

impl Step {
    /// Whether `rule` is this step's.
    pub fn is(self, rule: &impl Rule) -> bool {
        rule.rule_name() == self.name()
    }

    /// Adds `rule` to `builder` as this step, unless the step is there.
    pub fn install<R: Rule>(self, builder: &mut SessionStateBuilder, rule: R) {
        self.insert(R::list(builder), rule);
    }

    /// Adds `rule` to `rules` as this step, unless the step is there.
    pub fn insert<R: Rule>(self, rules: &mut Vec<R>, rule: R) {
        debug_assert!(self.is(&rule), "{} is not {self:?}", rule.rule_name());
        if rules.iter().any(|present| self.is(present)) {
            return;
        }
        let (list, place) = self.position();
        let find = |name: &str| rules.iter().position(|rule| rule.rule_name() == name);
        let mut position = match place {
            Place::First => 0,
            Place::Last => rules.len(),
            Place::After(name) => find(&name).map_or(0, |found| found + 1),
            Place::Before(names) => {
                let found = names.iter().filter_map(|name| find(name));
                found.min().unwrap_or(rules.len())
            }
        };
        for &other in Self::ALL.iter().filter(|it| it.position().0 == list) {
            match find(other.name()) {
                Some(found) if other < self => position = position.max(found + 1),
                Some(found) => position = position.min(found),
                None => {}
            }
        }
        rules.insert(position, rule);
    }

    /// This step as a physical rule that calls `rewrite`.
    pub fn physical_rule(self, rewrite: fn(Plan, &ConfigOptions) -> Result<Plan>) -> Physical {
        Arc::new(Rewrite(self, rewrite))
    }
}

/// Whether `rules` has DataFusion's rule that places exchanges and sorts. A step that comes before it
/// may leave the inputs of a join in any layout, and is wrong without it.
pub fn ensures_requirements(rules: &[Physical]) -> bool {
    let wanted = EnsureRequirements::new();
    rules.iter().any(|rule| rule.name() == wanted.name())
}

#[derive(Debug)]
struct Rewrite(Step, fn(Plan, &ConfigOptions) -> Result<Plan>);

impl PhysicalOptimizerRule for Rewrite {
    fn optimize(&self, plan: Plan, options: &ConfigOptions) -> Result<Plan> {
        self.1(plan, options)
    }

    fn name(&self) -> &str {
        self.0.name()
    }

    fn schema_check(&self) -> bool {
        true
    }
}

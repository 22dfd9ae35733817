//! Functions travel by name, so a name must mean the same at both ends.

use std::any::{Any, TypeId};
use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use datafusion::common::{Result, exec_err};
use datafusion::execution::{SessionStateBuilder, TaskContext};
use datafusion::logical_expr::{AggregateUDF, HigherOrderUDF, ScalarUDF, WindowUDF};

use super::nodes::Verdict;
use super::unless;

static BUILT_IN: LazyLock<Arc<TaskContext>> = LazyLock::new(|| {
    let session = SessionStateBuilder::new().with_default_features();
    session.build().task_ctx()
});

#[derive(Clone, Copy)]
pub(crate) enum Function<'a> {
    Scalar(&'a ScalarUDF),
    HigherOrder(&'a HigherOrderUDF),
    Aggregate(&'a AggregateUDF),
    Window(&'a WindowUDF),
}

impl<'a> Function<'a> {
    pub fn name(self) -> &'a str {
        match self {
            Self::Scalar(it) => it.name(),
            Self::HigherOrder(it) => it.name(),
            Self::Aggregate(it) => it.name(),
            Self::Window(it) => it.name(),
        }
    }

    /// Passes a function that the session finds by its name.
    pub fn check(self, task: &TaskContext) -> Verdict {
        let name = self.name();
        let is_registered = match self {
            Self::Scalar(it) => task.scalar_functions().get(name).map(Arc::as_ref) == Some(it),
            Self::HigherOrder(it) => {
                task.higher_order_functions().get(name).map(Arc::as_ref) == Some(it)
            }
            Self::Window(it) => task.window_functions().get(name).map(Arc::as_ref) == Some(it),
            Self::Aggregate(it) => task.aggregate_functions().get(name).is_some_and(|known| {
                // One that was told of its input's order only saves itself a sort.
                let told = |is_sorted| known.as_ref().clone().with_beneficial_ordering(is_sorted);
                let is_told = |is_sorted| matches!(told(is_sorted), Ok(Some(told)) if told == *it);
                **known == *it || is_told(true) || is_told(false)
            }),
        };
        let obstacle = format!("a function {name} that is not the one registered under that name");
        unless(!is_registered, &obstacle)
    }
}

/// The types of the functions of each kind that `task` has under `name`.
fn types(task: &TaskContext, name: &str) -> [Option<TypeId>; 4] {
    let of = <dyn Any>::type_id;
    [
        (task.scalar_functions().get(name)).map(|it| of(it.inner().as_ref())),
        (task.higher_order_functions().get(name)).map(|it| of(it.inner().as_ref())),
        (task.aggregate_functions().get(name)).map(|it| of(it.inner().as_ref())),
        (task.window_functions().get(name)).map(|it| of(it.inner().as_ref())),
    ]
}

/// Whether an application has put a function of its own in the place of one of DataFusion's.
pub(crate) fn is_replaced(task: &TaskContext, name: &str) -> bool {
    let mut pairs = types(task, name).into_iter().zip(types(&BUILT_IN, name));
    pairs.any(|pair| matches!(pair, (Some(ours), Some(stock)) if ours != stock))
}

/// On a worker, fails unless it has replaced just those functions that the coordinator has.
pub(crate) fn check_replaced(task: &TaskContext, replaced: &BTreeMap<String, bool>) -> Result<()> {
    let differs = |(name, there): &(&String, &bool)| is_replaced(task, name) != **there;
    match replaced.iter().find(differs) {
        Some((name, _)) => exec_err!(
            "a worker and its coordinator have different functions named {name}: register the same one in Worker::with_session"
        ),
        None => Ok(()),
    }
}

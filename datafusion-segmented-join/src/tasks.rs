//! Dividing a job among tasks, and taking turns.

pub use datafusion_joins_common::in_parallel;

/// Cuts `items` into at most `parts` consecutive groups of about equal size.
pub fn divide<T>(items: impl IntoIterator<Item = T>, parts: usize) -> Vec<Vec<T>> {
    let mut items: Vec<T> = items.into_iter().collect();
    let size = items.len().div_ceil(parts.max(1)).max(1);
    let mut groups = Vec::new();
    while !items.is_empty() {
        let rest = items.split_off(size.min(items.len()));
        groups.push(std::mem::replace(&mut items, rest));
    }
    groups
}

/// Lets other tasks run, and lets this one be cancelled, once it has used its turn.
pub async fn cooperate() {
    tokio::task::coop::consume_budget().await;
}

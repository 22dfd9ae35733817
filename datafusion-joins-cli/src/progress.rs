//! A line on the terminal that shows how far a long statement has come.

use std::io::{IsTerminal, Write, stderr};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use datafusion::common::human_readable_count;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::physical_plan::ExecutionPlan;

const QUIET_START: Duration = Duration::from_secs(1);
const REFRESH: Duration = Duration::from_millis(200);
const CLEAR_LINE: &str = "\r\x1b[K";

static IS_SHOWN: AtomicBool = AtomicBool::new(false);

tokio::task_local! {
    static RUNNING: Arc<OnceLock<Arc<dyn ExecutionPlan>>>;
}

/// Runs a statement's `work`, with the line if standard error is a terminal.
pub(crate) async fn shown_during<T>(work: impl Future<Output = T>) -> T {
    if !stderr().is_terminal() {
        return work.await;
    }
    let (plan, started, _eraser) = (Arc::new(OnceLock::new()), Instant::now(), Eraser);
    let draw = async {
        tokio::time::sleep(QUIET_START).await;
        loop {
            let read = plan.get().map(rows_read).filter(|&rows| rows > 0);
            let read = read.map(|rows| format!(", {} rows read", human_readable_count(rows)));
            let (seconds, read) = (started.elapsed().as_secs(), read.unwrap_or_default());
            let _ = write!(
                stderr(),
                "{CLEAR_LINE}Running for {seconds} s{read}. Ctrl-C cancels."
            );
            IS_SHOWN.store(true, Relaxed);
            tokio::time::sleep(REFRESH).await;
        }
    };
    tokio::select! {
        biased;
        result = RUNNING.scope(plan.clone(), work) => result,
        never = draw => never,
    }
}

/// Makes the line count the rows that `plan` reads.
pub(crate) fn follow(plan: &Arc<dyn ExecutionPlan>) {
    let _ = RUNNING.try_with(|running| running.set(plan.clone()));
}

/// Call it before anything else is printed.
pub(crate) fn erase() {
    if IS_SHOWN.swap(false, Relaxed) {
        let _ = write!(stderr(), "{CLEAR_LINE}");
    }
}

/// Erases the line also when the statement is cancelled.
struct Eraser;

impl Drop for Eraser {
    fn drop(&mut self) {
        erase();
    }
}

fn rows_read(plan: &Arc<dyn ExecutionPlan>) -> usize {
    let mut rows = 0;
    let _ = plan.apply(|node| {
        if node.children().is_empty() {
            rows += node.metrics().and_then(|it| it.output_rows()).unwrap_or(0);
        }
        Ok(TreeNodeRecursion::Continue)
    });
    rows
}

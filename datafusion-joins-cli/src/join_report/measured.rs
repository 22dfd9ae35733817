//! What a join did when it ran.

use datafusion::common::{human_readable_count, human_readable_size};
use datafusion::physical_plan::ExecutionPlan;

use super::{Plan, input};

pub fn describe(join: &Plan) -> String {
    let metric = |name| sum(join.as_ref(), name);
    let mut lines = Vec::new();
    for (label, name) in [
        ("built", "build_input_rows"),
        ("probed", "input_rows"),
        ("emitted", "output_rows"),
    ] {
        lines.extend(metric(name).map(|rows| format!("{label} {}", human_readable_count(rows))));
    }
    let memory = metric("peak_mem_used").or(metric("build_mem_used"));
    lines.extend(memory.map(|bytes| format!("memory {}", human_readable_size(bytes))));
    lines.extend(metric("spilled_bytes").map(|bytes| match bytes {
        0 => "no spill".to_owned(),
        bytes => format!("spilled {}", human_readable_size(bytes)),
    }));
    lines.extend(metric("elapsed_compute").map(|nanos| format!("cpu {} ms", nanos / 1_000_000)));
    if let Some(replica) = input::replica(join.children()[0]) {
        let count = |name| sum(replica, name).unwrap_or(0);
        lines.push(format!("cached table hits {}", count("table_hits")));
        let hits = count("memory_hits") + count("disk_hits");
        lines.push(format!("cached block hits {hits}"));
        lines.push(format!("storage requests {}", count("storage_requests")));
    }
    lines.join("\n")
}

fn sum(node: &dyn ExecutionPlan, name: &str) -> Option<usize> {
    let metrics = node.metrics()?;
    let values = metrics.iter().map(|metric| metric.value());
    let named = values.filter(|value| value.name() == name);
    named.map(|value| value.as_usize()).reduce(|a, b| a + b)
}

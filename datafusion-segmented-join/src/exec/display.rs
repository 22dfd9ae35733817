//! How the join appears in `EXPLAIN`.

use std::fmt::{Formatter, Result};

use datafusion::common::{JoinType, NullEquality};
use datafusion::physical_expr_common::physical_expr::fmt_sql;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan};
use datafusion_joins_common::node::equal_keys;

use super::{JoinIndex, SegmentedHashJoinExec};

impl DisplayAs for SegmentedHashJoinExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut Formatter) -> Result {
        let join = &self.join;
        let is_tree = matches!(format, DisplayFormatType::TreeRender);
        let mut parts = vec![format!("mode={:?}", self.mode())];
        if let Some(pairing) = self.pairing() {
            parts.extend(pairing.to_string().split(", ").map(String::from));
        }
        if !is_tree || join.join_type != JoinType::Inner {
            parts.push(format!("join_type={}", join.join_type));
        }
        let keys = equal_keys(join).iter().map(|(left, right)| match is_tree {
            true => format!("({} = {})", fmt_sql(left.as_ref()), fmt_sql(right.as_ref())),
            false => format!("({left}, {right})"),
        });
        let keys = keys.collect::<Vec<_>>().join(", ");
        parts.extend(match is_tree {
            _ if keys.is_empty() => None,
            true => Some(format!("on={keys}")),
            false => Some(format!("on=[{keys}]")),
        });
        let index = Some(self.index()).filter(|&index| index != JoinIndex::Hash);
        parts.extend(index.map(|index| format!("index={index:?}")));
        parts.extend(join.filter().map(|filter| match is_tree {
            true => format!("filter={}", fmt_sql(filter.expression().as_ref())),
            false => format!("filter={}", filter.expression()),
        }));
        if let Some(projection) = join.projection.as_ref().filter(|_| !is_tree) {
            let name =
                |&index: &usize| format!("{}@{index}", join.join_schema().field(index).name());
            parts.push(format!(
                "projection=[{}]",
                projection.iter().map(name).collect::<Vec<_>>().join(", ")
            ));
        }
        if join.null_equality() == NullEquality::NullEqualsNull {
            parts.push("nulls_equal=true".into());
        }
        if join.null_aware {
            parts.push("null_aware=true".into());
        }
        parts.extend(join.fetch().map(|fetch| format!("fetch={fetch}")));
        match is_tree {
            true => parts.iter().try_for_each(|part| writeln!(f, "{part}")),
            false => write!(f, "{}: {}", self.name(), parts.join(", ")),
        }
    }
}

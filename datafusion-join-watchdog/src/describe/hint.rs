//! One sentence on how to mend a dangerous join.

use datafusion::common::{JoinType, human_readable_count};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::BinaryExpr;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{PhysicalExprRef, split_conjunction};
use datafusion::physical_expr_common::physical_expr::fmt_sql;
use datafusion_joins_common::estimate::JoinShape;

use crate::finding::Reason;
use crate::join::{Build, Join, Table, table_names};
use crate::policy::{BlowUp, Verdict};

const MOST_NAMES: usize = 4;
const MOST_COLUMNS: usize = 6;

pub(super) fn hint(join: &Join, verdict: &Verdict, tables: &[Vec<Table>; 2]) -> String {
    let build = name(&tables[0]);
    match (verdict.reason, join.build) {
        (Reason::Cartesian, _) => product_hint(join.spec, verdict, tables),
        (Reason::ExplodingJoin, _) => blow_up_hint(join.spec, verdict.blow_up, tables),
        (Reason::SecondBNLJ, _) => format!(
            "a nested loop holds all of {build} in memory: add an equality to the condition, or \
             put the smaller input first (LEFT JOIN becomes RIGHT JOIN) and give it a LIMIT"
        ),
        (Reason::OversizedBroadcastFallback, Build::NullAware) => format!(
            "NOT IN over nullable values holds all of {build} in memory: use NOT EXISTS if NULLs \
             need no special treatment"
        ),
        (Reason::OversizedBroadcastFallback, Build::Whole) => format!(
            "all of {build} is collected as the build side: select fewer of its rows or columns, \
             or lower datafusion.optimizer.hash_join_single_partition_threshold and \
             hash_join_single_partition_threshold_rows"
        ),
        (Reason::OversizedBroadcastFallback, Build::NotWhole) => format!(
            "join_watchdog.strict is on, and neither {build} nor {} is small enough to broadcast: \
             select fewer rows or columns of one",
            name(&tables[1])
        ),
    }
}

fn blow_up_hint(join: &JoinShape, evidence: Option<BlowUp>, tables: &[Vec<Table>; 2]) -> String {
    let count = |number: f64| human_readable_count(number.round() as usize);
    let (left, right) = (name(&tables[0]), name(&tables[1]));
    let keys = join
        .keys
        .iter()
        .map(|(key, _)| fmt_sql(key.as_ref()).to_string());
    let keys = keys.collect::<Vec<_>>().join(", ");
    let cause = match evidence {
        _ if join.keys.is_empty() => "the range is wide".to_owned(),
        Some(BlowUp::Estimated(it)) if it.is_skewed => {
            format!("a few values of the key {keys} are frequent on both sides")
        }
        Some(BlowUp::Estimated(it)) => {
            format!(
                "the key {keys} has only about {} values",
                count(it.key_values)
            )
        }
        _ => format!("the key {keys} repeats on both sides"),
    };
    let effect = match evidence {
        Some(BlowUp::Estimated(it)) => format!("make about {} rows", count(it.pairs)),
        Some(BlowUp::Counted(pairs)) => format!("have made {} pairs so far", count(pairs)),
        None => "make many rows".to_owned(),
    };
    let remedy = match &unused_common_columns(join, tables)[..] {
        [] if join.keys.is_empty() => "bound it at both ends, or add an equality".to_owned(),
        [] => "add a column to the key, or aggregate one side by it first".to_owned(),
        missing => format!(
            "both also have {}, which the key may lack",
            missing.join(", ")
        ),
    };
    format!("{cause}, so {left} and {right} {effect}: {remedy}")
}

/// The columns that both sides have and that are no key, unless a table is joined to itself.
fn unused_common_columns(join: &JoinShape, tables: &[Vec<Table>; 2]) -> Vec<String> {
    let [left, right] = [0, 1].map(|side| {
        let fields =
            (tables[side].iter()).flat_map(|it| it.schema.iter().flat_map(|it| it.fields()));
        fields.map(|field| field.name().clone()).collect::<Vec<_>>()
    });
    let keys = join
        .keys
        .iter()
        .flat_map(|(a, b)| [a, b])
        .flat_map(collect_columns);
    let keys: Vec<_> = keys.map(|column| column.name().to_owned()).collect();
    let is_unused = |name: &&String| left != right && right.contains(name) && !keys.contains(name);
    left.iter()
        .filter(is_unused)
        .take(MOST_COLUMNS)
        .cloned()
        .collect()
}

fn product_hint(join: &JoinShape, verdict: &Verdict, tables: &[Vec<Table>; 2]) -> String {
    // A forgotten table usually stands alone, against several that are joined properly.
    let [left, right] = verdict.sizes.map(|size| size.rows);
    let forgotten = usize::from((tables[1].len(), left) < (tables[0].len(), right));
    let (one, other) = (name(&tables[forgotten]), name(&tables[1 - forgotten]));
    if !join.keys.is_empty() {
        return format!(
            "the join key has a single value, so each row of {one} matches each row of {other}: \
             join on a column that varies"
        );
    }
    let is_subquery = !matches!(
        join.join_type,
        JoinType::Inner | JoinType::Left | JoinType::Right | JoinType::Full
    );
    let filter = join.filter.as_ref().map(|filter| filter.expression());
    match filter.filter(|filter| !collect_columns(filter).is_empty()) {
        None if is_subquery => format!(
            "{one} is not connected to {other}: correlate the subquery by an equality, or give it \
             LIMIT 1"
        ),
        None => format!("{one} is not connected to {other}: add a join condition"),
        Some(filter) if split_conjunction(filter).into_iter().any(is_or_of_equality) => format!(
            "an OR leaves {one} and {other} without a join key: split this OR into a UNION of \
             joins"
        ),
        Some(_) => format!(
            "each row of {one} is compared with each row of {other}: add an equality between \
             them, such as on a day or a bucket of the range"
        ),
    }
}

fn is_or_of_equality(expr: &PhysicalExprRef) -> bool {
    let Some(or) = as_binary(expr, Operator::Or) else {
        return false;
    };
    let equates_columns = |expr: &PhysicalExprRef| {
        as_binary(expr, Operator::Eq).is_some_and(|equality| {
            !collect_columns(equality.left()).is_empty()
                && !collect_columns(equality.right()).is_empty()
        })
    };
    [or.left(), or.right()].into_iter().any(|branch| {
        is_or_of_equality(branch) || split_conjunction(branch).into_iter().any(equates_columns)
    })
}

fn as_binary(expr: &PhysicalExprRef, operator: Operator) -> Option<&BinaryExpr> {
    expr.downcast_ref::<BinaryExpr>()
        .filter(|binary| *binary.op() == operator)
}

fn name(tables: &[Table]) -> String {
    let names = table_names(tables);
    match names.as_slice() {
        [] => "an unnamed input".to_owned(),
        [name] => name.clone(),
        _ if names.len() <= MOST_NAMES => format!("({})", names.join(", ")),
        _ => format!("({}, ...)", names[..MOST_NAMES].join(", ")),
    }
}

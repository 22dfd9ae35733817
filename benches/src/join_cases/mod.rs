//! Joins of two in-memory tables, `b` and `p`. docs/benchmarks.md describes the cases.

mod data;

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::datatypes::Int64Type;

pub use data::Data;

const MILLION: usize = 1_000_000;

#[derive(Clone, Copy, PartialEq)]
enum Keys {
    Random,
    Dense,
    /// 19 bytes.
    Strings,
    /// Two random 64-bit integers.
    TwoColumns,
}

/// Which rows of `p` the join keeps.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Inner,
    Left,
    Semi,
    Anti,
}

/// One join, and the shape of its tables.
#[derive(Clone, Copy)]
pub struct Case {
    /// For the command line.
    pub name: &'static str,
    /// For reports.
    pub title: &'static str,
    build_rows: usize,
    probe_rows: usize,
    rows_per_key: usize,
    match_share: f64,
    keys: Keys,
    kind: Kind,
    /// Probe keys follow Zipf's law.
    is_skewed: bool,
    /// The build side has further integer columns and a string, and the query reads them all.
    is_wide: bool,
}

const BASE: Case = Case {
    name: "1m",
    title: "1M",
    build_rows: MILLION,
    probe_rows: 32 * MILLION,
    rows_per_key: 1,
    match_share: 1.0,
    keys: Keys::Random,
    kind: Kind::Inner,
    is_skewed: false,
    is_wide: false,
};

/// Inner joins that differ in size, selectivity and key.
pub const BASIC: [Case; 9] = [
    Case {
        name: "10k",
        title: "10k",
        build_rows: 10_000,
        ..BASE
    },
    BASE,
    Case {
        name: "1m-5pct",
        title: "1M, 5% match",
        match_share: 0.05,
        ..BASE
    },
    Case {
        name: "16m",
        title: "16M",
        build_rows: 16 * MILLION,
        ..BASE
    },
    Case {
        name: "16m-5pct",
        title: "16M, 5% match",
        build_rows: 16 * MILLION,
        match_share: 0.05,
        ..BASE
    },
    Case {
        name: "dense",
        title: "1M, dense keys",
        keys: Keys::Dense,
        ..BASE
    },
    Case {
        name: "duplicates",
        title: "1M, 8 rows a key",
        rows_per_key: 8,
        probe_rows: 8 * MILLION,
        ..BASE
    },
    Case {
        name: "strings",
        title: "1M, 19-byte strings",
        keys: Keys::Strings,
        probe_rows: 8 * MILLION,
        ..BASE
    },
    Case {
        name: "two-keys",
        title: "1M, two key columns",
        keys: Keys::TwoColumns,
        ..BASE
    },
];

const FURTHER: [Case; 5] = [
    Case {
        name: "zipf",
        title: "1M, Zipf-skewed probes",
        is_skewed: true,
        ..BASE
    },
    Case {
        name: "wide",
        title: "1M, wide payload",
        is_wide: true,
        probe_rows: 8 * MILLION,
        ..BASE
    },
    Case {
        name: "left",
        title: "1M, left join",
        kind: Kind::Left,
        match_share: 0.5,
        ..BASE
    },
    Case {
        name: "semi",
        title: "1M, semi join",
        kind: Kind::Semi,
        match_share: 0.5,
        ..BASE
    },
    Case {
        name: "anti",
        title: "1M, anti join",
        kind: Kind::Anti,
        match_share: 0.5,
        ..BASE
    },
];

/// A wide build side's integer columns beside `v`.
const WIDE_COLUMNS: [&str; 7] = ["v1", "v2", "v3", "v4", "v5", "v6", "v7"];

/// Every case, with `scale` times its rows.
pub fn all(scale: f64) -> Result<Vec<Case>, String> {
    // Below, a build side would be empty; above, row numbers would crowd out the keys that miss.
    if !(0.001..=100.0).contains(&scale) {
        return Err("the scale must be between 0.001 and 100".into());
    }
    let scaled = |rows: usize| (rows as f64 * scale).round() as usize;
    let cases = BASIC.into_iter().chain(FURTHER).map(|case| Case {
        build_rows: scaled(case.build_rows),
        probe_rows: scaled(case.probe_rows),
        ..case
    });
    Ok(cases.collect())
}

impl Case {
    /// A query that gives one row: a count and a sum.
    pub fn sql(&self) -> String {
        let mut on = "b.k = p.k".to_string();
        if self.keys == Keys::TwoColumns {
            on += " AND b.k2 = p.k2";
        }
        let mut sum = "sum(b.v) + sum(p.v)".to_string();
        if self.is_wide {
            sum.extend(WIDE_COLUMNS.map(|column| format!(" + sum(b.{column})")));
            sum += " + sum(length(b.s))";
        }
        let (sum, from) = match self.kind {
            Kind::Inner => (&*sum, "b JOIN p"),
            Kind::Left => (&*sum, "p LEFT JOIN b"),
            Kind::Semi => ("sum(p.v)", "p LEFT SEMI JOIN b"),
            Kind::Anti => ("sum(p.v)", "p LEFT ANTI JOIN b"),
        };
        format!("SELECT count(*), {sum} FROM {from} ON {on}")
    }
}

/// The answer in the result of [`Case::sql`].
pub fn count_and_sum(result: &RecordBatch) -> [i64; 2] {
    [0, 1].map(|column| result.column(column).as_primitive::<Int64Type>().value(0))
}

#[cfg(test)]
mod tests {
    use datafusion::prelude::SessionContext;

    use super::*;

    #[tokio::test]
    async fn answers_worked_out_without_a_join_are_those_of_stock() {
        for case in all(0.001).unwrap() {
            let (data, ctx) = (case.data(), SessionContext::new());
            data.register(&ctx).unwrap();
            let rows = ctx.sql(&case.sql()).await.unwrap().collect().await.unwrap();
            assert_eq!(count_and_sum(&rows[0]), data.answer, "{}", case.name);
            assert!(data.answer[0] > 0, "{}", case.name);
        }
    }
}

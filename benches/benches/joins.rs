//! In-memory joins, on the stock hash join and on ours. docs/benchmarks.md describes the cases.

mod ratio;

use std::cell::LazyCell;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, StringViewArray};
use datafusion::arrow::datatypes::Int64Type;
use datafusion::datasource::MemTable;
use datafusion::physical_plan::{collect, displayable};
use datafusion::prelude::{SessionConfig, SessionContext};
use rand::prelude::*;
use ratio::Comparison;
use tokio::runtime::Runtime;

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

#[derive(Clone, Copy)]
struct Case {
    name: &'static str,
    build_rows: usize,
    probe_rows: usize,
    rows_per_key: usize,
    match_share: f64,
    keys: Keys,
}

const BASE: Case = Case {
    name: "1M",
    build_rows: MILLION,
    probe_rows: 32 * MILLION,
    rows_per_key: 1,
    match_share: 1.0,
    keys: Keys::Random,
};

const CASES: [Case; 9] = [
    Case {
        name: "10k",
        build_rows: 10_000,
        ..BASE
    },
    BASE,
    Case {
        name: "1M, 5% match",
        match_share: 0.05,
        ..BASE
    },
    Case {
        name: "16M",
        build_rows: 16 * MILLION,
        ..BASE
    },
    Case {
        name: "16M, 5% match",
        build_rows: 16 * MILLION,
        match_share: 0.05,
        ..BASE
    },
    Case {
        name: "1M, dense keys",
        keys: Keys::Dense,
        ..BASE
    },
    Case {
        name: "1M, 8 rows a key",
        rows_per_key: 8,
        probe_rows: 8 * MILLION,
        ..BASE
    },
    Case {
        name: "1M, 19-byte strings",
        keys: Keys::Strings,
        probe_rows: 8 * MILLION,
        ..BASE
    },
    Case {
        name: "1M, two key columns",
        keys: Keys::TwoColumns,
        ..BASE
    },
];

struct Data {
    build: Arc<MemTable>,
    probe: Arc<MemTable>,
    /// `count(*)` and the sum, worked out without a join.
    answer: [i64; 2],
}

/// SplitMix64's finaliser: one-to-one, so distinct numbers give distinct random keys.
fn scramble(number: u64) -> u64 {
    let mixed = (number ^ number >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
    mixed ^ mixed >> 31
}

fn value_of(row: usize) -> i64 {
    row as i64 % 1000
}

impl Case {
    fn data(&self) -> Data {
        let rng = &mut StdRng::seed_from_u64(1);
        let distinct = self.build_rows / self.rows_per_key;
        let mut build: Vec<u32> = (0..self.build_rows)
            .map(|row| (row % distinct) as u32)
            .collect();
        build.shuffle(rng);
        let mut probe_key = |_| match rng.random_bool(self.match_share) {
            true => rng.random_range(0..distinct as u32),
            false => rng.random_range(distinct as u32..u32::MAX),
        };
        let probe: Vec<u32> = (0..self.probe_rows).map(&mut probe_key).collect();

        let mut sums = vec![0; distinct];
        build
            .iter()
            .enumerate()
            .for_each(|(row, &key)| sums[key as usize] += value_of(row));
        let (mut answer, partners) = ([0, 0], self.rows_per_key as i64);
        for (row, &key) in probe.iter().enumerate() {
            if let Some(sum) = sums.get(key as usize) {
                answer = [
                    answer[0] + partners,
                    answer[1] + sum + partners * value_of(row),
                ];
            }
        }
        Data {
            build: self.table(&build),
            probe: self.table(&probe),
            answer,
        }
    }

    /// Batches of the default size, dealt out to as many partitions as there are cores.
    fn table(&self, numbers: &[u32]) -> Arc<MemTable> {
        let config = SessionConfig::new();
        let mut partitions = vec![Vec::new(); config.target_partitions()];
        for (index, numbers) in numbers.chunks(config.batch_size()).enumerate() {
            let each = || numbers.iter().map(|&number| u64::from(number));
            let integers = |key: fn(u64) -> u64| {
                Arc::new(Int64Array::from_iter_values(each().map(|n| key(n) as i64))) as ArrayRef
            };
            let text = |number| format!("id-{:016x}", scramble(number));
            let mut columns = vec![match self.keys {
                Keys::Dense => ("k", integers(|number| number)),
                Keys::Strings => (
                    "k",
                    Arc::new(StringViewArray::from_iter_values(each().map(text))) as _,
                ),
                Keys::Random | Keys::TwoColumns => ("k", integers(scramble)),
            }];
            if self.keys == Keys::TwoColumns {
                columns.push(("k2", integers(|number| scramble(!number))));
            }
            let rows = (index * config.batch_size()..).take(numbers.len());
            columns.push((
                "v",
                Arc::new(Int64Array::from_iter_values(rows.map(value_of))),
            ));
            partitions[index % config.target_partitions()]
                .push(RecordBatch::try_from_iter(columns).unwrap());
        }
        Arc::new(MemTable::try_new(partitions[0][0].schema(), partitions).unwrap())
    }

    fn sql(&self) -> String {
        let second_key = if self.keys == Keys::TwoColumns {
            " AND b.k2 = p.k2"
        } else {
            ""
        };
        format!("SELECT count(*), sum(b.v) + sum(p.v) FROM b JOIN p ON b.k = p.k{second_key}")
    }
}

async fn answer(ctx: &SessionContext, sql: &str, is_ours: bool) -> [i64; 2] {
    let plan = ctx
        .sql(sql)
        .await
        .unwrap()
        .create_physical_plan()
        .await
        .unwrap();
    let text = displayable(plan.as_ref()).indent(false).to_string();
    assert_eq!(text.contains("SegmentedHashJoinExec"), is_ours);
    let batches = collect(plan, ctx.task_ctx()).await.unwrap();
    [0, 1].map(|column| {
        batches[0]
            .column(column)
            .as_primitive::<Int64Type>()
            .value(0)
    })
}

fn main() {
    let runtime = &Runtime::new().unwrap();
    let mut comparison = Comparison::new("stock");
    for case in CASES {
        let data = LazyCell::new(|| case.data());
        comparison.case(case.name, |is_ours| {
            let ctx = SessionContext::new();
            if is_ours {
                datafusion_segmented_join::install(&ctx);
            }
            ctx.register_table("b", data.build.clone()).unwrap();
            ctx.register_table("p", data.probe.clone()).unwrap();
            let (sql, expected) = (case.sql(), data.answer);
            move || assert_eq!(runtime.block_on(answer(&ctx, &sql, is_ours)), expected)
        });
    }
    comparison.report();
}

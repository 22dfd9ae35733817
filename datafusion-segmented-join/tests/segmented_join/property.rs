//! Random joins against a nested loop over plain numbers.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::{JoinSide, JoinType, NullEquality, Result};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, Column};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::joins::utils::{ColumnIndex, JoinFilter};
use datafusion::physical_plan::joins::{HashJoinExec, HashJoinExecBuilder, PartitionMode};
use datafusion::physical_plan::{ExecutionPlan, collect_partitioned};
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_segmented_join::planning::use_segmented_joins;
use datafusion_segmented_join::{
    BucketPairing, JoinMode, SegmentedHashJoinExec, SegmentedJoinConfig, TestMode,
};
use rand::prelude::*;

use crate::columns::{KINDS, Kind};
use crate::session::{Plan, assert_all_released, cells, limited, metric, rows};

const JOIN_TYPES: [JoinType; 10] = {
    use JoinType::*;
    [
        Inner, Left, Right, Full, LeftSemi, RightSemi, LeftAnti, RightAnti, LeftMark, RightMark,
    ]
};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mode {
    /// Keeps probe order and partitions.
    SharedInPlace,
    /// As the rule makes it when nothing above needs either.
    SharedPooled,
    Partitioned,
    Bucketed,
}

#[derive(Clone, Copy, Debug)]
enum Memory {
    Ample,
    ForcedSpill(usize),
    Limit(usize),
}

#[derive(Debug)]
struct Case {
    join_type: JoinType,
    mode: Mode,
    keys: Vec<Kind>,
    payloads: [Kind; 2],
    nulls_equal: bool,
    null_aware: bool,
    has_filter: bool,
    partitions: usize,
    batch_size: usize,
    segment_rows: usize,
    collide: bool,
    memory: Memory,
}

/// Columns: the keys, then id, weight (for the filter) and payload.
struct Row {
    keys: Vec<Option<i64>>,
    weight: Option<i64>,
    partition: usize,
    cells: Vec<String>,
}

fn pick<T: Copy>(rng: &mut StdRng, items: &[T]) -> T {
    *items.choose(rng).unwrap()
}

impl Case {
    fn random(seed: u64, rng: &mut StdRng, memory: Memory) -> Self {
        let join_type = JOIN_TYPES[seed as usize % 10];
        let null_aware = join_type == JoinType::LeftAnti && rng.random_bool(0.6);
        let modes = [
            Mode::SharedInPlace,
            Mode::SharedPooled,
            Mode::Partitioned,
            Mode::Bucketed,
        ];
        let key_count = if null_aware {
            1
        } else {
            pick(rng, &[1, 1, 1, 2, 3])
        };
        let key = |_| {
            if rng.random_bool(0.3) {
                pick(rng, &KINDS[..2])
            } else {
                pick(rng, &KINDS)
            }
        };
        Self {
            keys: (0..key_count).map(key).collect(),
            join_type,
            mode: pick(rng, &modes[..if null_aware { 2 } else { 4 }]),
            payloads: [pick(rng, &KINDS), pick(rng, &KINDS)],
            nulls_equal: !null_aware && rng.random_bool(0.3),
            null_aware,
            has_filter: rng.random_bool(0.4),
            partitions: pick(rng, &[1, 2, 3, 5]),
            batch_size: pick(rng, &[1, 2, 5, 10, 8192]),
            segment_rows: pick(rng, &[1, 2, 8, 131072]),
            collide: rng.random_bool(0.2),
            memory,
        }
    }

    fn input_partitions(&self) -> usize {
        if self.mode == Mode::Bucketed {
            2 * self.partitions + 1
        } else {
            self.partitions
        }
    }

    fn table(&self, rng: &mut StdRng, side: usize, domain: i64) -> (Vec<Row>, Plan) {
        let null_share = pick(rng, &[0.0, 0.0, 0.02, 0.3]);
        let hot_share = pick(rng, &[0.0, 0.0, 0.0, 0.7]);
        let partitions = self.input_partitions();
        let mut rows = Vec::new();
        for _ in 0..pick(rng, &[0, 1, 7, 30, 30, 90, 90]) {
            let mut number = |domain| {
                let number = if rng.random_bool(hot_share) {
                    0
                } else {
                    rng.random_range(0..domain)
                };
                (!rng.random_bool(null_share)).then_some(number)
            };
            let keys = self
                .keys
                .iter()
                .enumerate()
                .map(|(i, kind)| kind.value_of(number(if i == 0 { domain } else { 2 })));
            let keys: Vec<_> = keys.collect();
            let partition = match self.mode {
                Mode::Partitioned | Mode::Bucketed => keys[0].unwrap_or(1) as usize % partitions,
                _ => rng.random_range(0..partitions),
            };
            let weight = rng.random_bool(0.9).then(|| rng.random_range(0..10));
            rows.push(Row {
                keys,
                weight,
                partition,
                cells: Vec::new(),
            });
        }
        rows.sort_by_key(|row| row.partition);

        let mut next_id = 0;
        let mut batch_of = |rng: &mut StdRng, rows: &mut [Row]| {
            // One row more, which is sliced off, so that arrays have offsets.
            let padded = |value: &dyn Fn(&Row) -> Option<i64>| {
                [Some(3)]
                    .into_iter()
                    .chain(rows.iter().map(value))
                    .collect::<Vec<_>>()
            };
            let mut columns: Vec<ArrayRef> = Vec::new();
            for (index, kind) in self.keys.iter().enumerate() {
                columns.push(kind.column(&padded(&|row| row.keys[index]), rng.random()));
            }
            columns.push(Arc::new(Int64Array::from_iter_values(
                next_id - 1..next_id + rows.len() as i64,
            )));
            next_id += rows.len() as i64;
            columns.push(Arc::new(Int64Array::from(padded(&|row| row.weight))));
            let payload: Vec<_> = (0..=rows.len())
                .map(|_| rng.random_bool(0.8).then(|| rng.random_range(0..120)))
                .collect();
            columns.push(self.payloads[side].column(&payload, false));
            let named = columns
                .into_iter()
                .enumerate()
                .map(|(i, column)| (format!("s{side}c{i}"), column, true));
            let batch = RecordBatch::try_from_iter_with_nullable(named)
                .unwrap()
                .slice(1, rows.len());
            for column in batch.columns() {
                rows.iter_mut()
                    .zip(cells(column))
                    .for_each(|(row, cell)| row.cells.push(cell));
            }
            batch
        };
        let schema = batch_of(rng, &mut []).schema();
        let mut batches = vec![Vec::new(); partitions];
        for rows in rows.chunk_by_mut(|a, b| a.partition == b.partition) {
            let partition = rows[0].partition;
            for rows in rows.chunks_mut(pick(rng, &[1, 3, 16, 100])) {
                batches[partition].push(batch_of(rng, rows));
                batches[partition].extend(rng.random_bool(0.1).then(|| batch_of(rng, &mut [])));
            }
        }
        (
            rows,
            MemorySourceConfig::try_new_exec(&batches, schema, None).unwrap(),
        )
    }

    fn matches(&self, left: &Row, right: &Row) -> bool {
        let keys_match = left.keys.iter().zip(&right.keys).all(|pair| match pair {
            (Some(left), Some(right)) => left == right,
            (None, None) if self.nulls_equal => true,
            _ => self.null_aware,
        });
        keys_match
            && (!self.has_filter
                || left
                    .weight
                    .zip(right.weight)
                    .is_some_and(|(left, right)| left < right))
    }

    /// The rows of the join, each with its probe row's number if it has one, in probe order.
    fn nested_loop(&self, left: &[Row], right: &[Row]) -> Vec<(Option<usize>, Vec<String>)> {
        use JoinType::*;
        let nulls = vec!["NULL".to_owned(); self.keys.len() + 3];
        let alone = |row: &Row, matched: bool, join_type| match join_type {
            LeftSemi | RightSemi if matched => Some(row.cells.clone()),
            LeftAnti | RightAnti if !matched => Some(row.cells.clone()),
            LeftMark | RightMark => Some([row.cells.clone(), vec![matched.to_string()]].concat()),
            _ => None,
        };
        let mut joined = Vec::new();
        for (number, r) in right.iter().enumerate() {
            let partners: Vec<_> = left.iter().filter(|l| self.matches(l, r)).collect();
            let rows = match self.join_type {
                Right | Full if partners.is_empty() => {
                    vec![[nulls.clone(), r.cells.clone()].concat()]
                }
                Inner | Left | Right | Full => partners
                    .iter()
                    .map(|l| [l.cells.clone(), r.cells.clone()].concat())
                    .collect(),
                RightSemi | RightAnti | RightMark => alone(r, !partners.is_empty(), self.join_type)
                    .into_iter()
                    .collect(),
                _ => Vec::new(),
            };
            joined.extend(rows.into_iter().map(|row| (Some(number), row)));
        }
        for l in left {
            let matched = right.iter().any(|r| self.matches(l, r));
            let row = match self.join_type {
                Left | Full if !matched => Some([l.cells.clone(), nulls.clone()].concat()),
                LeftSemi | LeftAnti | LeftMark => alone(l, matched, self.join_type),
                _ => None,
            };
            joined.extend(row.map(|row| (None, row)));
        }
        joined
    }

    fn definition(&self, left: Plan, right: Plan) -> HashJoinExecBuilder {
        let column = |name: String, index| Arc::new(Column::new(&name, index)) as _;
        let on = (0..self.keys.len())
            .map(|i| (column(format!("s0c{i}"), i), column(format!("s1c{i}"), i)));
        let weights = [JoinSide::Left, JoinSide::Right].map(|side| ColumnIndex {
            index: self.keys.len() + 1,
            side,
        });
        let schema = Schema::new(
            ["l", "r"]
                .map(|name| Field::new(name, DataType::Int64, true))
                .to_vec(),
        );
        let lighter = BinaryExpr::new(column("l".into(), 0), Operator::Lt, column("r".into(), 1));
        let filter = JoinFilter::new(Arc::new(lighter), weights.to_vec(), Arc::new(schema));
        HashJoinExecBuilder::new(left, right, on.collect(), self.join_type)
            .with_partition_mode(PartitionMode::CollectLeft)
            .with_filter(self.has_filter.then_some(filter))
            .with_null_aware(self.null_aware)
            .with_null_equality(if self.nulls_equal {
                NullEquality::NullEqualsNull
            } else {
                NullEquality::NullEqualsNothing
            })
    }

    fn operator(&self, join: HashJoinExec, ctx: &SessionContext) -> Result<Plan> {
        Ok(match self.mode {
            Mode::SharedInPlace => Arc::new(SegmentedHashJoinExec::shared(&join)?),
            Mode::Partitioned => Arc::new(SegmentedHashJoinExec::partitioned(&join)?),
            Mode::Bucketed => {
                let buckets = |p| {
                    (p..self.input_partitions())
                        .step_by(self.partitions)
                        .collect()
                };
                Arc::new(SegmentedHashJoinExec::bucketed(
                    &join,
                    Arc::new(Buckets((0..self.partitions).map(buckets).collect())),
                )?)
            }
            Mode::SharedPooled => {
                let plan = Arc::new(CoalescePartitionsExec::new(Arc::new(join)));
                use_segmented_joins(plan, ctx.state().config_options())?.children()[0].clone()
            }
        })
    }

    fn context(&self) -> SessionContext {
        let mut mode = if self.collide {
            TestMode::default().with_colliding_hashes()
        } else {
            TestMode::default()
        };
        let mut runtime = Arc::default();
        match self.memory {
            Memory::Ample => {}
            Memory::ForcedSpill(allowance) => mode = mode.with_forced_spill(allowance),
            Memory::Limit(bytes) => runtime = limited(bytes),
        }
        let config = SessionConfig::new()
            .with_target_partitions(self.partitions)
            .with_batch_size(self.batch_size)
            .with_option_extension(
                SegmentedJoinConfig::default()
                    .with_segment_rows(self.segment_rows)
                    .unwrap(),
            )
            .with_extension(Arc::new(mode));
        let state = datafusion::execution::SessionStateBuilder::new()
            .with_config(config)
            .with_runtime_env(runtime);
        SessionContext::new_with_state(state.build())
    }
}

#[derive(Debug)]
struct Buckets(Vec<Vec<usize>>);

impl std::fmt::Display for Buckets {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "hash=modulo")
    }
}

impl BucketPairing for Buckets {
    fn mode(&self) -> JoinMode {
        JoinMode::Colocated
    }

    fn schedule(&self) -> &[Vec<usize>] {
        &self.0
    }

    fn check(&self, _: &HashJoinExec) -> Result<()> {
        Ok(())
    }
}

/// Runs one case, and returns its plan for its metrics.
async fn check(seed: u64, memory: impl Fn(&mut StdRng) -> Memory) -> Plan {
    let rng = &mut StdRng::seed_from_u64(seed);
    let memory = memory(rng);
    let case = Case::random(seed, rng, memory);
    let about = format!("seed {seed}: {case:?}");
    let domain = pick(rng, &[3, 20, 120]);
    let ((left_rows, left), (right_rows, right)) =
        (case.table(rng, 0, domain), case.table(rng, 1, domain));
    let expected = case.nested_loop(&left_rows, &right_rows);

    let join = case.definition(left, right).build().unwrap();
    let width = join.schema().fields().len();
    let projection = rng.random_bool(0.4).then(|| {
        (0..rng.random_range(0..4))
            .map(|_| rng.random_range(0..width))
            .collect::<Vec<_>>()
    });
    let fetch = rng.random_bool(0.1).then(|| rng.random_range(0..20));
    let ctx = case.context();
    let join = join
        .builder()
        .with_projection(projection.clone())
        .with_fetch(fetch)
        .build()
        .unwrap();
    let plan = case.operator(join, &ctx).unwrap();
    assert!(plan.is::<SegmentedHashJoinExec>(), "{about}");
    let output = collect_partitioned(plan.clone(), ctx.task_ctx())
        .await
        .unwrap_or_else(|error| panic!("{about}: {error}"));
    for batch in output.iter().flatten() {
        assert!((1..=case.batch_size).contains(&batch.num_rows()), "{about}");
        batch
            .columns()
            .iter()
            .for_each(|column| column.to_data().validate_full().unwrap());
    }

    let project = |cells: &Vec<String>| match &projection {
        Some(columns) => columns
            .iter()
            .map(|&index| cells[index].as_str())
            .collect::<Vec<_>>()
            .join(","),
        None => cells.join(","),
    };
    let sorted = |mut rows: Vec<String>| {
        rows.sort();
        rows
    };
    let actual: Vec<_> = output.iter().map(|batches| rows(batches)).collect();
    let mut all = sorted(expected.iter().map(|(_, cells)| project(cells)).collect());
    if let Some(fetch) = fetch {
        assert!(actual.iter().all(|rows| rows.len() <= fetch), "{about}");
        assert!(actual.concat().len() >= fetch.min(all.len()), "{about}");
        for row in actual.concat() {
            all.remove(
                all.binary_search(&row)
                    .unwrap_or_else(|_| panic!("{about}: {row} is extra")),
            );
        }
    } else {
        assert_eq!(sorted(actual.concat()), all, "{about}");
    }
    if fetch.is_none() && plan.maintains_input_order()[1] {
        let mut actual: Vec<_> = actual.into_iter().map(Vec::into_iter).collect();
        for group in expected.chunk_by(|a, b| a.0 == b.0) {
            let next = actual[right_rows[group[0].0.unwrap()].partition]
                .by_ref()
                .take(group.len());
            assert_eq!(
                sorted(next.collect()),
                sorted(group.iter().map(|(_, cells)| project(cells)).collect()),
                "order, {about}"
            );
        }
    }
    assert_all_released(&ctx.runtime_env()).await;
    plan
}

/// Returns how many cases had each of `metrics` above zero.
async fn check_all<const N: usize>(
    first_seed: u64,
    cases: u64,
    metrics: [&str; N],
    memory: fn(&mut StdRng) -> Memory,
) -> [usize; N] {
    let factor = std::env::var("PROPERTY_TEST_FACTOR").map_or(1, |factor| factor.parse().unwrap());
    let mut counts = [0; N];
    for seed in first_seed..first_seed + cases * factor {
        let plan = check(seed, memory).await;
        for (count, name) in counts.iter_mut().zip(metrics) {
            *count += usize::from(metric(&plan, "SegmentedHashJoinExec", name) > 0);
        }
    }
    counts
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn joins_in_memory_match_a_nested_loop() {
    let kinds = ["table_kind_dense", "table_kind_inline", "table_kind_string"];
    let counts = check_all(0, 900, kinds, |_| Memory::Ample).await;
    assert!(
        counts.iter().all(|&count| count > 50),
        "{kinds:?} were built {counts:?} times"
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn forced_spills_match_a_nested_loop() {
    let [spilled] = check_all(1_000_000, 400, ["spilled_rows"], |rng| {
        Memory::ForcedSpill(pick(rng, &[0, 8 << 10, 64 << 10]))
    })
    .await;
    assert!(spilled > 250, "only {spilled} cases spilled");
}

#[tokio::test]
async fn joins_under_tiny_limits_match_a_nested_loop() {
    let [spilled] = check_all(2_000_000, 400, ["spilled_rows"], |rng| {
        Memory::Limit(pick(rng, &[1, 20_000, 100_000]))
    })
    .await;
    assert!(spilled > 20, "only {spilled} cases spilled");
}

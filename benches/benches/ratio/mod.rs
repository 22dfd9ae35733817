//! Runs ours and a baseline under criterion, and ends with the ratio of their times.

use std::time::{Duration, Instant};

use criterion::{Criterion, SamplingMode};

/// The allocator that `dfjoin` and datafusion-cli have.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

pub struct Comparison {
    criterion: Criterion,
    baseline: &'static str,
    /// Each case with its median times: the baseline's, then ours.
    medians: Vec<(String, [Option<f64>; 2])>,
}

impl Comparison {
    pub fn new(baseline: &'static str) -> Self {
        let criterion = Criterion::default()
            .sample_size(10)
            .warm_up_time(Duration::from_millis(200))
            .measurement_time(Duration::from_secs(1))
            .configure_from_args();
        Self {
            criterion,
            baseline,
            medians: Vec::new(),
        }
    }

    /// `prepare(is_ours)` returns the work to time. It is called only for what the filter selects.
    pub fn case<Work: FnMut()>(&mut self, name: &str, mut prepare: impl FnMut(bool) -> Work) {
        let mut group = self.criterion.benchmark_group(name);
        group.sampling_mode(SamplingMode::Flat);
        let medians = [self.baseline, "ours"].map(|side| {
            let (mut work, mut seconds) = (None, Vec::new());
            group.bench_function(side, |bencher| {
                let work = work.get_or_insert_with(|| prepare(side == "ours"));
                bencher.iter_custom(|iterations| {
                    let start = Instant::now();
                    (0..iterations).for_each(|_| work());
                    let elapsed = start.elapsed();
                    seconds.push(elapsed.as_secs_f64() / iterations as f64);
                    elapsed
                });
            });
            seconds.sort_by(f64::total_cmp);
            seconds.get(seconds.len() / 2).copied()
        });
        group.finish();
        self.medians.push((name.to_owned(), medians));
    }

    pub fn report(self) {
        println!(
            "\n| Case | {} (ms) | ours (ms) | Speed |\n|---|---:|---:|---:|",
            self.baseline
        );
        let mut logarithms = Vec::new();
        for (name, medians) in self.medians {
            if let [Some(baseline), Some(ours)] = medians {
                let speed = baseline / ours;
                println!(
                    "| {name} | {:.1} | {:.1} | {speed:.2}x |",
                    baseline * 1e3,
                    ours * 1e3
                );
                logarithms.push(speed.ln());
            }
        }
        if !logarithms.is_empty() {
            let mean = logarithms.iter().sum::<f64>() / logarithms.len() as f64;
            println!("| geometric mean | | | {:.2}x |", mean.exp());
        }
    }
}

//! TPC-H beside stock, and against the answers that `tpchgen` ships for scale 1.

use datafusion_joins_workloads::{Answer, Cell, tpch};
use tpchgen::q_and_a::answers_sf1;

use crate::Result;
use crate::suite::{self, Query};

pub fn queries(scale: f64) -> Result<Vec<Query>> {
    if scale.is_nan() || scale < tpch::MIN_SCALE {
        return Err(format!("the scale must be at least {}", tpch::MIN_SCALE).into());
    }
    let query = |(number, sql)| Query {
        name: name(number),
        sql,
    };
    Ok(tpch::queries(scale).map(query).collect())
}

fn name(number: i32) -> String {
    format!("q{number}")
}

pub async fn run(args: suite::Args) -> Result<()> {
    let queries = queries(args.scale)?;
    let has_answers = args.scale == 1.0;
    let check = |query: &Query, answer: &Answer| {
        let number = (1..=22).find(|&number| has_answers && name(number) == query.name)?;
        difference(number, answer, answers_sf1::answer(number)?)
    };
    suite::run(&args, tpch::dataset(args.scale), queries, check).await?;
    if has_answers {
        println!("The rows are also those that tpchgen ships.");
    }
    Ok(())
}

/// `published` has a header line, then a line of padded values between `|` for each row.
fn difference(query: i32, answer: &Answer, published: &str) -> Option<String> {
    let lines: Vec<&str> = published.trim().lines().skip(1).collect();
    if lines.len() != answer.0.len() {
        return Some(format!(
            "{} rows, published {}",
            answer.0.len(),
            lines.len()
        ));
    }
    answer.0.iter().zip(lines).find_map(|(row, line)| {
        let values: Vec<&str> = line.split('|').map(str::trim).collect();
        let agrees = |column| cell_agrees(query, column, &row[column], values[column]);
        let is_same = row.len() == values.len() && (0..row.len()).all(agrees);
        (!is_same).then(|| format!("{row:?}, published {values:?}"))
    })
}

fn cell_agrees(query: i32, column: usize, cell: &Cell, published: &str) -> bool {
    let text = cell.to_string();
    if (query, column) == (11, 0) {
        // The shipped answer has lost the last two digits of each part key.
        return text[..text.len().saturating_sub(2)] == *published;
    }
    // Published numbers are rounded to cents, but for query 17's: 348406.02 for 348406.054.
    let tolerance = if query == 17 { 0.04 } else { 0.0051 };
    match (text.parse::<f64>(), published.parse::<f64>()) {
        (Ok(ours), Ok(theirs)) if published.contains('.') => (ours - theirs).abs() < tolerance,
        _ => text.trim() == published,
    }
}

//! `dfjoin` with a table and a function of your own. Without arguments, it runs one query.

use std::process::ExitCode;
use std::sync::Arc;

use datafusion::arrow::array::{AsArray, Int64Array};
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use datafusion_joins_cli::Plugin;

const QUERY: &str = "SELECT name, with_tax(cents) AS price FROM prices JOIN range(2) ON id = value";

fn main() -> ExitCode {
    let with_tax = |arguments: &[ColumnarValue]| {
        let cents = &ColumnarValue::values_to_arrays(arguments)?[0];
        let cents = cents.as_primitive::<Int64Type>();
        let taxed: Int64Array = cents.unary(|it| it.saturating_add(it / 5));
        Ok(ColumnarValue::Array(Arc::new(taxed)))
    };
    let (long, pure) = (DataType::Int64, Volatility::Immutable);
    let with_tax = create_udf(
        "with_tax",
        vec![long.clone()],
        long,
        pure,
        Arc::new(with_tax),
    );

    let plugin = Plugin::new()
        .with_session(move |mut builder| {
            let functions = builder.scalar_functions().get_or_insert_default();
            functions.push(Arc::new(with_tax.clone()));
            builder
        })
        .with_tables(|ctx| async move {
            let rows =
                "SELECT * FROM (VALUES (1, 'tea', 250), (2, 'pot', 1900)) t(id, name, cents)";
            ctx.register_table("prices", ctx.sql(rows).await?.into_view())?;
            Ok(())
        });
    match std::env::args_os().len() {
        1 => plugin.run(["own_cli", "-c", QUERY].map(Into::into)),
        _ => plugin.run(std::env::args_os()),
    }
}

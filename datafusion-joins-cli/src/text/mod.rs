//! Opens CSV and JSON files as people save them. An option or a column list always wins.

mod columns;
mod dialect;
mod head;
mod kind;
mod read_only;

use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use datafusion::catalog::{
    DynamicFileCatalog, Session, TableProvider, TableProviderFactory, UrlTableFactory,
};
use datafusion::common::{DFSchema, Result, internal_datafusion_err};
use datafusion::datasource::provider::DefaultTableFactory;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::CreateExternalTable;
use datafusion::prelude::SessionContext;
use datafusion_joins_common::async_methods;

use columns::Surveys;
use head::Head;
pub(crate) use kind::Kind;
use read_only::ReadOnly;

const COMPRESSION: &str = "format.compression";
const NEWLINE_DELIMITED: &str = "format.newline_delimited";

/// A context on `state` in which `CREATE EXTERNAL TABLE` and paths in queries open text files so.
pub(crate) fn context_on(mut state: SessionState) -> SessionContext {
    let tables = Arc::new(TextTables::default());
    for format in ["CSV", "JSON", "NDJSON"] {
        (state.table_factories_mut()).insert(format.into(), tables.clone());
    }
    let paths = Arc::new(TextPaths {
        tables,
        state: OnceLock::new(),
    });
    let catalogs = DynamicFileCatalog::new(state.catalog_list().clone(), paths.clone());
    let state = SessionStateBuilder::from(state).with_catalog_list(Arc::new(catalogs));
    let ctx = SessionContext::from(state.build()).enable_url_table();
    let state = ctx.state_weak_ref();
    (paths.state).get_or_init(|| Box::new(move || Some(state.upgrade()?.read().clone())));
    ctx
}

#[derive(Debug, Default)]
struct TextTables {
    surveys: Surveys,
}

impl TableProviderFactory for TextTables {
    async_methods!(TextTables: create);
}

impl TextTables {
    async fn create(
        &self,
        session: &dyn Session,
        command: &CreateExternalTable,
    ) -> Result<Arc<dyn TableProvider>> {
        let state = session.as_any().downcast_ref::<SessionState>();
        let state = state.ok_or_else(|| internal_datafusion_err!("a table needs a session"))?;
        let stock = DefaultTableFactory::new();
        if command.unbounded || command.options.contains_key("format.unbounded") {
            return stock.create(state, command).await;
        }
        let mut command = command.clone();
        let head = Head::of(state, &mut command).await?;
        if command.file_type.eq_ignore_ascii_case("CSV") {
            if let Some(head) = &head {
                dialect::sniff(head, &mut command, state)?;
            }
            return self.surveys.open(state, command, head).await;
        }
        if head.is_some_and(|it| it.text.trim_start().starts_with('[')) {
            set_default(&mut command, NEWLINE_DELIMITED, "false");
        }
        let table = stock.create(state, &command).await?;
        let is_array = |it: &String| it.eq_ignore_ascii_case("false");
        Ok(
            match command.options.get(NEWLINE_DELIMITED).is_some_and(is_array) {
                true => Arc::new(ReadOnly(table)),
                false => table,
            },
        )
    }
}

fn set_default(command: &mut CreateExternalTable, option: &str, value: impl ToString) {
    (command.options.entry(option.into())).or_insert_with(|| value.to_string());
}

/// Opens the text files and lake tables that a query names by their paths.
struct TextPaths {
    tables: Arc<TextTables>,
    state: OnceLock<Box<dyn Fn() -> Option<SessionState> + Send + Sync>>,
}

impl std::fmt::Debug for TextPaths {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("TextPaths")
    }
}

#[async_trait]
impl UrlTableFactory for TextPaths {
    async fn try_new(&self, path: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        self.open(path).await
    }
}

impl TextPaths {
    /// Boxed here, for the reason that `async_methods!` gives.
    fn open<'a>(
        &'a self,
        path: &'a str,
    ) -> futures::future::BoxFuture<'a, Result<Option<Arc<dyn TableProvider>>>> {
        Box::pin(async move {
            let Some(state) = self.state.get().and_then(|state| state()) else {
                return Ok(None);
            };
            let has_lakes = state.table_factories().contains_key("ICEBERG");
            let kind =
                match Kind::of(path).filter(|_| !has_lakes || !crate::lake::is_metadata(path)) {
                    None if has_lakes => return crate::lake::open_path(&state, path).await,
                    Some(kind) if kind.is_text() => kind,
                    _ => return Ok(None),
                };
            let name = datafusion::common::TableReference::bare(path);
            let schema = Arc::new(DFSchema::empty());
            let command = CreateExternalTable::builder(name, path, kind.format, schema).build();
            self.tables.create(&state, &command).await.map(Some)
        })
    }
}

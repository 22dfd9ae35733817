//! Sets up a DataFusion session from the flags, and plans statements in it.

use std::num::NonZeroUsize;
use std::sync::Arc;

use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::memory_pool::{
    FairSpillPool, GreedyMemoryPool, MemoryPool, TrackConsumersPool,
};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::logical_expr::{DdlStatement, ExplainFormat, LogicalPlan};
use datafusion::prelude::{DataFrame, SessionConfig, SessionContext};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast;
use datafusion_cli::functions::{
    ListFilesCacheFunc, MetadataCacheFunc, ParquetMetadataFunc, StatisticsCacheFunc,
};
use datafusion_cli::object_storage::instrumented::InstrumentedObjectStoreRegistry;
use datafusion_cli::pool_type::PoolType;
use datafusion_joins_common::default_memory_limit;
use datafusion_joins_common::secrets::redact_sql;

use crate::args::{EngineArgs, ResourceArgs};
use crate::bucketed;
use crate::cache;
use crate::cluster::Cluster;
use crate::join_report::{self, Request};
use crate::lake;
use crate::plugin::Plugin;
use crate::secrets;
use crate::stores::Stores;
use crate::tables::FolderTables;
use crate::text;
use crate::watchdog;

pub(crate) struct Session {
    pub ctx: SessionContext,
    pub stores: Stores,
    pub folder_tables: FolderTables,
    pub profiler: Arc<InstrumentedObjectStoreRegistry>,
    _cluster: Option<Cluster>,
}

/// A statement whose catalog changes are done and whose rows are still to be computed.
pub(crate) struct Planned {
    pub rows: DataFrame,
    /// EXPLAIN, DESCRIBE and SHOW of a setting are never cut short by `--maxrows`.
    pub show_in_full: bool,
}

impl Session {
    pub(crate) async fn new(args: &EngineArgs, plugin: &Plugin) -> Result<Self> {
        let profiler = Arc::new(
            InstrumentedObjectStoreRegistry::new().with_profile_mode(args.object_store_profiling),
        );
        let local_workers = args.cluster.local_workers.map_or(0, usize::from);
        let limit = match args.stock {
            true => args.resources.memory_limit,
            false => Some(memory_limit(&args.resources, local_workers)),
        };
        let runtime = runtime_within(limit, &args.resources);
        let runtime = runtime.with_object_store_registry(profiler.clone());
        let ctx = SessionContext::new_with_config_rt(config(args)?, runtime.build_arc()?);
        let ctx = text::context_on(plugin.customized(ctx.into_state_builder()).build());
        ctx.refresh_catalogs().await?;
        register_table_functions(&ctx);
        let mut stores = Stores::new(&ctx);
        if !args.stock {
            args.resources.cache.open().install(&ctx);
            datafusion_joins::install(&ctx);
            watchdog::show_findings(&ctx);
            args.lake.register_catalog(&ctx).await?;
        }
        let cluster = Cluster::join(&ctx, args).await?;
        if let Some(cluster) = &cluster {
            stores.share_with(cluster.coordinator.clone());
        }
        plugin.set_up(&ctx).await?;
        Ok(Self {
            folder_tables: FolderTables::default(),
            _cluster: cluster,
            ctx,
            stores,
            profiler,
        })
    }

    /// Plans one statement. Every statement passes through here, as the user wrote it.
    pub(crate) async fn plan(&self, sql: &str) -> Result<Planned> {
        secrets::seen().add_sql(sql);
        log::debug!("planning {}", redact_sql(sql));
        let (state, report) = (self.ctx.state(), Request::parse(sql));
        let sql = report.as_ref().map_or(sql, |report| report.query);
        let mut statement =
            state.sql_to_statement(sql, &state.config_options().sql_parser.dialect)?;
        let shows_setting = matches!(&statement, Statement::Statement(inner)
            if matches!(**inner, ast::Statement::ShowVariable { .. }));
        let replaces_tables = match &statement {
            Statement::Statement(inner) => matches!(**inner, ast::Statement::Drop { .. }),
            other => matches!(other, Statement::CreateExternalTable(_)),
        };

        for table in state.resolve_table_references(&statement)? {
            self.stores.open_for_table_name(table.table()).await?;
            if !replaces_tables {
                self.folder_tables.open(&self.ctx, &table).await?;
            }
        }
        self.stores.open_for_copy(&mut statement).await?;
        let mut plan = datafusion_joins::statement_to_plan(&state, statement).await?;
        self.stores.open_for_plan(&mut plan).await?;
        for location in lake::locations(&plan)? {
            self.stores.open_for_table_name(&location).await?;
        }
        bucketed::refuse_plain_insert(&state, &plan).await?;

        if let Some(Request { analyze, .. }) = report {
            let rows = join_report::table(&DataFrame::new(state, plan), analyze).await?;
            return Ok(Planned {
                rows,
                show_in_full: true,
            });
        }
        let show_in_full = shows_setting
            || matches!(
                plan,
                LogicalPlan::Explain(_) | LogicalPlan::Analyze(_) | LogicalPlan::DescribeTable(_)
            );
        let is_setting = matches!(plan, LogicalPlan::Statement(_));
        let rows = self.execute(plan).await?;
        if is_setting {
            cache::guard_memory_pool(&self.ctx);
        }
        Ok(Planned { rows, show_in_full })
    }

    async fn execute(&self, plan: LogicalPlan) -> Result<DataFrame> {
        let name = match &plan {
            LogicalPlan::Ddl(DdlStatement::CreateExternalTable(it)) => it.name.clone(),
            LogicalPlan::Ddl(DdlStatement::CreateMemoryTable(it)) => it.name.clone(),
            LogicalPlan::Ddl(DdlStatement::CreateView(it)) => it.name.clone(),
            _ => return self.ctx.execute_logical_plan(plan).await,
        };
        // DataFusion drops the table that is replaced before it knows that there will be a new one.
        let old = match self.ctx.table_exist(name.clone()) {
            Ok(true) => self.ctx.table_provider(name.clone()).await.ok(),
            _ => None,
        };
        self.folder_tables.give_way(&self.ctx, &name).await?;
        let created = self.create(plan).await;
        if let Some(old) = old.filter(|_| created.is_err())
            && !self.ctx.table_exist(name.clone())?
        {
            self.ctx.register_table(name, old)?;
        }
        created
    }

    async fn create(&self, plan: LogicalPlan) -> Result<DataFrame> {
        let LogicalPlan::Ddl(DdlStatement::CreateExternalTable(table)) = &plan else {
            return self.ctx.execute_logical_plan(plan).await;
        };
        match self.ctx.execute_logical_plan(plan.clone()).await {
            Err(error) if self.stores.correct_region(table, &error).await => {
                self.ctx.execute_logical_plan(plan).await
            }
            result => result,
        }
    }
}

fn config(args: &EngineArgs) -> Result<SessionConfig> {
    let mut options = ConfigOptions::from_env()?;
    if std::env::var_os("DATAFUSION_EXPLAIN_FORMAT").is_none() {
        options.explain.format = ExplainFormat::Tree;
    }
    if std::env::var_os("DATAFUSION_FORMAT_NULL").is_none() {
        options.format.null = "NULL".to_string();
    }
    let config = SessionConfig::from(options).with_information_schema(true);
    Ok(match args.batch_size {
        Some(rows) => config.with_batch_size(rows.get()),
        None => config,
    })
}

/// Without `-m`, a coordinator and its local workers share the default, as they share the machine.
pub(crate) fn memory_limit(args: &ResourceArgs, local_workers: usize) -> usize {
    (args.memory_limit).unwrap_or_else(|| default_memory_limit() / (local_workers + 1))
}

pub(crate) fn runtime_within(
    memory_limit: Option<usize>,
    args: &ResourceArgs,
) -> RuntimeEnvBuilder {
    let mut runtime = RuntimeEnvBuilder::new();
    if let Some(bytes) = memory_limit {
        let named = args.top_memory_consumers;
        runtime = runtime.with_memory_pool(match args.mem_pool_type {
            Some(PoolType::Fair) => tracked(FairSpillPool::new(bytes), named),
            Some(PoolType::Greedy) | None => tracked(GreedyMemoryPool::new(bytes), named),
        });
    }
    if let Some(bytes) = args.disk_limit {
        runtime = runtime.with_max_temp_directory_size(bytes as u64);
    }
    runtime
}

fn tracked(pool: impl MemoryPool + 'static, consumers_named: usize) -> Arc<dyn MemoryPool> {
    match NonZeroUsize::new(consumers_named) {
        Some(top) => Arc::new(TrackConsumersPool::new(pool, top)),
        None => Arc::new(pool),
    }
}

fn register_table_functions(ctx: &SessionContext) {
    let caches = || Arc::clone(&ctx.runtime_env().cache_manager);
    ctx.register_udtf("parquet_metadata", Arc::new(ParquetMetadataFunc {}));
    ctx.register_udtf("metadata_cache", Arc::new(MetadataCacheFunc::new(caches())));
    ctx.register_udtf(
        "statistics_cache",
        Arc::new(StatisticsCacheFunc::new(caches())),
    );
    ctx.register_udtf(
        "list_files_cache",
        Arc::new(ListFilesCacheFunc::new(caches())),
    );
}

//! Lake tables in `dfjoin`: a REST catalog from flags, and tables that queries name by their paths.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::datasource::source_as_provider;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::SessionContext;
use datafusion_joins::lake::{AsOf, IcebergCatalog, LakeTable, TableFormat};
use datafusion_joins_common::table_format::TableRoot;

use crate::secrets;

/// Properties that may come from the environment, where other users' `ps` does not show them.
const VARIABLES: [(&str, &str); 2] = [
    ("token", "DFJOIN_ICEBERG_TOKEN"),
    ("credential", "DFJOIN_ICEBERG_CREDENTIAL"),
];

#[derive(Debug, Default, clap::Args)]
#[command(next_help_heading = "Iceberg")]
pub(crate) struct LakeArgs {
    /// Register the Iceberg REST catalog at URL as NAME [default name: iceberg]
    #[arg(long, value_name = "[NAME=]URL", conflicts_with = "stock")]
    iceberg_catalog: Option<String>,

    /// A property of that catalog, such as warehouse=sales. DFJOIN_ICEBERG_TOKEN and
    /// DFJOIN_ICEBERG_CREDENTIAL give its token and its OAuth2 credential
    #[arg(long, value_name = "KEY=VALUE", requires = "iceberg_catalog")]
    iceberg_property: Vec<String>,
}

impl LakeArgs {
    pub(crate) async fn register_catalog(&self, ctx: &SessionContext) -> Result<()> {
        let Some(flag) = &self.iceberg_catalog else {
            return Ok(());
        };
        let named = flag.split_once('=').filter(|it| !it.0.contains(':'));
        let (name, url) = named.unwrap_or(("iceberg", flag));
        let variable = |(key, variable)| Some((key, std::env::var(variable).ok()?));
        let mut properties: Vec<_> = VARIABLES.into_iter().filter_map(variable).collect();
        for property in &self.iceberg_property {
            // Not quoted in the error, since it may be a token.
            let Some((key, value)) = property.split_once('=') else {
                return datafusion::common::config_err!("--iceberg-property takes KEY=VALUE");
            };
            properties.push((key, value.into()));
        }
        for (key, value) in &properties {
            IcebergCatalog::add_secrets(&mut secrets::seen(), key, value);
        }
        let catalog = IcebergCatalog::connect(url, properties).await?;
        ctx.register_catalog(name.to_lowercase(), Arc::new(catalog));
        Ok(())
    }
}

/// The roots of the lake tables that `plan` reads. A catalog's may be in stores that are not open yet.
pub(crate) fn locations(plan: &LogicalPlan) -> Result<Vec<String>> {
    let mut locations = Vec::new();
    plan.apply_with_subqueries(|node| {
        if let LogicalPlan::TableScan(scan) = node
            && let Ok(provider) = source_as_provider(&scan.source)
            && let Some(table) = provider.downcast_ref::<LakeTable>()
        {
            locations.push(table.location().to_owned());
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(locations)
}

pub(crate) fn is_metadata(path: &str) -> bool {
    path.trim_end_matches(".gz").ends_with(".metadata.json")
}

/// The lake table whose root or metadata file is at `path`, if there is one.
pub(crate) async fn open_path(
    state: &SessionState,
    path: &str,
) -> Result<Option<Arc<dyn TableProvider>>> {
    let url = ListingTableUrl::parse(path).ok();
    let store = url.as_ref().map(|it| state.runtime_env().object_store(it));
    let (Some(url), Some(Ok(store))) = (url, store) else {
        return Ok(None);
    };
    let format = match is_metadata(path) {
        true => TableFormat::Iceberg,
        false => match TableRoot::around(&store, url.prefix()).await {
            None => return Ok(None),
            Some(root) if root.path == *url.prefix() && url.get_glob().is_none() => root.format,
            Some(root) => return Err(root.refusal(&url)),
        },
    };
    let table = LakeTable::open(state, format, path, AsOf::Latest).await?;
    Ok(Some(Arc::new(table)))
}

//! Sets up a session to run its queries on workers.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::{Result, config_datafusion_err, config_err};
use datafusion::execution::SessionStateBuilder;
use datafusion::prelude::SessionContext;
use parking_lot::Mutex;
use url::Url;

use crate::link::Links;
use crate::roster::Roster;
use crate::{Security, StoreAccess, planning};

/// A list of workers, and the connections to them. Clones share both, as may many sessions.
#[derive(Clone, Debug)]
pub struct Coordinator {
    pub(crate) roster: Arc<Roster>,
    stores: Arc<Mutex<HashMap<Url, StoreAccess>>>,
}

impl Coordinator {
    /// A coordinator for the workers at these URLs, which must also reach each other by them.
    /// `HOST:PORT` stands for `https://HOST:PORT` if `security` has TLS, else for `http://HOST:PORT`.
    ///
    /// Off loopback, `http` needs [`Security::allow_plain_text`].
    ///
    /// No worker is called until a query needs one.
    pub fn new(
        workers: impl IntoIterator<Item = impl AsRef<str>>,
        security: Security,
    ) -> Result<Self> {
        let scheme = if security.trusted().is_some() {
            "https"
        } else {
            "http"
        };
        let links = Links::new(security);
        let mut urls = Vec::new();
        for worker in workers {
            let url = parse_worker(worker.as_ref().trim(), scheme)?;
            links.endpoint(&url)?;
            if !urls.contains(&url) {
                urls.push(url);
            }
        }
        if urls.is_empty() {
            return config_err!("a cluster needs at least one worker");
        }
        Ok(Self {
            roster: Arc::new(Roster::new(urls, links)),
            stores: Arc::default(),
        })
    }

    /// Installs [`datafusion_joins`] on `ctx`, and runs its queries on the workers from now on.
    ///
    /// All that is registered is kept, except prepared statements. A query planner of the
    /// application's must be there before. Installing again replaces the coordinator.
    pub fn install(&self, ctx: &SessionContext) {
        datafusion_joins::install(ctx);
        self.install_without_joins(ctx);
    }

    /// Does what [`Self::install`] does, to a session that is being built. Call it after
    /// `with_config`, `with_query_planner` and the calls that replace whole rule lists.
    pub fn install_on(&self, builder: SessionStateBuilder) -> SessionStateBuilder {
        planning::install_on(datafusion_joins::install_on(builder), self)
    }

    /// Runs the queries of `ctx` on the workers, with only the join features that it has already.
    pub fn install_without_joins(&self, ctx: &SessionContext) {
        datafusion_joins_common::install(ctx, |builder| planning::install_on(builder, self));
    }

    /// Lets workers open a store. `access` is sent with each task that reads it.
    ///
    /// A store that is not shared must be registered in each worker's runtime.
    pub fn share_store(&self, access: StoreAccess) {
        self.stores.lock().insert(access.url().clone(), access);
    }

    /// The workers that answer now. It is an error if none does, or if one refuses the token or is
    /// of another version.
    pub async fn available_workers(&self) -> Result<Vec<Url>> {
        self.roster.available(&[]).await
    }

    pub(crate) fn shared_store(&self, url: &Url) -> Option<StoreAccess> {
        let key = StoreAccess::new(url.as_str()).ok()?;
        self.stores.lock().get(key.url()).cloned()
    }
}

fn parse_worker(text: &str, scheme: &str) -> Result<Url> {
    // Such a URL is shown in plans and errors.
    if text.contains('@') {
        return config_err!("a worker's URL cannot hold a user name or password: use a token");
    }
    let url = match text.contains("://") {
        true => Url::parse(text),
        false => Url::parse(&format!("{scheme}://{text}")),
    };
    let url =
        url.map_err(|error| config_datafusion_err!("'{text}' is not a worker's URL: {error}"))?;
    if !matches!(url.path(), "" | "/") || url.query().is_some() {
        return config_err!("'{text}' is not a worker's URL: it must end after the port");
    }
    Ok(url)
}

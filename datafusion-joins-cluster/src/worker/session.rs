//! Builds the session in which a task is decoded and run.

use std::collections::{HashMap, VecDeque};
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::common::{Result, exec_datafusion_err};
use datafusion::execution::FunctionRegistry;
use datafusion::execution::object_store::ObjectStoreRegistry;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion_distributed::{
    DistributedConfig, DistributedExt, WorkerQueryContext, WorkerSessionBuilder,
};
use object_store::ObjectStore;
use parking_lot::Mutex;
use url::{Position, Url};

use super::{Worker, errors};
use crate::StoreAccess;
use crate::buckets::CheckedFiles;
use crate::codec::JoinsCodec;
use crate::link::Links;
use crate::setup::TaskSetup;

/// Stores are kept for their connections. Keys that rotate would make the list endless.
const MAX_OPEN_STORES: usize = 64;

type Store = Arc<dyn ObjectStore>;

pub(super) struct TaskSessions {
    worker: Worker,
    links: Links,
    checked_files: Arc<CheckedFiles>,
    open_stores: Mutex<VecDeque<(StoreAccess, Store)>>,
}

impl TaskSessions {
    pub fn new(mut worker: Worker) -> Self {
        // Installing wraps the memory pool, so that cached tables make way. All tasks share one wrapper.
        let builder = SessionStateBuilder::new().with_runtime_env(worker.runtime.clone());
        let session = worker.session(builder);
        Arc::make_mut(&mut worker.runtime).memory_pool = session.runtime_env().memory_pool.clone();
        Self {
            links: Links::new(worker.security.clone()),
            worker,
            checked_files: Arc::default(),
            open_stores: Mutex::default(),
        }
    }

    async fn store(&self, access: StoreAccess) -> Result<Store> {
        if let Some((_, store)) = self.open_stores.lock().iter().find(|open| open.0 == access) {
            return Ok(store.clone());
        }
        let store = (self.worker.open_store)(access.clone()).await;
        let store = store
            .map_err(|error| error.context(format!("a worker cannot open {}", access.url())))?;
        let mut open = self.open_stores.lock();
        open.truncate(MAX_OPEN_STORES - 1);
        open.push_front((access, store.clone()));
        Ok(store)
    }
}

#[async_trait]
impl WorkerSessionBuilder for TaskSessions {
    async fn build_session_state(&self, task: WorkerQueryContext) -> Result<SessionState> {
        let setup = TaskSetup::from_headers(task.headers)?;
        let stores = TaskStores {
            shared: Mutex::default(),
            own: self.worker.runtime.object_store_registry.clone(),
        };
        for access in setup.stores() {
            let access = access?;
            stores.register_store(&access.url().clone(), self.store(access).await?);
        }
        let mut runtime = RuntimeEnv::clone(&self.worker.runtime);
        runtime.object_store_registry = Arc::new(stores);

        let builder = JoinsCodec::install_on(task.builder.with_runtime_env(Arc::new(runtime)))
            .with_distributed_channel_resolver(self.links.clone())
            .with_distributed_worker_plan_rewrite_handler(errors::guard);
        let mut state = self.worker.session(builder);

        state.config_mut().set_extension(self.checked_files.clone());
        let options = state.config_mut().options_mut();
        setup.apply(options)?;
        let rows = DistributedConfig::from_config_options(options)?.shuffle_batch_size;
        if rows != 0 {
            options.set("datafusion.execution.batch_size", &rows.to_string())?;
        }
        // Functions such as `to_timestamp` keep a copy of the time zone. `SET` renews it the same way.
        let functions = state.scalar_functions().values();
        let renewed =
            functions.filter_map(|it| it.inner().with_updated_config(state.config_options()));
        for function in renewed.collect::<Vec<_>>() {
            state.register_udf(Arc::new(function))?;
        }
        Ok(state)
    }
}

/// The stores that one task's coordinator shared, over the worker's own. No other task sees them.
struct TaskStores {
    shared: Mutex<HashMap<String, Store>>,
    own: Arc<dyn ObjectStoreRegistry>,
}

fn store_key(url: &Url) -> String {
    format!(
        "{}://{}",
        url.scheme(),
        &url[Position::BeforeHost..Position::AfterPort]
    )
}

impl ObjectStoreRegistry for TaskStores {
    fn register_store(&self, url: &Url, store: Store) -> Option<Store> {
        self.shared.lock().insert(store_key(url), store)
    }

    fn get_store(&self, url: &Url) -> Result<Store> {
        let key = store_key(url);
        let shared = self.shared.lock().get(&key).cloned();
        shared.or_else(|| self.own.get_store(url).ok()).ok_or_else(|| {
            exec_datafusion_err!(
                "a worker has no object store for {key}: pass it to Coordinator::share_store, or register it in each worker's runtime"
            )
        })
    }
}

impl fmt::Debug for TaskStores {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_list().entries(self.shared.lock().keys()).finish()
    }
}

//! Workers on loopback, in this process, for one file.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use datafusion::prelude::SessionContext;
use datafusion_joins_cluster::{Coordinator, Security, Token, Worker};
use tokio::task::JoinSet;

use crate::Result;

const COUNT: usize = 2;

pub struct Workers {
    _servers: JoinSet<datafusion::common::Result<()>>,
    got_task: Arc<AtomicBool>,
}

impl Workers {
    /// Puts `ctx` on workers that have its functions, however small its tables are.
    pub async fn start(ctx: &SessionContext) -> Result<Self> {
        let security = Security::new().with_token(Token::random());
        let (got_task, functions) = (Arc::new(AtomicBool::new(false)), ctx.task_ctx());
        let flag = got_task.clone();
        let worker = Worker::new(security.clone()).with_session(move |builder| {
            flag.store(true, Relaxed);
            builder
                .with_scalar_functions(functions.scalar_functions().values().cloned().collect())
                .with_aggregate_functions(
                    functions.aggregate_functions().values().cloned().collect(),
                )
        });
        let (mut servers, mut urls) = (JoinSet::new(), Vec::new());
        for _ in 0..COUNT {
            let server = worker.clone().bind(([127, 0, 0, 1], 0).into()).await?;
            urls.push(server.url().clone());
            servers.spawn(server.serve());
        }
        let coordinator = Coordinator::new(urls, security)?;
        coordinator.install(ctx);
        coordinator.available_workers().await?;
        ctx.sql("SET distributed.file_scan_config_bytes_per_partition = 1")
            .await?;
        got_task.store(false, Relaxed);
        Ok(Self {
            _servers: servers,
            got_task,
        })
    }

    /// Whether any was sent a task since this was last asked.
    pub fn were_used(&self) -> bool {
        self.got_task.swap(false, Relaxed)
    }
}

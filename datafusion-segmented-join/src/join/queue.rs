//! A bounded queue from which any partition may take the next batch.

use std::collections::VecDeque;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::{DataFusionError, Result};
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};

pub struct BatchQueue {
    state: Mutex<State>,
    free_places: Semaphore,
    /// Wakes every consumer: a batch handed to just one could be stuck with one that is never polled again.
    changed: Notify,
}

#[derive(Default)]
struct State {
    batches: VecDeque<RecordBatch>,
    end: Option<Result<(), Arc<DataFusionError>>>,
}

impl BatchQueue {
    pub fn new(places: usize) -> Self {
        Self {
            state: Mutex::default(),
            free_places: Semaphore::new(places),
            changed: Notify::new(),
        }
    }

    pub async fn push(&self, batch: RecordBatch) {
        if let Ok(place) = self.free_places.acquire().await {
            place.forget();
        }
        self.state.lock().batches.push_back(batch);
        self.changed.notify_waiters();
    }

    /// Every consumer gets the error, if there is one.
    pub fn close(&self, outcome: Result<()>) {
        self.state.lock().end = Some(outcome.map_err(Arc::new));
        self.changed.notify_waiters();
    }

    pub async fn pop(&self) -> Result<Option<RecordBatch>> {
        loop {
            let changed = self.changed.notified();
            {
                let mut state = self.state.lock();
                if let Some(Err(error)) = &state.end {
                    return Err(error.into());
                }
                if let Some(batch) = state.batches.pop_front() {
                    self.free_places.add_permits(1);
                    return Ok(Some(batch));
                }
                if state.end.is_some() {
                    return Ok(None);
                }
            }
            changed.await;
        }
    }
}

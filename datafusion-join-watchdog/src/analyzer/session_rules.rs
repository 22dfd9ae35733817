//! The session's optimizer rules, which DataFusion does not show to an analyzer rule.

use std::sync::Weak;
use std::time::Duration;

use datafusion::execution::SessionState;
use datafusion::optimizer::Optimizer;
use parking_lot::{Mutex, RwLock};

/// A writer holds a context's state only briefly, unless it is the thread that is planning.
const MAX_WAIT: Duration = Duration::from_millis(100);

pub(crate) type Session = Weak<RwLock<SessionState>>;

#[derive(Debug, Default)]
pub(crate) struct SessionRules {
    session: Mutex<Session>,
    /// For when there is no context to ask.
    as_installed: Mutex<Optimizer>,
}

impl SessionRules {
    pub fn record(&self, optimizer: Optimizer) {
        *self.as_installed.lock() = optimizer;
    }

    /// Asks `session` from now on. Returns `false`, and does not, if it follows another context.
    pub fn follow(&self, session: &Session) -> bool {
        let mut followed = self.session.lock();
        if followed.strong_count() == 0 {
            followed.clone_from(session);
        }
        followed.ptr_eq(session)
    }

    pub fn current(&self) -> Optimizer {
        let session = self.session.lock().upgrade();
        let state = session
            .as_ref()
            .and_then(|it| it.try_read_recursive_for(MAX_WAIT));
        state.map_or_else(
            || self.as_installed.lock().clone(),
            |it| it.optimizer().clone(),
        )
    }
}

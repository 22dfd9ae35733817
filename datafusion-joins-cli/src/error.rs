//! The ways in which a run ends early.

use std::fmt::{self, Display};

use datafusion::error::DataFusionError;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug)]
pub(crate) enum Error {
    /// The reader of standard output left, as `head` does. This is not a failure.
    OutputClosed,
    /// The user pressed Ctrl-C.
    Interrupted,
    Failed(String),
}

impl Error {
    pub(crate) fn failed(what: impl Display, cause: impl Display) -> Self {
        Self::Failed(format!("{what}: {cause}"))
    }

    /// Says where a failure happened.
    pub(crate) fn at(self, place: impl Display) -> Self {
        match self {
            Self::Failed(cause) => Self::failed(place, cause),
            other => other,
        }
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OutputClosed => f.write_str("standard output is closed"),
            Self::Interrupted => f.write_str("cancelled"),
            Self::Failed(message) => f.write_str(message),
        }
    }
}

impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Self {
        Self::Failed(error.to_string())
    }
}

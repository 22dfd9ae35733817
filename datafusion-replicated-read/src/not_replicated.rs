//! The reasons why a build side is not replicated.

use std::fmt;

use datafusion::common::JoinType;
use datafusion::execution::memory_pool::human_readable_size;

/// Why a join's build side is not replicated. Its [`Display`](fmt::Display) form is for users.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum NotReplicated {
    /// `replicated_read.enabled` is false, or the rule did not run.
    Disabled,
    /// The join runs bucket by bucket, which moves nothing either.
    Bucketed,
    /// The join emits build rows, which each copy would emit again.
    JoinType(JoinType),
    /// The source is no set of files: a database, a stream, or memory.
    NotFiles,
    /// The build side holds this operator, which is neither a filter nor a projection.
    Operator(String),
    /// The build side has a limit, so two readers could get different rows.
    Limit,
    /// Two readers could evaluate this expression differently.
    Expression(String),
    /// The application reads the files in a way of its own.
    CustomReader,
    /// `replicated_read.never` covers this file.
    Excluded(String),
    /// This URL scheme is not in `replicated_read.schemes`.
    Scheme(String),
    /// The files are larger than `replicated_read.max_table_size`.
    #[non_exhaustive]
    TooLarge {
        /// The bytes of the files.
        size: u64,
        /// The setting.
        limit: u64,
    },
    /// The table's provider gave this file without a version to pin.
    Unversioned(String),
    /// The query runs on a cluster with `replicated_read.cache` off, where one read is faster than
    /// one for each worker.
    Uncached,
}

impl fmt::Display for NotReplicated {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Uncached => write!(
                f,
                "without the cache, every worker would read and decode it"
            ),
            Self::Disabled => write!(f, "replicated reads are off"),
            Self::Bucketed => write!(f, "the join runs bucket by bucket"),
            Self::JoinType(join_type) => {
                write!(
                    f,
                    "a {join_type} join emits build rows, which every copy would repeat"
                )
            }
            Self::NotFiles => write!(f, "the build side is not read from files"),
            Self::Operator(name) => {
                write!(
                    f,
                    "the build side has a {name}, which is not a scan, filter or projection"
                )
            }
            Self::Limit => write!(f, "the build side has a limit"),
            Self::Expression(text) => write!(f, "{text} may differ from one reader to the next"),
            Self::CustomReader => write!(f, "the files are read by the application's own reader"),
            Self::Excluded(file) => write!(f, "replicated_read.never covers {file}"),
            Self::Scheme(scheme) => write!(f, "'{scheme}' is not in replicated_read.schemes"),
            Self::TooLarge { size, limit } => {
                let [size, limit] = [size, limit].map(|&it| human_readable_size(it as usize));
                write!(
                    f,
                    "its files have {size}, and replicated_read.max_table_size is {limit}"
                )
            }
            Self::Unversioned(file) => write!(f, "the table gives no version for {file}"),
        }
    }
}

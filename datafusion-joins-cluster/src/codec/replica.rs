//! The replicated read on the wire.

use datafusion::common::Result;
use datafusion_joins::replicated_read::{PinnedFile, ReplicatedReadExec};
use datafusion_proto::protobuf::PhysicalPlanNode;
use object_store::path::Path;
use prost::Message;

use super::{Decoder, Encoder};

#[derive(Clone, PartialEq, Message)]
pub(super) struct Replica {
    #[prost(message, required, tag = "1")]
    input: PhysicalPlanNode,
    /// DataFusion's encoding of a scan leaves the versions out.
    #[prost(message, repeated, tag = "2")]
    files: Vec<File>,
    #[prost(bool, tag = "3")]
    caches_table: bool,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct File {
    #[prost(string, tag = "1")]
    path: String,
    #[prost(uint64, tag = "2")]
    size: u64,
    #[prost(string, tag = "3")]
    version: String,
}

impl File {
    pub fn new(file: &PinnedFile) -> Self {
        Self {
            path: file.path.to_string(),
            size: file.size,
            version: file.version.clone(),
        }
    }

    pub fn into_pinned(self) -> Result<PinnedFile> {
        Ok(PinnedFile::new(
            Path::parse(self.path)?,
            self.size,
            self.version,
        ))
    }
}

impl Replica {
    pub fn new(read: &ReplicatedReadExec, encoder: &Encoder) -> Result<Self> {
        Ok(Self {
            input: encoder.plan(read.input())?,
            files: read.files().iter().map(File::new).collect(),
            caches_table: read.caches_table(),
        })
    }

    pub fn into_node(self, decoder: &Decoder) -> Result<ReplicatedReadExec> {
        let files = self
            .files
            .into_iter()
            .map(File::into_pinned)
            .collect::<Result<_>>()?;
        Ok(
            ReplicatedReadExec::try_new(decoder.plan(&self.input)?, files, &decoder.nodes())?
                .with_caches_table(self.caches_table),
        )
    }
}

//! The nodes of bucket joins on the wire.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::{Result, internal_err};
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion_joins::bucket_join::hash::BucketHashes;
use datafusion_joins::bucket_join::planning::{
    BucketRoute, BucketScanParts, Placement, Side, UnreadFile,
};
use datafusion_joins::bucket_join::{BucketAggregateExec, BucketScanExec, BucketSpec};
use datafusion_proto::protobuf::{ArrowType, PhysicalExprNode, PhysicalPlanNode};
use object_store::ObjectMeta;
use object_store::path::Path;
use prost::Message;

use super::{Decoder, Encoder};
use crate::Plan;
use crate::buckets::{self, BucketSendExec, CheckedFiles};
use crate::scans::as_file_scan;

#[derive(Clone, PartialEq, Message)]
struct Numbers {
    #[prost(uint32, repeated, tag = "1")]
    numbers: Vec<u32>,
}

/// Buckets by partition, or partitions by partition.
#[derive(Clone, PartialEq, Message)]
struct Lists {
    #[prost(message, repeated, tag = "1")]
    lists: Vec<Numbers>,
}

impl Lists {
    fn new<T: Copy>(lists: &[Vec<T>], number: fn(T) -> u32) -> Self {
        let list = |list: &Vec<T>| Numbers {
            numbers: list.iter().copied().map(number).collect(),
        };
        Self {
            lists: lists.iter().map(list).collect(),
        }
    }

    fn of_buckets(groups: &[Vec<u32>]) -> Self {
        Self::new(groups, |bucket| bucket)
    }

    fn of_schedule(schedule: &[Vec<usize>]) -> Self {
        Self::new(schedule, |partition| partition as u32)
    }

    fn into_buckets(self) -> Vec<Vec<u32>> {
        self.lists.into_iter().map(|list| list.numbers).collect()
    }

    fn into_schedule(self) -> Vec<Vec<usize>> {
        let list = |list: Numbers| list.numbers.into_iter().map(|it| it as usize).collect();
        self.lists.into_iter().map(list).collect()
    }
}

#[derive(Clone, PartialEq, Message)]
struct Spec {
    #[prost(string, repeated, tag = "1")]
    columns: Vec<String>,
    #[prost(uint32, tag = "2")]
    count: u32,
    #[prost(string, tag = "3")]
    hash: String,
}

impl Spec {
    fn new(spec: &BucketSpec) -> Self {
        Self {
            columns: spec.columns().to_vec(),
            count: spec.count(),
            hash: spec.hash().name().into(),
        }
    }

    fn into_spec(self, decoder: &Decoder) -> Result<BucketSpec> {
        let hash = BucketHashes::of(decoder.task.session_config()).get(&self.hash);
        let hash = hash.map_err(|error| {
            error.context("a worker lacks a bucket hash that the coordinator has")
        })?;
        BucketSpec::try_new(self.columns, self.count, hash)
    }
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Scan {
    #[prost(message, required, tag = "1")]
    stock: PhysicalPlanNode,
    #[prost(message, required, tag = "2")]
    spec: Spec,
    #[prost(map = "string, uint32", tag = "3")]
    file_buckets: HashMap<String, u32>,
    #[prost(message, optional, tag = "4")]
    groups: Option<Lists>,
    #[prost(string, repeated, tag = "5")]
    foreign_files: Vec<String>,
    #[prost(message, repeated, tag = "6")]
    unread_files: Vec<Unread>,
}

#[derive(Clone, PartialEq, Message)]
struct Unread {
    #[prost(string, tag = "1")]
    path: String,
    #[prost(uint64, tag = "2")]
    size: u64,
    #[prost(uint64, tag = "3")]
    modified_nanos: u64,
    #[prost(uint32, tag = "4")]
    bucket: u32,
    #[prost(bool, tag = "5")]
    is_read_elsewhere: bool,
}

impl Unread {
    fn new(file: UnreadFile) -> Self {
        let modified = file.object.last_modified.timestamp_nanos_opt();
        Self {
            path: file.object.location.into(),
            size: file.object.size,
            modified_nanos: modified.unwrap_or(0).max(0) as u64,
            bucket: file.bucket,
            is_read_elsewhere: file.is_read_elsewhere,
        }
    }

    fn into_file(self) -> Result<UnreadFile> {
        let modified = SystemTime::UNIX_EPOCH + Duration::from_nanos(self.modified_nanos);
        Ok(UnreadFile {
            object: ObjectMeta {
                location: Path::parse(self.path)?,
                last_modified: modified.into(),
                size: self.size,
                e_tag: None,
                version: None,
            },
            bucket: self.bucket,
            is_read_elsewhere: self.is_read_elsewhere,
        })
    }
}

impl Scan {
    pub fn new(scan: &BucketScanExec, encoder: &Encoder) -> Result<Self> {
        let parts = scan.parts();
        Ok(Self {
            stock: encoder.plan(&(Arc::new(scan.stock_scan().clone()) as Plan))?,
            spec: Spec::new(&parts.spec),
            file_buckets: parts
                .file_buckets
                .into_iter()
                .map(|(path, bucket)| (path.into(), bucket))
                .collect(),
            groups: parts.groups.as_deref().map(Lists::of_buckets),
            foreign_files: parts.foreign_files.into_iter().map(Into::into).collect(),
            unread_files: parts.unread_files.into_iter().map(Unread::new).collect(),
        })
    }

    pub fn into_node(self, decoder: &Decoder) -> Result<BucketScanExec> {
        let file = |(path, bucket)| Ok((Path::parse(path)?, bucket));
        let parts = BucketScanParts {
            spec: self.spec.into_spec(decoder)?,
            file_buckets: self
                .file_buckets
                .into_iter()
                .map(file)
                .collect::<Result<_>>()?,
            groups: self.groups.map(Lists::into_buckets),
            foreign_files: (self.foreign_files.into_iter().map(Path::parse))
                .collect::<Result<_, _>>()?,
            unread_files: (self.unread_files.into_iter().map(Unread::into_file))
                .collect::<Result<_>>()?,
        };
        let stock = decoder.plan(&self.stock)?;
        let scan = BucketScanExec::from_parts(stock.as_ref(), parts)?;
        let checked = decoder
            .task
            .session_config()
            .get_extension::<CheckedFiles>();
        match checked.zip(as_file_scan(&stock)) {
            Some((checked, files)) => checked.share_with(scan, files.object_store_url.as_str()),
            None => Ok(scan),
        }
    }
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Routing {
    #[prost(message, required, tag = "1")]
    spec: Spec,
    #[prost(message, repeated, tag = "2")]
    keys: Vec<PhysicalExprNode>,
    #[prost(message, repeated, tag = "3")]
    stored: Vec<ArrowType>,
    #[prost(message, required, tag = "4")]
    groups: Lists,
}

impl Routing {
    pub fn new(route: &BucketRoute, placement: &Placement, encoder: &Encoder) -> Result<Self> {
        Ok(Self {
            spec: Spec::new(&route.spec),
            keys: route
                .keys
                .iter()
                .map(|key| encoder.expression(key))
                .collect::<Result<_>>()?,
            stored: route
                .stored
                .iter()
                .map(ArrowType::try_from)
                .collect::<Result<_, _>>()?,
            groups: Lists::of_buckets(&placement.groups()),
        })
    }

    pub fn into_routing(self, input: &Schema, decoder: &Decoder) -> Result<buckets::Routing> {
        let route = BucketRoute {
            spec: self.spec.into_spec(decoder)?,
            keys: self
                .keys
                .iter()
                .map(|key| decoder.expression(key, input))
                .collect::<Result<_>>()?,
            stored: self
                .stored
                .iter()
                .map(DataType::try_from)
                .collect::<Result<_, _>>()?,
        };
        let placement = Placement::new(route.spec.count(), &self.groups.into_buckets());
        Ok(buckets::Routing { route, placement })
    }
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Sender {
    #[prost(message, required, tag = "1")]
    routing: Routing,
    #[prost(uint32, tag = "2")]
    tasks: u32,
    #[prost(uint32, tag = "3")]
    partitions: u32,
}

impl Sender {
    pub fn new(send: &BucketSendExec, encoder: &Encoder) -> Result<Self> {
        Ok(Self {
            routing: Routing::new(&send.routing.route, &send.routing.placement, encoder)?,
            tasks: send.tasks as u32,
            partitions: send.partitions as u32,
        })
    }

    pub fn into_node(self, input: &Plan, decoder: &Decoder) -> Result<BucketSendExec> {
        let routing = Arc::new(self.routing.into_routing(&input.schema(), decoder)?);
        BucketSendExec::try_new(
            input.clone(),
            routing,
            self.tasks as usize,
            self.partitions as usize,
        )
    }
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Pairing {
    #[prost(message, required, tag = "1")]
    spec: Spec,
    /// Absent if neither side is routed.
    #[prost(bool, optional, tag = "2")]
    routes_build: Option<bool>,
    #[prost(message, required, tag = "3")]
    schedule: Lists,
}

impl Pairing {
    pub fn new(pairing: &datafusion_joins::bucket_join::planning::Pairing) -> Self {
        Self {
            spec: Spec::new(&pairing.spec),
            routes_build: pairing.routed.map(|side| side == Side::Build),
            schedule: Lists::of_schedule(&pairing.schedule),
        }
    }

    pub fn into_pairing(
        self,
        decoder: &Decoder,
    ) -> Result<datafusion_joins::bucket_join::planning::Pairing> {
        Ok(datafusion_joins::bucket_join::planning::Pairing {
            spec: self.spec.into_spec(decoder)?,
            routed: self
                .routes_build
                .map(|build| if build { Side::Build } else { Side::Probe }),
            schedule: self.schedule.into_schedule(),
            nodes: decoder.nodes(),
        })
    }
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Aggregate {
    #[prost(message, required, tag = "1")]
    definition: PhysicalPlanNode,
    #[prost(message, required, tag = "2")]
    schedule: Lists,
}

impl Aggregate {
    pub fn new(aggregate: &BucketAggregateExec, encoder: &Encoder) -> Result<Self> {
        Ok(Self {
            definition: encoder.without_inputs(Arc::new(aggregate.definition().clone()))?,
            schedule: Lists::of_schedule(aggregate.schedule()),
        })
    }

    pub fn into_node(self, input: &Plan, decoder: &Decoder) -> Result<BucketAggregateExec> {
        let definition = decoder.plan(&self.definition)?;
        let Some(definition) = definition.downcast_ref::<AggregateExec>() else {
            return internal_err!("an aggregate arrived as a {}", definition.name());
        };
        BucketAggregateExec::try_new(
            definition,
            input.clone(),
            self.schedule.into_schedule(),
            decoder.nodes(),
        )
    }
}

//! Windows on the wire. DataFusion's encoding drops `FILTER`, `IGNORE NULLS`, and the mark on a
//! function that was reversed to share a sort.
//!
//! Its window expressions show those three only in their `Debug` form, which ends with them. If it
//! ever ends otherwise, windows stay on the coordinator.

use std::sync::Arc;

use datafusion::arrow::compute::SortOptions;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::logical_expr::{Expr, LogicalPlan, ReversedUDWF, WindowFrame};
use datafusion::physical_expr::aggregate::{AggregateExprBuilder, AggregateFunctionExpr};
use datafusion::physical_expr::window::{
    PlainAggregateWindowExpr, SlidingAggregateWindowExpr, StandardWindowExpr,
};
use datafusion::physical_expr::{PhysicalExprRef, PhysicalSortExpr, create_physical_expr};
use datafusion::physical_plan::windows::{
    BoundedWindowAggExec, WindowAggExec, WindowUDFExpr, create_udwf_window_expr,
};
use datafusion::physical_plan::{InputOrderMode, WindowExpr};
use datafusion_proto::protobuf::{self, PhysicalExprNode, PhysicalPlanNode};
use prost::{Enumeration, Message};

use super::Decoder;
use super::writer::Writer;
use crate::Plan;
use crate::portable::functions::Function;

const UNKNOWN: &str = "a window function of a custom type";

/// The `FILTER`s of a query's windows, planned anew, since a planned window does not give up its own.
pub(crate) struct WindowFilters(Vec<PhysicalExprRef>);

impl WindowFilters {
    pub fn of(query: &LogicalPlan, state: &SessionState) -> Result<Self> {
        let mut filters = Vec::new();
        query.apply_with_subqueries(|node| {
            if let LogicalPlan::Window(window) = node {
                for call in &window.window_expr {
                    if let Expr::WindowFunction(call) = call.clone().unalias_nested().data
                        && let Some(filter) = &call.params.filter
                    {
                        let (schema, context) = (&window.schema, &Default::default());
                        let props = state.execution_props();
                        filters.extend(create_physical_expr(filter, schema, props, context).ok());
                    }
                }
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        Ok(Self(filters))
    }
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Window {
    #[prost(message, required, tag = "1")]
    input: PhysicalPlanNode,
    #[prost(message, repeated, tag = "2")]
    calls: Vec<Call>,
    #[prost(bool, tag = "3")]
    can_repartition: bool,
    #[prost(enumeration = "Mode", tag = "4")]
    mode: i32,
    #[prost(uint64, repeated, tag = "5")]
    sorted_keys: Vec<u64>,
}

/// A `WindowAggExec`, or the input order of a `BoundedWindowAggExec`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
enum Mode {
    Unbounded = 0,
    Linear = 1,
    PartiallySorted = 2,
    Sorted = 3,
}

#[derive(Clone, PartialEq, Message)]
struct Call {
    #[prost(enumeration = "Kind", tag = "1")]
    kind: i32,
    #[prost(string, tag = "2")]
    name: String,
    /// For `Kind::Standard`, the function as it was before it was reversed.
    #[prost(string, tag = "3")]
    function: String,
    #[prost(message, repeated, tag = "4")]
    arguments: Vec<PhysicalExprNode>,
    #[prost(message, repeated, tag = "5")]
    partition_by: Vec<PhysicalExprNode>,
    #[prost(message, repeated, tag = "6")]
    order_by: Vec<SortKey>,
    #[prost(message, required, tag = "7")]
    frame: protobuf::WindowFrame,
    #[prost(message, optional, tag = "8")]
    filter: Option<PhysicalExprNode>,
    #[prost(bool, tag = "9")]
    is_distinct: bool,
    #[prost(bool, tag = "10")]
    is_reversed: bool,
    #[prost(bool, tag = "11")]
    ignores_nulls: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
enum Kind {
    Standard = 0,
    Plain = 1,
    Sliding = 2,
}

#[derive(Clone, PartialEq, Message)]
struct SortKey {
    #[prost(message, required, tag = "1")]
    key: PhysicalExprNode,
    #[prost(bool, tag = "2")]
    descending: bool,
    #[prost(bool, tag = "3")]
    nulls_first: bool,
}

impl Window {
    /// `None` if `node` is no window.
    pub fn of(node: &Plan, writer: &Writer) -> Result<Option<Self>> {
        let (calls, keys, order) = if let Some(it) = node.downcast_ref::<BoundedWindowAggExec>() {
            if it.state_observer().is_some() {
                return Err(writer.refuse("a window with an observer"));
            }
            (
                it.window_expr(),
                it.partition_keys(),
                Some(&it.input_order_mode),
            )
        } else if let Some(it) = node.downcast_ref::<WindowAggExec>() {
            (it.window_expr(), it.partition_keys(), None)
        } else {
            return Ok(None);
        };
        let (mode, sorted_keys) = match order {
            None => (Mode::Unbounded, &[][..]),
            Some(InputOrderMode::Linear) => (Mode::Linear, &[][..]),
            Some(InputOrderMode::PartiallySorted(keys)) => (Mode::PartiallySorted, &keys[..]),
            Some(InputOrderMode::Sorted) => (Mode::Sorted, &[][..]),
        };
        let calls = calls.iter().map(|call| Call::new(call.as_ref(), writer));
        Ok(Some(Self {
            calls: calls.collect::<Result<_>>()?,
            input: writer.plan(node.children()[0])?,
            can_repartition: !keys.is_empty(),
            mode: mode.into(),
            sorted_keys: sorted_keys.iter().map(|&key| key as u64).collect(),
        }))
    }

    pub fn to_node(&self, decoder: &Decoder) -> Result<Plan> {
        let input = decoder.plan(&self.input)?;
        let calls = self
            .calls
            .iter()
            .map(|it| it.to_expression(&input, decoder));
        let calls = calls.collect::<Result<_>>()?;
        let sorted_keys = self.sorted_keys.iter().map(|&key| key as usize);
        let order = match self.mode() {
            Mode::Unbounded => {
                return Ok(Arc::new(WindowAggExec::try_new(
                    calls,
                    input,
                    self.can_repartition,
                )?));
            }
            Mode::Linear => InputOrderMode::Linear,
            Mode::PartiallySorted => InputOrderMode::PartiallySorted(sorted_keys.collect()),
            Mode::Sorted => InputOrderMode::Sorted,
        };
        let node = BoundedWindowAggExec::try_new(calls, input, order, self.can_repartition)?;
        Ok(Arc::new(node))
    }
}

fn encode_all(parts: &[PhysicalExprRef], writer: &Writer) -> Result<Vec<PhysicalExprNode>> {
    parts.iter().map(|part| writer.expression(part)).collect()
}

impl Call {
    fn new(call: &dyn WindowExpr, writer: &Writer) -> Result<Self> {
        let any = call.as_any();
        let function = if let Some(standard) = any.downcast_ref::<StandardWindowExpr>() {
            let function = standard.get_standard_func_expr().as_any().downcast_ref();
            Self::standard(function.ok_or_else(|| writer.refuse(UNKNOWN))?, writer)?
        } else if let Some(plain) = any.downcast_ref::<PlainAggregateWindowExpr>() {
            Self::aggregate(Kind::Plain, plain.get_aggregate_expr(), call, writer)?
        } else if let Some(sliding) = any.downcast_ref::<SlidingAggregateWindowExpr>() {
            Self::aggregate(Kind::Sliding, sliding.get_aggregate_expr(), call, writer)?
        } else {
            return Err(writer.refuse(UNKNOWN));
        };
        let sent = call.get_window_frame().as_ref();
        let frame = protobuf::WindowFrame::try_from(sent)?;
        let arrived = WindowFrame::try_from(frame.clone())?;
        if (&sent.start_bound, &sent.end_bound) != (&arrived.start_bound, &arrived.end_bound) {
            return Err(writer.refuse("a window frame of this type"));
        }
        let sort_key = |key: &PhysicalSortExpr| {
            Ok(SortKey {
                key: writer.expression(&key.expr)?,
                descending: key.options.descending,
                nulls_first: key.options.nulls_first,
            })
        };
        Ok(Self {
            name: call.name().into(),
            partition_by: encode_all(call.partition_by(), writer)?,
            order_by: call
                .order_by()
                .iter()
                .map(sort_key)
                .collect::<Result<_>>()?,
            frame,
            ..function
        })
    }

    fn standard(call: &WindowUDFExpr, writer: &Writer) -> Result<Self> {
        let shown = format!("{call:?}");
        let mut flags = [(false, false), (false, true), (true, false), (true, true)].into_iter();
        let flags = flags.find(|(reversed, ignores)| {
            shown.ends_with(&format!(
                ", is_reversed: {reversed}, ignore_nulls: {ignores} }}"
            ))
        });
        let (is_reversed, ignores_nulls) = flags.ok_or_else(|| writer.refuse(UNKNOWN))?;
        let mut function = call.fun().clone();
        if is_reversed {
            // Only reversing a call sets the mark, so the worker does that again.
            let ReversedUDWF::Reversed(before) = function.reverse_expr() else {
                return Err(writer.refuse(UNKNOWN));
            };
            if !matches!(before.reverse_expr(), ReversedUDWF::Reversed(it) if it == function) {
                return Err(writer.refuse(UNKNOWN));
            }
            function = before;
        }
        Ok(Self {
            kind: Kind::Standard.into(),
            function: writer.function(Function::Window(&function))?,
            arguments: encode_all(call.args(), writer)?,
            is_reversed,
            ignores_nulls,
            ..Self::default()
        })
    }

    fn aggregate(
        kind: Kind,
        call: &AggregateFunctionExpr,
        window: &dyn WindowExpr,
        writer: &Writer,
    ) -> Result<Self> {
        if !call.order_bys().is_empty() {
            return Err(writer.refuse("a window's aggregate with an order of its own"));
        }
        let shown = format!("{window:?}");
        let known = writer
            .task
            .session_config()
            .get_extension::<WindowFilters>();
        let known = known.iter().flat_map(|known| &known.0).map(Some);
        let mut candidates = std::iter::once(None).chain(known);
        let filter = candidates.find(|it| shown.ends_with(&format!(", filter: {it:?} }}")));
        let filter = filter.ok_or_else(|| writer.refuse("this FILTER of a window"))?;
        Ok(Self {
            kind: kind.into(),
            function: writer.function(Function::Aggregate(call.fun()))?,
            arguments: encode_all(&call.expressions(), writer)?,
            filter: filter.map(|it| writer.expression(it)).transpose()?,
            is_distinct: call.is_distinct(),
            is_reversed: call.is_reversed(),
            ignores_nulls: call.ignore_nulls(),
            ..Self::default()
        })
    }

    fn to_expression(&self, input: &Plan, decoder: &Decoder) -> Result<Arc<dyn WindowExpr>> {
        let schema = input.schema();
        let decode = |part| decoder.expression(part, &schema);
        let sort_key = |key: &SortKey| {
            let options = SortOptions::new(key.descending, key.nulls_first);
            Ok(PhysicalSortExpr::new(
                decoder.expression(&key.key, &schema)?,
                options,
            ))
        };
        let arguments: Vec<_> = self.arguments.iter().map(decode).collect::<Result<_>>()?;
        let keys: Vec<_> = self
            .partition_by
            .iter()
            .map(decode)
            .collect::<Result<_>>()?;
        let order: Vec<_> = self.order_by.iter().map(sort_key).collect::<Result<_>>()?;
        let filter = self.filter.as_ref().map(decode).transpose()?;
        let frame = Arc::new(WindowFrame::try_from(self.frame.clone())?);
        let name = self.name.clone();

        if self.kind() == Kind::Standard {
            let function = decoder.task.udwf(&self.function)?;
            let mut call =
                create_udwf_window_expr(&function, &arguments, &schema, name, self.ignores_nulls)?;
            if self.is_reversed {
                let reversed = call.reverse_expr();
                call = reversed.ok_or_else(|| {
                    internal_datafusion_err!("a worker cannot reverse {}", self.function)
                })?;
            }
            return Ok(Arc::new(StandardWindowExpr::new(
                call, &keys, &order, frame,
            )));
        }
        let call = AggregateExprBuilder::new(decoder.task.udaf(&self.function)?, arguments)
            .schema(schema.clone())
            .alias(name)
            .with_distinct(self.is_distinct)
            .with_reversed(self.is_reversed)
            .with_ignore_nulls(self.ignores_nulls);
        let call = Arc::new(call.build()?);
        Ok(match self.kind() {
            Kind::Sliding => Arc::new(SlidingAggregateWindowExpr::new(
                call, &keys, &order, frame, filter,
            )),
            _ => Arc::new(PlainAggregateWindowExpr::new(
                call, &keys, &order, frame, filter,
            )),
        })
    }
}

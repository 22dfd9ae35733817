//! Finds the [`NodeProperties`] of a plan node.

use std::any::{Any, TypeId};
use std::sync::{Arc, LazyLock};

use datafusion::common::{Result, config_err};
use datafusion::config::{ConfigEntry, ConfigExtension, ConfigOptions, ExtensionOptions};
use datafusion::execution::SessionStateBuilder;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{Distribution, PhysicalExprRef};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::HashJoinExec;

use super::{BucketLayout, FilterPath, JoinRunner, NodeProperties, Reliance, RowFlow, stock};

type Downcast = fn(&dyn ExecutionPlan) -> Option<&dyn NodeProperties>;

static STOCK: LazyLock<NodeRegistry> =
    LazyLock::new(|| stock::register(NodeRegistry([].into(), None)));

/// The types of node that a session knows. The default knows DataFusion's own. It is cheap to clone.
///
/// It lives among the session's options, which are all that a physical rule is given.
#[derive(Clone, Debug)]
pub struct NodeRegistry(Arc<[(TypeId, Downcast)]>, Option<JoinRunner>);

impl Default for NodeRegistry {
    fn default() -> Self {
        STOCK.clone()
    }
}

impl NodeRegistry {
    /// The registry of the session that has these options.
    pub fn of(options: &ConfigOptions) -> &Self {
        options.extensions.get().unwrap_or(&STOCK)
    }

    /// Makes `Node` known in the session that `builder` builds.
    pub fn register<Node: NodeProperties>(builder: &mut SessionStateBuilder) {
        let options = builder.config().get_or_insert_default().options_mut();
        let registry = Self::of(options).clone().with::<Node>();
        options.extensions.insert(registry);
    }

    /// Says that `runner` runs the joins of the session that `builder` builds.
    pub fn register_runner(builder: &mut SessionStateBuilder, runner: JoinRunner) {
        let options = builder.config().get_or_insert_default().options_mut();
        let nodes = Self::of(options).0.clone();
        options.extensions.insert(Self(nodes, Some(runner)));
    }

    /// What runs joins under `options`, unless DataFusion does.
    pub fn runner(options: &ConfigOptions) -> Option<JoinRunner> {
        Self::of(options).1.filter(|it| (it.is_enabled)(options))
    }

    pub(super) fn with<Node: NodeProperties>(self) -> Self {
        let downcast: Downcast = |node| {
            let itself = (node as &dyn Any).downcast_ref::<Node>();
            Some(itself.or_else(|| node.downcast_ref())?)
        };
        let id = TypeId::of::<Node>();
        let others = self.0.iter().copied().filter(|known| known.0 != id);
        // First, so that a node which delegates downcasts to one of DataFusion's speaks for itself.
        Self([(id, downcast)].into_iter().chain(others).collect(), self.1)
    }

    /// The properties of `node`, if its type is known.
    pub fn get<'a>(&self, node: &'a dyn ExecutionPlan) -> Option<&'a dyn NodeProperties> {
        self.0.iter().find_map(|(_, downcast)| downcast(node))
    }

    /// See [`NodeProperties::row_flow`]. It does not take `fetch` into account.
    pub fn row_flow(&self, node: &dyn ExecutionPlan) -> RowFlow {
        self.get(node).map_or(RowFlow::Other, |it| it.row_flow())
    }

    /// See [`NodeProperties::partitioning_reliance`].
    pub fn partitioning_reliance(&self, node: &dyn ExecutionPlan, input: usize) -> Reliance {
        let required = node.input_distribution_requirements();
        match (required.child_distribution(input), self.get(node)) {
            (Some(Distribution::UnspecifiedDistribution), Some(known)) => {
                known.partitioning_reliance(input)
            }
            // No rewrite gives a single partition a second.
            (Some(Distribution::SinglePartition), _) => Reliance::Never,
            _ => Reliance::Always,
        }
    }

    /// Whether anything relies on the order of one of `node`'s inputs, given whether anything `above`
    /// relies on that of `node`.
    pub fn relies_on_order(&self, node: &dyn ExecutionPlan, input: usize, above: bool) -> bool {
        node.required_input_ordering()[input].is_some()
            || match self.get(node).map(|it| it.order_reliance(input)) {
                Some(Reliance::Never) => false,
                // Which rows a limit keeps depends on their order.
                Some(Reliance::PassedOn) => above || node.fetch().is_some(),
                Some(Reliance::Always) | None => true,
            }
    }

    /// [`NodeProperties::input_expr`] for each output column, if each has one.
    pub fn input_exprs(&self, node: &dyn ExecutionPlan) -> Option<Vec<PhysicalExprRef>> {
        let (known, columns) = (self.get(node)?, 0..node.schema().fields().len());
        columns.map(|column| known.input_expr(column)).collect()
    }

    /// See [`NodeProperties::filter_path`].
    pub fn filter_path(&self, node: &dyn ExecutionPlan, column: usize) -> Option<FilterPath> {
        let known = self.get(node).filter(|_| node.fetch().is_none())?;
        known.filter_path(column)
    }

    /// The layout of the bucketed scan that `node` is, or that is beneath its filters and projections.
    #[recursive::recursive]
    pub fn bucket_layout(
        &self,
        node: &dyn ExecutionPlan,
        options: &ConfigOptions,
    ) -> Option<BucketLayout> {
        let known = self.get(node)?;
        if !known.row_flow().is_in_place() {
            return known.bucket_layout(options);
        }
        let mut layout = self.bucket_layout(node.children()[0].as_ref(), options)?;
        let outputs = self.input_exprs(node)?;
        for column in &mut layout.key {
            let is_key =
                |it: &PhysicalExprRef| it.downcast_ref().map(Column::index) == Some(*column);
            *column = outputs.iter().position(is_key)?;
        }
        Some(layout)
    }

    /// See [`NodeProperties::is_join`].
    pub fn is_join(&self, node: &dyn ExecutionPlan) -> bool {
        self.get(node).is_some_and(|it| it.is_join())
    }

    /// See [`NodeProperties::as_hash_join`].
    pub fn as_hash_join<'a>(&self, node: &'a dyn ExecutionPlan) -> Option<&'a HashJoinExec> {
        self.get(node)?.as_hash_join()
    }

    /// See [`NodeProperties::wrapped_plan`].
    pub fn wrapped_plan(&self, node: &dyn ExecutionPlan) -> Option<Arc<dyn ExecutionPlan>> {
        self.get(node)?.wrapped_plan()
    }
}

impl ConfigExtension for NodeRegistry {
    const PREFIX: &'static str = "join_nodes";
}

impl ExtensionOptions for NodeRegistry {
    fn as_any(&self) -> &dyn Any {
        self
    }

    fn as_any_mut(&mut self) -> &mut dyn Any {
        self
    }

    fn cloned(&self) -> Box<dyn ExtensionOptions> {
        Box::new(self.clone())
    }

    fn set(&mut self, key: &str, _: &str) -> Result<()> {
        config_err!("there is no setting {}.{key}", Self::PREFIX)
    }

    fn entries(&self) -> Vec<ConfigEntry> {
        Vec::new()
    }
}

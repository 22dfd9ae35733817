//! Puts the settings, the rule, the cache and its wrappers into a session.

use std::sync::{Arc, Weak};

use datafusion::execution::SessionStateBuilder;
use datafusion::execution::object_store::ObjectStoreRegistry;
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion::prelude::SessionContext;
use datafusion_joins_common::node::NodeRegistry;
use datafusion_joins_common::planner::take_planner;
use datafusion_joins_common::rules::{Logical, Physical, Rule, Step};
use datafusion_segmented_join::planning::register_nodes;
use datafusion_segmented_join::table_cache::set_table_cache;

use crate::cache::shedding;
use crate::exec::ReplicatedTables;
use crate::planning::{ClockWatch, VersionCheckingPlanner, optimize};
use crate::storage::VersionedRegistry;
use crate::{DimensionCache, ReplicatedReadConfig, ReplicatedReadExec, functions};

/// Replicates the small tables of `ctx`'s joins from now on, through [`DimensionCache::global`]
/// unless it has a cache.
///
/// All that is registered is kept, except prepared statements and DataFusion's cache of listings.
pub fn install(ctx: &SessionContext) {
    let cache = DimensionCache::of(ctx.state_ref().read().config());
    cache.unwrap_or_else(DimensionCache::global).install(ctx);
}

/// [`install`] for a session that is being built. Call it after `with_config`, `with_runtime_env`,
/// `with_query_planner` and the `with_*_rules` methods, which replace what the builder holds.
pub fn install_on(mut builder: SessionStateBuilder) -> SessionStateBuilder {
    let cache = builder.config().as_ref().and_then(DimensionCache::of);
    cache
        .unwrap_or_else(DimensionCache::global)
        .install_on(builder)
}

/// The registry that installing left in a session, so that a runtime put in later is noticed.
struct Wrapped(Weak<dyn ObjectStoreRegistry>);

impl Wrapped {
    fn is_in(&self, runtime: &RuntimeEnv) -> bool {
        std::ptr::addr_eq(self.0.as_ptr(), Arc::as_ptr(&runtime.object_store_registry))
    }
}

impl DimensionCache {
    /// [`install`] with this cache, in place of any other.
    pub fn install(&self, ctx: &SessionContext) {
        datafusion_joins_common::install(ctx, |builder| self.install_on(builder));
    }

    /// [`install_on`] with this cache, in place of any other.
    pub fn install_on(&self, mut builder: SessionStateBuilder) -> SessionStateBuilder {
        let config = builder.config().get_or_insert_default();
        let has_cache = Self::of(config).is_some_and(|cache| cache.is(self));
        let wrapped = config.get_extension::<Wrapped>();
        config.set_extension(Arc::new(self.clone()));
        set_table_cache(config, Arc::new(ReplicatedTables));
        let settings = ReplicatedReadConfig::of(config.options());
        config.options_mut().extensions.insert(settings);

        let runtime = builder.runtime_env().get_or_insert_default();
        let has_registry = has_cache && wrapped.is_some_and(|it| it.is_in(runtime));
        if !has_registry || shedding(&runtime.memory_pool, self).is_some() {
            *runtime = Arc::new(self.wrap_runtime(runtime, has_registry));
        }
        let wrapped = Wrapped(Arc::downgrade(&runtime.object_store_registry));
        (builder.config().get_or_insert_default()).set_extension(Arc::new(wrapped));
        functions::register(builder.table_functions().get_or_insert_default());
        register_nodes(&mut builder);
        NodeRegistry::register::<ReplicatedReadExec>(&mut builder);

        let step = Step::ReplicatedRead;
        if !Physical::list(&mut builder).iter().any(|it| step.is(it)) {
            let clock = Arc::new(ClockWatch::default());
            Step::ClockWatch.install::<Logical>(&mut builder, clock.clone());
            let inner = take_planner(&mut builder);
            *builder.query_planner() = Some(Arc::new(VersionCheckingPlanner { inner, clock }));
            step.install(&mut builder, step.physical_rule(optimize));
        }
        builder
    }

    fn wrap_runtime(&self, runtime: &RuntimeEnv, has_registry: bool) -> RuntimeEnv {
        let without_listings =
            RuntimeEnvBuilder::from_runtime_env(runtime).with_object_list_cache_limit(0);
        // Only making a disk manager can fail, and this one is made.
        let mut runtime = without_listings.build().unwrap_or_else(|_| runtime.clone());
        if let Some(pool) = shedding(&runtime.memory_pool, self) {
            runtime.memory_pool = pool;
        }
        if !has_registry {
            runtime.object_store_registry = Arc::new(VersionedRegistry {
                inner: runtime.object_store_registry,
                cache: self.clone(),
            });
        }
        runtime
    }
}

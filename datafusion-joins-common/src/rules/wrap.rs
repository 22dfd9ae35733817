//! Wraps DataFusion's rules, once.

use std::any::{TypeId, type_name};
use std::sync::Arc;

use datafusion::execution::SessionStateBuilder;

use super::Rule;

/// The wrappers in a session, each with the functions that made its layers. A wrapper has the name
/// of the rule inside it, and a logical rule cannot be downcast, so nothing else tells them apart.
struct Wrappers<R>(Vec<(R, Vec<TypeId>)>);

/// Puts `wrap(rule)` in place of each rule of `builder` that has the name of `stock`, unless this
/// same `wrap` has wrapped it before. The wrapper must keep the name.
pub fn wrap_rule<R: Rule, Wrap: Fn(R) -> R + 'static>(
    builder: &mut SessionStateBuilder,
    stock: R,
    wrap: Wrap,
) {
    let config = builder.config().get_or_insert_default();
    let known = config.get_extension::<Wrappers<R>>();
    let mut wrappers = known.map_or(Vec::new(), |it| it.0.clone());
    let rules = R::list(builder).iter_mut();
    for rule in rules.filter(|rule| rule.rule_name() == stock.rule_name()) {
        let known = wrappers.iter().find(|it| it.0.address() == rule.address());
        let mut layers = known.map_or(Vec::new(), |it| it.1.clone());
        if !layers.contains(&TypeId::of::<Wrap>()) {
            *rule = wrap(rule.clone());
            debug_assert_eq!(
                rule.rule_name(),
                stock.rule_name(),
                "{}",
                type_name::<Wrap>()
            );
            layers.push(TypeId::of::<Wrap>());
            wrappers.push((rule.clone(), layers));
        }
    }
    let config = builder.config().get_or_insert_default();
    config.set_extension(Arc::new(Wrappers(wrappers)));
}

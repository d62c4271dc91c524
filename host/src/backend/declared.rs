//! Holds a grant's templates against those that its plugin declares.

use std::collections::BTreeSet;

use wharfinger_storage::config::templates::{Effect, Templates};
use wharfinger_storage::model::description::{Description, TemplateUse};

/// Each names the fix.
pub fn mismatches(plugin: &Description, granted: &Templates) -> Vec<String> {
    plugin.templates.iter().filter_map(|wanted| mismatch(wanted, granted)).collect()
}

fn mismatch(TemplateUse { name, effect, values, required }: &TemplateUse, granted: &Templates) -> Option<String> {
    if effect == TemplateUse::LOOKUP {
        return (*required && !granted.lookups.contains_key(name)).then(|| format!("add `{name}` under `lookups`"));
    }
    let listed = if values.is_empty() { "no values".into() } else { format!("the values {}", values.join(", ")) };
    let Some(template) = granted.run.get(name) else {
        return required.then(|| format!("add `{name}` under `run`, with the effect {effect} and {listed}"));
    };
    if template.effect.name() != effect {
        return Some(format!("give `{name}` the effect {effect}"));
    }
    let wanted: BTreeSet<&str> = values.iter().map(String::as_str).collect();
    (template.value_names().collect::<BTreeSet<_>>() != wanted).then(|| format!("let `{name}` take {listed}"))
}

/// Those that the plugin could run, and says that it has no use for. The host runs those for snapshots by itself.
pub fn unneeded<'a>(plugin: &Description, granted: &'a Templates) -> Vec<&'a str> {
    let is_declared =
        |name: &str| plugin.templates.is_empty() || plugin.templates.iter().any(|wanted| wanted.name == name);
    let for_plugin = granted.run.iter().filter(|(_, template)| !Effect::OF_SNAPSHOTS.contains(&template.effect));
    for_plugin.map(|(name, _)| name.as_str()).filter(|name| !is_declared(name)).collect()
}

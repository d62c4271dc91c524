//! Works out a volume's parameters from the plugin, the config, the class and the claim.

use std::collections::BTreeMap;

use super::description::{Description, Parameter};
use super::request::Parameters;
use super::text::{choose, clip, comma_list, unknown};

/// The prefix of our annotations and labels.
pub const PREFIX: &str = "wharfinger.dev/";

/// Kept free for whatever the host comes to read.
pub const RESERVED_PREFIX: &str = "host.wharfinger.dev/";
pub const NODES: &str = "nodes";
const SIZE_FROM: &str = "sizeFrom";
pub const CLAIM_PARAMETERS: &str = "claimParameters";
pub const READ_BY_HOST: [&str; 3] = [NODES, SIZE_FROM, CLAIM_PARAMETERS];
/// On a claim, these set no parameter.
pub const OWN_ANNOTATIONS: [&str; 3] = ["node", "import", "fresh"];

/// They are stored with every mark, and a claim's are a tenant's text.
const MAX_BYTES: usize = 8 * 1024;

#[derive(Debug, PartialEq)]
pub struct Resolved {
    /// To be stored. The plugin gets them through [`seen_by`].
    pub for_plugin: Parameters,
    pub size_from_limits: bool,
}

/// Checks one parameter, and returns its value in the plugin's own spelling.
pub fn check(plugin: &Description, name: &str, value: &str) -> Result<String, String> {
    let described = || plugin.parameters.iter().map(|parameter| parameter.name.as_str());
    let pick = |choices: Vec<&str>| {
        let choices: Vec<(&str, &str)> = choices.into_iter().map(|choice| (choice, choice)).collect();
        choose(value, &choices).map(String::from).map_err(|problem| format!("parameter {name}: {problem}"))
    };
    match (name, plugin.parameter(name)) {
        (NODES, _) => Ok(value.into()),
        (SIZE_FROM, _) => pick(vec!["requests", "limits"]),
        (CLAIM_PARAMETERS, _) => {
            let is_for_plugin = |item: &str| {
                !READ_BY_HOST.contains(&item) && (plugin.accepts_unknown_parameters || plugin.parameter(item).is_some())
            };
            match comma_list(value).find(|item| !is_for_plugin(item)) {
                Some(item) => Err(format!("{name}: {}", unknown("plugin parameter", item, described()))),
                None => Ok(value.into()),
            }
        }
        (_, Some(known)) if !known.choices.is_empty() => pick(known.choices.iter().map(String::as_str).collect()),
        (_, None) if !plugin.accepts_unknown_parameters => {
            Err(unknown("parameter", name, described().chain(READ_BY_HOST)))
        }
        _ => Ok(value.into()),
    }
}

/// Later layers win: the plugin's defaults, the config's, the class, the claim's annotations.
pub fn resolve(
    plugin: &Description,
    defaults: &Parameters,
    class: &Parameters,
    claim: &Parameters,
) -> Result<Resolved, String> {
    let mut all = plugin.defaults();
    for layer in [defaults, class] {
        let blame = |problem| format!("StorageClass: {problem}");
        check_named_once(plugin, layer).map_err(blame)?;
        for (name, value) in layer {
            all.insert(plugin.present_name(name).into(), check(plugin, name, value).map_err(blame)?);
        }
    }
    let allowed = all.remove(CLAIM_PARAMETERS).unwrap_or_default();
    check_named_once(plugin, claim).map_err(|problem| format!("annotations: {problem}"))?;
    for (name, value) in claim {
        let checked = if comma_list(&allowed).any(|item| plugin.present_name(item) == plugin.present_name(name)) {
            check(plugin, name, value)
        } else if plugin.parameter(name).is_some() {
            Err(format!("the class does not allow it: remove it, or add {name} to the class's {CLAIM_PARAMETERS}"))
        } else {
            Err(unknown("annotation", name, comma_list(&allowed).chain(OWN_ANNOTATIONS)))
        };
        let blame = |problem| format!("annotation {PREFIX}{}: {problem}", clip(name, 63));
        all.insert(plugin.present_name(name).into(), checked.map_err(blame)?);
    }
    add_former_names(plugin, &mut all);
    all.remove(NODES);
    let size_from_limits = all.remove(SIZE_FROM).is_some_and(|value| value == "limits");
    if all.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>() > MAX_BYTES {
        return Err(format!("the parameters are too long: shorten them to {MAX_BYTES} bytes in all"));
    }
    Ok(Resolved { for_plugin: all, size_from_limits })
}

/// Refuses a parameter that has one value under its name, and another under a former one.
pub fn check_named_once(plugin: &Description, given: &Parameters) -> Result<(), String> {
    let mut seen = BTreeMap::new();
    for (name, value) in given {
        let value = check(plugin, name, value).unwrap_or_else(|_| value.clone());
        if let Some((other, _)) =
            seen.insert(plugin.present_name(name), (name, value.clone())).filter(|old| old.1 != value)
        {
            return Err(format!("{other} and {name} are one parameter, and their values differ: remove one of them"));
        }
    }
    Ok(())
}

/// An earlier version of the plugin may get the volume, on another host or after a rollback. If it missed a parameter
/// such as `onDelete`, it could destroy what was to be kept.
fn add_former_names(plugin: &Description, all: &mut Parameters) {
    for known in &plugin.parameters {
        let Some(value) = all.get(&known.name).cloned() else { continue };
        let own = known.former_names.iter().filter(|old| plugin.present_name(old) == known.name);
        all.extend(own.map(|old| (old.clone(), value.clone())));
    }
}

/// Of a parameter that is there under both names, the value under the present one.
pub fn under_present_names(plugin: &Description, given: &Parameters) -> Parameters {
    let mut renamed = Parameters::new();
    for (name, value) in given {
        let present = plugin.present_name(name);
        renamed.insert(present.into(), given.get(present).unwrap_or(value).clone());
    }
    renamed
}

/// What this version of the plugin is told of parameters that any version stored.
pub fn seen_by(plugin: &Description, stored: &Parameters) -> Parameters {
    plugin.defaults().into_iter().chain(under_present_names(plugin, stored)).collect()
}

/// What an operator should change, though it works.
pub fn notices<'a>(plugin: &Description, names: impl IntoIterator<Item = &'a String>) -> Vec<String> {
    let notice = |name: &String| match plugin.parameter(name)? {
        Parameter { deprecated: Some(advice), .. } => Some(format!("parameter {name} is deprecated: {advice}")),
        known if known.name != *name => Some(format!("parameter {name} is now named {}", known.name)),
        _ => None,
    };
    names.into_iter().filter_map(notice).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(defaults: &[(&str, &str)], class: &[(&str, &str)], claim: &[(&str, &str)]) -> Result<Resolved, String> {
        let plain = |name: &str| Parameter { name: name.into(), default: Some("plugin".into()), ..Default::default() };
        let choice = Parameter { name: "onDelete".into(), choices: vec!["archive".into()], ..Default::default() };
        let parameters = vec![plain("a"), plain("b"), plain("c"), plain("d"), choice];
        resolve(&Description { parameters, ..Default::default() }, &map(defaults), &map(class), &map(claim))
    }

    fn map(pairs: &[(&str, &str)]) -> Parameters {
        pairs.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect()
    }

    #[test]
    fn later_layers_win_and_spelling_is_forgiven() {
        let resolved = run(
            &[("b", "config"), ("c", "config"), ("sizeFrom", "LIMITS")],
            &[("c", "class"), ("d", "class"), ("claimParameters", " d , onDelete,"), ("nodes", "x")],
            &[("d", "claim"), ("onDelete", " Archive")],
        );
        let expected = [("a", "plugin"), ("b", "config"), ("c", "class"), ("d", "claim"), ("onDelete", "archive")];
        assert_eq!(resolved, Ok(Resolved { for_plugin: map(&expected), size_from_limits: true }));
    }

    fn renaming() -> Description {
        let parameters = vec![
            Parameter { name: "new".into(), former_names: vec!["old".into()], ..Default::default() },
            Parameter { name: "added".into(), default: Some("fresh".into()), ..Default::default() },
            Parameter { name: "stale".into(), deprecated: Some("remove it".into()), ..Default::default() },
        ];
        Description { parameters, ..Default::default() }
    }

    #[test]
    fn a_former_name_works_in_every_layer_and_is_stored_too() {
        let allow = |name| map(&[("claimParameters", name)]);
        let cases = [
            (map(&[("old", "1")]), map(&[]), map(&[])),
            (map(&[("new", "2")]), map(&[("old", "1")]), map(&[])),
            (map(&[("old", "2")]), map(&[("new", "1"), ("old", "1")]), map(&[])),
            (map(&[]), allow("old"), map(&[("new", "1")])),
            (map(&[]), allow("new"), map(&[("old", "1")])),
        ];
        for (defaults, class, claim) in cases {
            let stored = resolve(&renaming(), &defaults, &class, &claim).unwrap().for_plugin;
            assert_eq!(stored, map(&[("new", "1"), ("old", "1"), ("added", "fresh")]));
            assert_eq!(seen_by(&renaming(), &stored), map(&[("new", "1"), ("added", "fresh")]));
        }
        let both = resolve(&renaming(), &map(&[]), &map(&[("new", "1"), ("old", "2")]), &map(&[]));
        assert!(both.unwrap_err().contains("new and old are one parameter"));
    }

    #[test]
    fn an_old_volume_gets_the_new_names_and_only_the_defaults_that_it_lacks() {
        assert_eq!(seen_by(&renaming(), &map(&[("old", "1")])), map(&[("new", "1"), ("added", "fresh")]));
        assert_eq!(seen_by(&renaming(), &map(&[("added", "own")])), map(&[("added", "own")]));
        let told = notices(&renaming(), map(&[("old", ""), ("new", ""), ("stale", "")]).keys());
        assert_eq!(told, ["parameter old is now named new", "parameter stale is deprecated: remove it"]);
    }

    #[test]
    fn what_cannot_be_honoured_is_refused() {
        let long = "x".repeat(MAX_BYTES);
        let cases = [
            (run(&[], &[("ondelete", "archive")], &[]), "did you mean \"onDelete\""),
            (run(&[], &[("onDelete", "archiv")], &[]), "did you mean \"archive\""),
            (run(&[], &[("claimParameters", "nodes")], &[]), "unknown plugin parameter \"nodes\""),
            (run(&[], &[], &[("a", "1")]), "add a to the class's claimParameters"),
            (run(&[], &[], &[("claimParameters", "a")]), "unknown annotation"),
            (run(&[], &[("claimParameters", "a")], &[("a", &long)]), "too long"),
        ];
        for (result, expected) in cases {
            assert!(result.as_ref().unwrap_err().contains(expected), "{result:?}");
        }
    }
}

//! Works out a volume's parameters from the plugin, the config, the class and the claim.

use super::description::Description;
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
    let mut all: Parameters =
        plugin.parameters.iter().filter_map(|known| Some((known.name.clone(), known.default.clone()?))).collect();
    for (name, value) in defaults.iter().chain(class) {
        all.insert(name.clone(), check(plugin, name, value).map_err(|problem| format!("StorageClass: {problem}"))?);
    }
    let allowed = all.remove(CLAIM_PARAMETERS).unwrap_or_default();
    for (name, value) in claim {
        let checked = if comma_list(&allowed).any(|item| item == name) {
            check(plugin, name, value)
        } else if plugin.parameter(name).is_some() {
            Err(format!("the class does not allow it: remove it, or add {name} to the class's {CLAIM_PARAMETERS}"))
        } else {
            Err(unknown("annotation", name, comma_list(&allowed).chain(OWN_ANNOTATIONS)))
        };
        let blame = |problem| format!("annotation {PREFIX}{}: {problem}", clip(name, 63));
        all.insert(name.clone(), checked.map_err(blame)?);
    }
    all.remove(NODES);
    let size_from_limits = all.remove(SIZE_FROM).is_some_and(|value| value == "limits");
    if all.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>() > MAX_BYTES {
        return Err(format!("the parameters are too long: shorten them to {MAX_BYTES} bytes in all"));
    }
    Ok(Resolved { for_plugin: all, size_from_limits })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::description::Parameter;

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

//! What a plugin's description alone shows to be wrong.

use wharfinger_storage::config::grants::Grants;
use wharfinger_storage::config::templates::Effect;
use wharfinger_storage::model::description::{Description, TemplateUse};
use wharfinger_storage::model::parameters::{self, OWN_ANNOTATIONS, READ_BY_HOST, RESERVED_PREFIX};

pub fn of(plugin: &Description) -> Vec<String> {
    let lacks = [
        ("name", plugin.name.is_empty()),
        ("version", plugin.version.is_empty()),
        ("access mode", plugin.access_modes.is_empty()),
        ("volume mode", plugin.volume_modes.is_empty()),
    ];
    let mut flaws: Vec<String> =
        lacks.iter().filter(|(_, lacks)| *lacks).map(|(what, _)| format!("it has no {what}")).collect();
    let strange = plugin.grants.iter().filter(|grant| !Grants::NAMES.contains(&grant.name.as_str()));
    flaws.extend(strange.map(|grant| format!("there is no grant {}", grant.name)));
    let is_effect = |name: &str| name == TemplateUse::LOOKUP || Effect::NAMED.iter().any(|(known, _)| *known == name);
    let strange = plugin.templates.iter().filter(|template| !is_effect(&template.effect));
    flaws.extend(strange.map(|template| format!("there is no effect {}", template.effect)));
    let mut taken: Vec<&str> = READ_BY_HOST.into_iter().chain(OWN_ANNOTATIONS).collect();
    for known in &plugin.parameters {
        for name in [&known.name].into_iter().chain(&known.former_names) {
            if taken.contains(&name.as_str()) || name.starts_with(RESERVED_PREFIX) {
                flaws.push(format!("the parameter name {name} is taken"));
            }
            taken.push(name);
        }
        if known.default.as_ref().is_some_and(|default| !known.choices.is_empty() && !known.choices.contains(default)) {
            flaws.push(format!("the default of {} is none of its choices", known.name));
        }
    }
    flaws
}

/// What would stop a class or a claim that worked with `old`.
pub fn since(old: &Description, new: &Description) -> Vec<String> {
    let mut flaws = Vec::new();
    for known in &old.parameters {
        for name in [&known.name].into_iter().chain(&known.former_names) {
            if new.parameter(name).is_none() && !new.accepts_unknown_parameters {
                flaws.push(format!("the parameter {name} is gone: give it as a former name, or keep it as deprecated"));
            }
        }
        let values = known.choices.iter().chain(known.default.iter().filter(|_| known.choices.is_empty()));
        let lost = values.filter(|value| parameters::check(new, &known.name, value).is_err());
        let lost = lost.filter(|_| new.parameter(&known.name).is_some());
        flaws.extend(lost.map(|value| format!("{value:?} is no longer a choice of {}: keep it", known.name)));
    }
    if old.accepts_unknown_parameters && !new.accepts_unknown_parameters {
        flaws.push("it no longer accepts unknown parameters".into());
    }
    let lost = old.volume_modes.iter().filter(|mode| !new.volume_modes.contains(mode));
    flaws.extend(lost.map(|mode| format!("the volume mode {mode:?} is gone")));
    let lost = old.access_modes.iter().filter(|mode| !new.access_modes.contains(mode));
    flaws.extend(lost.map(|mode| format!("the access mode {mode:?} is gone")));
    if old.scope != new.scope {
        flaws.push("its scope has changed, and a volume keeps its scope for life".into());
    }
    flaws
}

#[cfg(test)]
mod tests {
    use wharfinger_storage::model::description::Parameter;

    use super::*;

    fn with(name: &str, former: &[&str], choices: &[&str]) -> Description {
        let owned = |texts: &[&str]| texts.iter().map(ToString::to_string).collect();
        let (former_names, choices) = (owned(former), owned(choices));
        let parameter = Parameter { name: name.into(), former_names, choices, ..Default::default() };
        Description { parameters: vec![parameter], ..Default::default() }
    }

    #[test]
    fn a_parameter_or_a_choice_that_is_dropped_is_found() {
        let old = with("b", &["a"], &["x", "y"]);
        assert_eq!(since(&old, &with("c", &["a", "b"], &["x", "Y", "z"])), [""; 0]);
        assert_eq!(since(&old, &with("b", &["a"], &["x"])), ["\"y\" is no longer a choice of b: keep it"]);
        let [flaw] = &since(&old, &with("c", &["b"], &[]))[..] else { panic!() };
        assert!(flaw.starts_with("the parameter a is gone"));
        assert!(of(&with("a", &["nodes"], &[])).contains(&"the parameter name nodes is taken".into()));
    }
}

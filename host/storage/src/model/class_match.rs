//! A backend's `when` and `aliases`: which classes it takes, and what their words mean.

use serde::{Deserialize, Serialize};

use super::description::Description;
use super::parameters::{PREFIX, READ_BY_HOST};
use super::request::Parameters;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ClassMatch {
    pub when: Parameters,
    /// Each to a parameter, to one of our annotations, or to nothing. `name=value` fixes the value.
    pub aliases: Parameters,
}

pub fn takes(when: &Parameters, class: &Parameters) -> bool {
    when.iter().all(|(name, wanted)| class.get(name).is_some_and(|value| value.trim().eq_ignore_ascii_case(wanted)))
}

/// Of those that take the class, the one that asks the most of it.
pub fn pick<T>(all: impl IntoIterator<Item = T>, when: fn(&T) -> &Parameters, class: &Parameters) -> Option<T> {
    all.into_iter().filter(|one| takes(when(one), class)).max_by_key(|one| when(one).len())
}

/// Whether some class would leave [`pick`] with a tie.
pub fn is_ambiguous(a: &Parameters, b: &Parameters) -> bool {
    let differ = a.iter().any(|(name, value)| b.get(name).is_some_and(|other| !other.eq_ignore_ascii_case(value)));
    !differ && takes(a, b) == takes(b, a)
}

/// Names the work of one backend: its provisioner, and its share of that one's classes.
pub fn backend_key(provisioner: &str, when: &Parameters) -> String {
    if when.is_empty() { provisioner.into() } else { format!("{provisioner} {}", spell(when).to_lowercase()) }
}

/// For a class that none of these takes.
pub fn explain<'a>(all: impl Iterator<Item = &'a Parameters>) -> String {
    let choices: std::collections::BTreeSet<String> = all.map(spell).collect();
    format!("no backend takes the class: give it the parameters {}", Vec::from_iter(choices).join(", or "))
}

fn spell(when: &Parameters) -> String {
    when.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(" and ")
}

impl ClassMatch {
    pub fn is_plain(&self) -> bool {
        *self == Self::default()
    }

    /// The class's parameters under our names. One that has our name wins over an alias.
    pub fn parameters(&self, class: &Parameters) -> Parameters {
        let is_alias = |name: &String| self.aliases.get(name).is_some_and(|target| !target.starts_with(PREFIX));
        let mut all = self.translate(class, |target| (!target.starts_with(PREFIX)).then_some(target));
        all.extend(class.clone().into_iter().filter(|(name, _)| !is_alias(name)));
        all
    }

    /// Our annotations, without their prefix, that a claim's others stand for.
    pub fn annotations(&self, claim: &Parameters) -> Parameters {
        self.translate(claim, |target| target.strip_prefix(PREFIX))
    }

    /// Whether a parameter only picks the backend, and means nothing to its plugin.
    pub fn only_picks(&self, name: &str, plugin: &Description) -> bool {
        self.when.contains_key(name) && plugin.parameter(name).is_none() && !READ_BY_HOST.contains(&name)
    }

    fn translate(&self, given: &Parameters, wanted: fn(&str) -> Option<&str>) -> Parameters {
        let entry = |(alias, target): (&String, &String)| {
            let (target, value) = (wanted(target).filter(|target| !target.is_empty())?, given.get(alias)?);
            let (name, value) = target.split_once('=').unwrap_or((target, value));
            Some((name.into(), value.into()))
        };
        self.aliases.iter().filter_map(entry).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn map(text: &str) -> Parameters {
        text.split_whitespace().filter_map(|pair| pair.split_once(':')).map(|(k, v)| (k.into(), v.into())).collect()
    }

    #[test]
    fn the_backend_that_asks_the_most_gets_the_class() {
        let all = ["", "type:nfs", "type:nfs group:b", "type:iscsi"].map(map);
        for (class, expected) in [("type:NFS group:a", 1), ("type:nfs group:b", 2), ("group:b", 0), ("type:iscsi", 3)] {
            assert_eq!(pick(&all, |when| when, &map(class)), Some(&all[expected]), "{class}");
        }
        assert_eq!(all.iter().flat_map(|a| all.iter().filter(|b| is_ambiguous(a, b))).count(), all.len());
        assert!(is_ambiguous(&map("a:1"), &map("b:1 c:1")) && is_ambiguous(&map("a:x"), &map("a:X")));
    }

    #[test]
    fn an_alias_renames_fixes_or_drops_and_never_crosses_from_a_claim_to_a_parameter() {
        let aliases = map("vg:volumeGroup fs:fsType junk: old/m:wharfinger.dev/mirror=true old/n:wharfinger.dev/node");
        let (class_match, given) =
            (ClassMatch { aliases, ..Default::default() }, map("vg:a fs:x fsType:y junk:1 old/m:no"));
        assert_eq!(class_match.parameters(&given), map("volumeGroup:a fsType:y old/m:no"));
        assert_eq!(class_match.annotations(&given), map("mirror:true"));
    }
}

//! Why a component does not fit this host's WIT.

use wasmtime::component::Component;
use wharfinger_storage::model::error::{Error, Kind};
use wharfinger_storage::model::text::clip;

pub const WIT_VERSION: [u64; 3] = [1, 1, 0];

/// Such as 1.2.0. Anything after the third number is left out.
pub fn parse_version(text: &str) -> Option<[u64; 3]> {
    let mut numbers = text.split(['.', '-', '+']).map(str::parse);
    Some([numbers.next()?.ok()?, numbers.next()?.ok()?, numbers.next()?.ok()?])
}

/// `cause` is why it cannot be linked. A plugin of a later WIT that uses nothing new links, and never comes here.
pub fn misfit(component: &Component, cause: &str) -> Error {
    let (kind, engine) = (component.component_type(), component.engine());
    let names = || kind.imports(engine).chain(kind.exports(engine)).map(|(name, _)| name);
    let ours = names().filter_map(|name| parse_version(name.strip_prefix("wharfinger:plugin/")?.split_once('@')?.1));
    let spell = |[major, minor, patch]: [u64; 3]| format!("{major}.{minor}.{patch}");
    let cause = clip(cause, 300);
    Kind::Invalid.error(match ours.max().filter(|newest| *newest > WIT_VERSION) {
        Some(newest) => format!(
            "it needs a newer host: it is built for version {} of the WIT, and this host has {}. Upgrade Wharfinger, \
             or use an older version of the plugin ({cause})",
            spell(newest),
            spell(WIT_VERSION)
        ),
        None => format!("it is incomplete or broken, or imports what no plugin may use ({cause})"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_version_is_that_of_the_wit() {
        let package = include_str!("../../../wit/plugin.wit").split(';').next().unwrap();
        assert_eq!(parse_version(package.split_once('@').unwrap().1), Some(WIT_VERSION));
    }
}

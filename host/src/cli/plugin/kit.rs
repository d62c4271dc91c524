//! The copy of the WIT and the SDK that this program carries, and that each project has.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use super::language::Language;

/// In a project.
pub const FOLDER: &str = "wharfinger";

/// Files of this repository, each with its path.
macro_rules! carried {
    ($($path:literal),+) => {
        [$(($path, include_str!(concat!("../../../../", $path)))),+]
    };
}

pub const WIT: [(&str, &str); 3] = carried!("wit/types.wit", "wit/capabilities.wit", "wit/plugin.wit");
const LICENSE: [(&str, &str); 1] = carried!("LICENSE");
const SDK: [(&str, &str); 18] = carried!(
    "plugins/sdk/src/lib.rs",
    "plugins/sdk/src/builders.rs",
    "plugins/sdk/src/check.rs",
    "plugins/sdk/src/clock.rs",
    "plugins/sdk/src/directory.rs",
    "plugins/sdk/src/exports.rs",
    "plugins/sdk/src/fake/mod.rs",
    "plugins/sdk/src/fake/directories.rs",
    "plugins/sdk/src/fake/disks.rs",
    "plugins/sdk/src/fake/driver.rs",
    "plugins/sdk/src/fake/state.rs",
    "plugins/sdk/src/fake/templates.rs",
    "plugins/sdk/src/fake/types.rs",
    "plugins/sdk/src/log.rs",
    "plugins/sdk/src/logical.rs",
    "plugins/sdk/src/spelling.rs",
    "plugins/sdk/src/template.rs",
    "plugins/sdk/src/testing.rs"
);
pub const SDK_MANIFEST: &str = "plugins/sdk/Cargo.toml";

/// Each by its path in the project's copy.
pub fn files(language: Language) -> Vec<(&'static str, String)> {
    let sdk = SDK.into_iter().filter(|_| language == Language::Rust);
    let mut files: Vec<_> = WIT.into_iter().chain(LICENSE).chain(sdk).map(|(path, text)| (path, text.into())).collect();
    files.extend((language == Language::Rust).then(|| (SDK_MANIFEST, sdk_manifest())));
    files
}

/// With nothing in it that needs our workspace.
fn sdk_manifest() -> String {
    let (version, rust) = (env!("CARGO_PKG_VERSION"), env!("CARGO_PKG_RUST_VERSION"));
    let ours = include_str!("../../../../plugins/sdk/Cargo.toml");
    let dependencies = ours.split("\n\n").find(|table| table.starts_with("[target.")).unwrap_or_default();
    format!(
        "[package]\nname = \"wharfinger-sdk\"\nversion = \"{version}\"\nedition = \"2024\"\nrust-version = \"{rust}\"\n\
         license = \"Apache-2.0\"\n\n{dependencies}\n"
    )
}

pub fn write<'a>(folder: &Path, files: impl IntoIterator<Item = (&'a str, impl AsRef<[u8]>)>) -> Result<()> {
    files.into_iter().try_for_each(|(path, text)| {
        let file = folder.join(path);
        let written = file.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(&file, text));
        written.with_context(|| format!("cannot write {}", file.display()))
    })
}

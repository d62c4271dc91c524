//! Builds a plugin in Python or JavaScript. Each has a tool that packs the source with its interpreter.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::json;
use wit_bindgen_core::wit_parser::World;

use super::{toolchain, world};

pub fn build_python(project: &Path) -> Result<Vec<u8>> {
    let source = std::fs::read(project.join("app.py"))?;
    let scratch = world::lay_out(project, &python_world(&String::from_utf8_lossy(&source)))?;
    let mut command = Command::new("componentize-py");
    command.args(["--quiet", "--wit-path=wit", "--world", world::NAME]);
    command.args(["componentize", "app", "--output=app.wasm", "--python-path"]).arg(project);
    toolchain::run(command.current_dir(scratch.path()), "pip install 'componentize-py==0.25.*'")?
        .with_context(|| format!("componentize-py could not build {}", project.display()))?;
    Ok(std::fs::read(scratch.path().join("app.wasm"))?)
}

pub fn build_javascript(project: &Path) -> Result<Vec<u8>> {
    let scratch = world::lay_out(project, &world::exporting([]))?;
    let entry = scratch.path().join("entry.js");
    std::fs::write(&entry, javascript_entry(project, scratch.path())?)?;
    let mut command = Command::new("jco");
    command.arg("componentize").arg(entry).args(["--bundle", "--world-name", world::NAME]);
    command.arg("--wit").arg(scratch.path().join("wit")).arg("--out").arg(scratch.path().join("app.wasm"));
    // A plugin has no network, and no host offers these imports.
    command.args(["--disable", "http", "fetch-event"]);
    toolchain::run(command.current_dir(project), "npm install --global @bytecodealliance/jco@1")?
        .with_context(|| format!("jco could not build {}", project.display()))?;
    Ok(std::fs::read(scratch.path().join("app.wasm"))?)
}

/// A module that exports what app.js does, each through `guard`.
fn javascript_entry(project: &Path, scratch: &Path) -> Result<String> {
    let (resolve, id) = world::read(scratch)?;
    let World { imports, exports, .. } = &resolve.worlds[id];
    let types = world::interfaces(&resolve, imports.keys()).into_iter().find(|(name, _)| name == "types");
    let (types, app) =
        (json!(types.context("world.wit must include `plugin`")?.1), json!(project.join("app.js").to_str()));
    let mut entry = format!(
        "import {{ Error as Failure }} from {types};\nimport * as app from {app};\n{}",
        include_str!("guard.js")
    );
    for (name, _) in world::interfaces(&resolve, exports.keys()) {
        entry += &format!("export const {name} = guard(\"{name}\", app.{name}, Failure);\n");
    }
    Ok(entry)
}

/// The world with the optional exports that the source has classes for.
fn python_world(source: &str) -> String {
    // A plugin may have a class of such a name for some other purpose.
    const EXPORTS: [(&str, &str, &str); 5] = [
        ("expansion", "class Expansion", ""),
        ("validation", "class Validation", "def check_parameters("),
        ("snapshots", "class Snapshots", "def restore("),
        ("capacity", "class Capacity", "def measure("),
        ("health", "class Health", "def check("),
    ];
    let has = |class: &str, method: &str| source.lines().any(|line| line.starts_with(class)) && source.contains(method);
    world::exporting(EXPORTS.iter().filter(|(_, class, method)| has(class, method)).map(|(name, ..)| *name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_python_plugin_exports_only_what_it_has_a_class_for() {
        let (expansion, validation) =
            ("class Expansion(X):\n", "class Validation(X):\n    def check_parameters(self, all):\n");
        let cases = [
            ("class ValidationError(Exception):\nclass HealthError(Exception):\n".to_string(), ""),
            (expansion.into(), " export expansion;"),
            (validation.into(), " export validation;"),
            (format!("{validation}{expansion}"), " export expansion; export validation;"),
            ("class Capacity(X):\n    def measure(self):\n".into(), " export capacity;"),
        ];
        for (source, exports) in cases {
            assert_eq!(python_world(&source), format!("world app {{ include plugin;{exports} }}"));
        }
    }
}

//! `wharfinger plugin inspect`. What it prints is a config, with all else in comments.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::{Map, Value, json};
use wharfinger_storage::config::{Config, Limits, RuntimeConfig, parse_as_json};
use wharfinger_storage::model::description::{Description, GrantUse, Parameter, TemplateUse};
use wharfinger_storage::model::text::clip;

use super::source::{FromRegistry, PullArgs, Source};
use crate::cli::engine::with_engine;
use crate::cli::output::Output;
use crate::runtime::{Plugin, Question};

const CAUTION: [&str; 2] = [
    "Read the templates before you trust them. The plugin's author wrote them, and the plugin can do all that they",
    "allow, as the host's user or with the grant's credential. The sandbox does not narrow that.",
];

#[derive(clap::Args)]
pub struct Args {
    /// A .wasm file, or oci://REGISTRY/NAME:TAG
    #[arg(value_name = "PLUGIN")]
    file: PathBuf,
    #[command(flatten)]
    pull: PullArgs,
    #[command(flatten)]
    output: Output,
}

pub fn run(Args { file, pull, output }: &Args) -> Result<()> {
    pull.check_is_used([file].into_iter())?;
    let source = pull.open(file)?;
    let plugin = with_engine(&RuntimeConfig::GENEROUS, |engine| source.load(engine, Limits::default()))?;
    let (about, code) = (&plugin.description, &plugin.code);
    let exports = [
        ("Expansion", "expansion", code.can_expand()),
        ("Checks parameter values", "validation", code.can_check()),
        ("Runs snapshot templates itself, in place of the host", "snapshots", code.can_snapshot()),
        ("Tells its store's room", "capacity", code.can_answer(Question::Capacity)),
        ("Checks its store's health", "health", code.can_answer(Question::Health)),
    ];
    let [imports, _] = code.world();
    let imports: Vec<&str> =
        imports.iter().filter_map(|name| name.trim_start_matches("wharfinger:plugin/").split('@').next()).collect();
    let allowed = allowed_by(about, &source.file);
    let mut notes = vec![
        format!("{} {}: {}", about.name, about.version, about.summary),
        format!("Digest: sha256:{}", plugin.digest),
        format!("Scope: {:?}", about.scope),
        format!("Volume modes: {:?}", about.volume_modes),
        format!("Access modes: {:?}", about.access_modes),
    ];
    notes.extend(exports.map(|(title, _, has)| format!("{title}: {}", if has { "yes" } else { "no" })));
    notes.push(format!("Imports: {}", imports.join(", ")));
    notes.push(format!(
        "Parameters{}:",
        if about.accepts_unknown_parameters { " (others are passed on too)" } else { "" }
    ));
    notes.extend(about.parameters.iter().map(parameter));
    if !about.templates.is_empty() {
        notes.push("Templates that it declares:".into());
        notes.extend(about.templates.iter().map(template));
    }
    if let Some(allowed) = &allowed {
        notes.extend(describe_allowed(allowed));
    }
    let mut lines: Vec<String> = notes.iter().map(|note| comment(note)).collect();
    lines.extend(entry(&plugin, &source));

    let mut facts = json!(about);
    facts["digest"] = json!(plugin.digest);
    for (_, key, has) in exports {
        facts[key] = json!(has);
    }
    facts["reference"] = json!(source.pulled.as_ref().map(|pulled| pulled.reference.to_string()));
    facts["imports"] = json!(imports);
    facts["allows"] = json!(allowed.and_then(Result::ok));
    output.one(&facts, &lines)
}

/// YAML has more line breaks than ASCII does, and the text is a stranger's.
fn comment(text: &str) -> String {
    format!("# {}", clip(text, usize::MAX).replace(['\u{2028}', '\u{2029}', '\u{feff}', '\u{fffe}', '\u{ffff}'], " "))
}

fn parameter(Parameter { name, help, default, choices, former_names, deprecated }: &Parameter) -> String {
    let choices = if choices.is_empty() { String::new() } else { format!(" One of {}.", choices.join(", ")) };
    let default = default.as_ref().map(|value| format!(" Default: {value}")).unwrap_or_default();
    let former = if former_names.is_empty() { String::new() } else { format!(" (was {})", former_names.join(", ")) };
    let advice = deprecated.as_ref().map(|advice| format!(" (deprecated: {advice})")).unwrap_or_default();
    format!("  {name}{former}{advice}: {help}{choices}{default}")
}

fn template(TemplateUse { name, effect, values, required }: &TemplateUse) -> String {
    let values = if values.is_empty() { String::new() } else { format!(", with {}", values.join(", ")) };
    format!("  {name}: {effect}{values}{}", if *required { "" } else { ", optional" })
}

/// Each command and request of the suggested grants. `None` if those have no templates.
fn allowed_by(about: &Description, file: &Path) -> Option<Result<Vec<String>, String>> {
    let is_templated = |grant: &&GrantUse| ["commands", "api"].contains(&&*grant.name);
    let templated = about.grants.iter().find(is_templated)?;
    let others = about.grants.iter().filter(|grant| grant.required && !is_templated(grant));
    let grants: Map<_, _> = others
        .chain([templated])
        .map(|grant| (grant.name.clone(), parse_as_json(&grant.example).unwrap_or_default()))
        .collect();
    let config = json!({ "plugins": ["."], "backends": { "suggested": { "grants": grants } } });
    let entry = Config::parse(config.to_string().as_bytes(), file).map(|config| config.backends.into_iter().next());
    Some(match entry {
        Ok(Some(entry)) if entry.unread.is_none() => {
            Ok(entry.grants.actions().iter().map(|(name, action)| format!("{name}: {action}")).collect())
        }
        Ok(entry) => {
            Err(entry.and_then(|entry| entry.unread).map(|problem| problem.without_line()).unwrap_or_default())
        }
        Err(problem) => Err(problem.without_line()),
    })
}

fn describe_allowed(allowed: &Result<Vec<String>, String>) -> Vec<String> {
    let mut notes = match allowed {
        Ok(_) => vec!["The suggested templates would allow:".into()],
        Err(problem) => vec![format!("What the suggested templates would allow cannot be told: {problem}")],
    };
    notes.extend(allowed.iter().flatten().map(|line| format!("  {line}")));
    notes.extend(CAUTION.map(String::from));
    notes
}

/// Each example is parsed and written out again, so that none can add a key to the entry.
fn entry(plugin: &Plugin, source: &Source) -> Vec<String> {
    let yaml = |value: &Value| serde_saphyr::to_string(value).unwrap_or_default();
    let mut origin = json!({ "sha256": plugin.digest });
    if let Some(FromRegistry { reference, signer, is_plain_http, .. }) = &source.pulled {
        origin = json!({ "plugin": reference.to_string() });
        if let Some(key) = signer {
            origin["signedBy"] = json!(key.pem());
        }
        if *is_plain_http {
            origin["registry"] = json!({ "plainHTTP": true });
        }
    }
    let mut lines: Vec<String> =
        yaml(&json!({ "backends": { source.name(): origin } })).lines().map(String::from).collect();
    lines.push("    grants:".into());
    for (index, GrantUse { name, example, required }) in plugin.description.grants.iter().enumerate() {
        let is_new = plugin.description.grants[..index].iter().all(|earlier| earlier.name != *name);
        match parse_as_json(example) {
            Ok(value) if *required && is_new => {
                lines.extend(yaml(&json!({ name: value })).lines().map(|line| format!("      {line}")));
            }
            Ok(_) => lines.push(format!("      {}", comment(&format!("optional: {name}: {example}")))),
            Err(_) => {
                lines.push(format!("      {}", comment(&format!("its example is not valid YAML: {name}: {example}"))))
            }
        }
    }
    lines
}

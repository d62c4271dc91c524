//! `wharfinger class` and `wharfinger classes`

mod validate;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::{Api, ResourceExt};
use serde::Serialize;
use serde_json::json;
use wharfinger_storage::model::error::Kind;
use wharfinger_storage::model::request::Parameters;
use wharfinger_storage::model::text::choose;

use super::output::{Output, report};
use super::remote::{MANAGED_BY, Remote};
use super::values::pair;
use crate::cluster::api::{self, KubeApi, ask, find};
use crate::cluster::objects::Class;

#[derive(clap::Args)]
pub struct ListArgs {
    /// List only those with these labels
    #[arg(short = 'l', long, value_name = "LABELS", default_value = "", hide_default_value = true)]
    selector: String,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Make a class unless it exists. Fails if the one that exists differs
    Ensure(Wanted),
    /// Check that a class exists, and that the plugin that serves it takes its parameters and their values
    Validate {
        name: String,
        /// The provisioner that it must have
        #[arg(long)]
        provisioner: Option<String>,
    },
}

#[derive(clap::Args)]
struct Wanted {
    name: String,
    #[arg(long)]
    provisioner: String,
    /// A parameter. May be repeated
    #[arg(long = "param", value_name = "KEY=VALUE", value_parser = pair)]
    parameters: Vec<(String, String)>,
    /// Delete or Retain [default: Delete]
    #[arg(long, value_name = "POLICY", value_parser = |text: &str| one_of(text, ["Delete", "Retain"]))]
    reclaim_policy: Option<&'static str>,
    /// Immediate or WaitForFirstConsumer [default: Immediate]
    #[arg(long, value_name = "MODE", value_parser = |text: &str| one_of(text, ["Immediate", "WaitForFirstConsumer"]))]
    binding_mode: Option<&'static str>,
}

fn one_of(text: &str, choices: [&'static str; 2]) -> Result<&'static str, String> {
    choose(text, &choices.map(|choice| (choice, choice)))
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    name: String,
    provisioner: String,
    reclaim_policy: Option<String>,
    binding_mode: Option<String>,
    allows_expansion: bool,
    is_default: bool,
    parameters: Parameters,
}

impl From<StorageClass> for Row {
    fn from(class: StorageClass) -> Self {
        Self {
            name: class.name_any(),
            is_default: class
                .annotations()
                .get("storageclass.kubernetes.io/is-default-class")
                .is_some_and(|value| value == "true"),
            provisioner: class.provisioner,
            reclaim_policy: class.reclaim_policy,
            binding_mode: class.volume_binding_mode,
            allows_expansion: class.allow_volume_expansion == Some(true),
            parameters: class.parameters.unwrap_or_default(),
        }
    }
}

fn spelled(parameters: &Parameters) -> String {
    parameters.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(",")
}

fn classes(kube: &KubeApi) -> Api<StorageClass> {
    Api::all(kube.client.clone())
}

pub async fn list(ListArgs { selector, output, remote }: ListArgs) -> Result<()> {
    let rows =
        api::list("list the classes", &classes(&remote.connect().await?), &selector, |class| Some(Row::from(class)))
            .await?;
    let columns: [(_, fn(&Row) -> _); _] = [
        ("NAME", |row| Some(format!("{}{}", row.name, if row.is_default { " (default)" } else { "" }))),
        ("PROVISIONER", |row| Some(row.provisioner.clone())),
        ("POLICY", |row| row.reclaim_policy.clone()),
        ("BINDING", |row| row.binding_mode.clone()),
        ("EXPANSION", |row| Some(row.allows_expansion.to_string())),
        ("PARAMETERS", |row| Some(spelled(&row.parameters))),
    ];
    output.list(&rows, &columns, "No classes found.")
}

pub async fn run(Args { command, output, remote }: Args) -> Result<()> {
    let kube = remote.connect().await?;
    match command {
        Command::Ensure(wanted) => report(&output, "storageclass", &wanted.name, ensure(&kube, &wanted).await?),
        Command::Validate { name, provisioner } => {
            let class = find("read the class", classes(&kube).get(&name)).await?;
            let class = Class::from(class.with_context(|| format!("there is no class {name}"))?);
            validate::run(&kube, &class, provisioner, remote.namespace.as_deref(), &output).await
        }
    }
}

async fn ensure(kube: &KubeApi, wanted: &Wanted) -> Result<&'static str> {
    let (api, name) = (classes(kube), &wanted.name);
    let parameters: Parameters = wanted.parameters.iter().cloned().collect();
    let class = serde_json::from_value(json!({
        "metadata": { "name": name, "labels": { MANAGED_BY: "wharfinger" } },
        "provisioner": wanted.provisioner,
        "parameters": parameters,
        "reclaimPolicy": wanted.reclaim_policy,
        "volumeBindingMode": wanted.binding_mode,
        "allowVolumeExpansion": true,
    }))?;
    let found = match find("read the class", api.get(name)).await? {
        Some(found) => found,
        None => match ask("create the class", api.create(&Default::default(), &class)).await {
            Err(error) if error.kind == Kind::Busy => ask("read the class", api.get(name)).await?,
            created => return Ok(created.map(|_| "created")?),
        },
    };
    let found = Row::from(found);
    let fields = [
        ("provisioner", Some(found.provisioner), Some(wanted.provisioner.clone())),
        ("parameters", Some(spelled(&found.parameters)), (!parameters.is_empty()).then(|| spelled(&parameters))),
        ("reclaim policy", found.reclaim_policy, wanted.reclaim_policy.map(String::from)),
        ("binding mode", found.binding_mode, wanted.binding_mode.map(String::from)),
    ];
    for (field, has, wants) in fields {
        ensure!(
            wants.is_none() || has == wants,
            "class {name} exists with {field} {:?}, which cannot be changed: delete it first, which harms no volume, or choose another name",
            has.unwrap_or_default()
        );
    }
    Ok("unchanged")
}

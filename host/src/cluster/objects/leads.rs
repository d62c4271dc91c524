//! All that a PV says of where its storage lies, whoever made it.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{NodeSelectorTerm, PersistentVolumeSpec};
use serde_json::json;
use wharfinger_storage::exports;
use wharfinger_storage::model::place::Place;
use wharfinger_storage::model::source::Source;

use super::node::{HOSTNAME_LABEL, Node};

/// Of one PV's attributes. A host keeps the leads of every PV in the cluster.
const MAX_ATTRIBUTES: usize = 8;
const MAX_ATTRIBUTE_BYTES: usize = 4096;

#[derive(Clone, Debug, PartialEq)]
pub enum Address {
    /// A `local` or `hostPath` path.
    OnNode(String),
    /// A path on a file server.
    Remote {
        server: Option<String>,
        path: String,
    },
    /// An iSCSI target's name.
    Target(String),
    Handle {
        driver: String,
        handle: String,
    },
    /// An attribute that holds another volume's name.
    Mention(String),
}

/// What a PV's record says, even if that was written for a PV of another name.
#[derive(Clone, Debug, PartialEq)]
pub struct Recorded {
    pub volume: String,
    pub store: String,
    pub node: Option<String>,
    pub created: Option<String>,
    pub place: Place,
}

/// Each label with its values. A map would take ten times the memory.
type Term = Box<[(String, Vec<String>)]>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Leads {
    pub record: Option<Recorded>,
    pub addresses: Vec<Address>,
    /// Its node affinity, with only the `In` expressions.
    nodes: Box<[Term]>,
}

impl Leads {
    pub(super) fn of(name: &str, spec: &PersistentVolumeSpec, record: Option<Recorded>) -> Self {
        let terms = spec.node_affinity.iter().flat_map(|affinity| &affinity.required);
        Self {
            record,
            addresses: Address::all_of(name, spec),
            nodes: terms.flat_map(|required| &required.node_selector_terms).map(known_part).collect(),
        }
    }

    pub fn csi_driver(&self) -> Option<&str> {
        self.addresses
            .iter()
            .find_map(|address| if let Address::Handle { driver, .. } = address { Some(driver.as_str()) } else { None })
    }

    /// Errs on the side of yes: a label that the node lacks may be on its way.
    pub fn may_be_used_on(&self, node: &Node) -> bool {
        let label =
            |key: &str| if key == HOSTNAME_LABEL { Some(node.hostname()) } else { node.labels.get(key).map(|v| &**v) };
        let allows =
            |(key, values): &(String, Vec<String>)| label(key).is_none_or(|own| values.iter().any(|v| v == own));
        self.nodes.is_empty() || self.nodes.iter().any(|term| term.iter().all(allows))
    }
}

fn known_part(term: &NodeSelectorTerm) -> Term {
    let expressions = term.match_expressions.iter().flatten().filter(|expression| expression.operator == "In");
    expressions.map(|expression| (expression.key.clone(), expression.values.clone().unwrap_or_default())).collect()
}

impl Address {
    pub fn on_node(path: &str) -> Self {
        Self::OnNode(normalised(path))
    }

    pub fn remote(server: Option<&str>, path: &str) -> Self {
        let server = server.map(|name| name.trim_matches(['[', ']', '.']).to_lowercase());
        Self::Remote { server, path: normalised(path) }
    }

    /// `name` is the PV's own.
    pub fn all_of(name: &str, spec: &PersistentVolumeSpec) -> Vec<Self> {
        let mut found = Vec::new();
        found.extend(spec.local.as_ref().map(|local| Self::on_node(&local.path)));
        found.extend(spec.host_path.as_ref().map(|host_path| Self::on_node(&host_path.path)));
        found.extend(spec.nfs.as_ref().map(|nfs| Self::remote(Some(&nfs.server), &nfs.path)));
        found.extend(spec.cephfs.as_ref().and_then(|cephfs| Some(Self::remote(None, cephfs.path.as_ref()?))));
        found.extend(spec.iscsi.as_ref().map(|iscsi| Self::Target(iscsi.iqn.to_lowercase())));
        if let Some(csi) = &spec.csi {
            found.push(Self::Handle { driver: csi.driver.clone(), handle: csi.volume_handle.clone() });
            found.extend(csi.volume_attributes.iter().flat_map(|attributes| Self::in_attributes(name, attributes)));
        }
        let options = spec.flex_volume.iter().flat_map(|flex| &flex.options);
        found.extend(options.flat_map(|options| Self::in_attributes(name, options)));
        found.shrink_to_fit();
        found
    }

    /// Those of the PV that kubelet would mount by itself.
    pub fn of_source(name: &str, source: &Source) -> Vec<Self> {
        let spec = exports::pv_source(source)
            .and_then(|source| serde_json::from_value(json!({ source.kind: source.fields })).ok());
        let mut addresses = spec.map_or_else(Vec::new, |spec| Self::all_of(name, &spec));
        addresses.retain(|address| !matches!(address, Self::Mention(_)));
        addresses
    }

    /// Drivers agree on no keys, so this goes by the common ones.
    fn in_attributes(name: &str, attributes: &BTreeMap<String, String>) -> Vec<Self> {
        let get = |wanted: &str| attributes.iter().find(|(key, _)| key.eq_ignore_ascii_case(wanted)).map(|(_, v)| &**v);
        let read = |(key, value): (&String, &String)| {
            let key = key.to_lowercase();
            if key == "subdir" || (key == "share" && get("subdir").is_none()) {
                let path = [get("share"), get("subdir")].map(Option::unwrap_or_default).join("/");
                Some(Self::remote(get("server"), &path))
            } else if key.ends_with("path") || key.ends_with("dir") {
                Some(Self::remote(get("server"), value))
            } else if key.ends_with("iqn") {
                Some(Self::Target(value.to_lowercase()))
            } else {
                (value.contains("pvc-") && !value.contains(name)).then(|| Self::Mention(value.clone()))
            }
        };
        let short = attributes.iter().filter(|(_, value)| value.len() <= MAX_ATTRIBUTE_BYTES);
        short.filter_map(read).take(MAX_ATTRIBUTES).collect()
    }

    pub fn text(&self) -> &str {
        match self {
            Self::OnNode(text)
            | Self::Remote { path: text, .. }
            | Self::Target(text)
            | Self::Handle { handle: text, .. }
            | Self::Mention(text) => text,
        }
    }
}

/// From `/`, with no empty name, `.` or `..`.
fn normalised(path: &str) -> String {
    let mut names = Vec::new();
    for name in path.split('/') {
        match name {
            "" | "." => {}
            ".." => drop(names.pop()),
            _ => names.push(name),
        }
    }
    format!("/{}", names.join("/"))
}

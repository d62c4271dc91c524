use k8s_openapi::api::storage::v1::StorageClass;
use wharfinger_storage::config::BackendConfig;
use wharfinger_storage::model::class_match::ClassMatch;
use wharfinger_storage::model::request::{Parameters, Policy, TopologyTerm};

#[derive(Clone, Debug, PartialEq)]
pub struct Class {
    pub name: String,
    pub provisioner: String,
    pub parameters: Parameters,
    pub policy: Policy,
    pub mount_options: Vec<String>,
    pub waits_for_consumer: bool,
    pub topology: Vec<TopologyTerm>,
}

impl Class {
    /// With no settings of its own.
    pub fn named(name: &str) -> Self {
        Self { name: name.into(), ..StorageClass::default().into() }
    }

    pub fn is_for(&self, backend: &BackendConfig) -> bool {
        self.provisioner == backend.provisioner && backend.taker(&self.parameters) == Ok(&backend.name)
    }

    pub fn without_aliases(self, class_match: &ClassMatch) -> Self {
        Self { parameters: class_match.parameters(&self.parameters), ..self }
    }
}

impl From<StorageClass> for Class {
    fn from(class: StorageClass) -> Self {
        let terms = class.allowed_topologies.into_iter().flatten().filter_map(|term| term.match_label_expressions);
        Self {
            name: class.metadata.name.unwrap_or_default(),
            provisioner: class.provisioner,
            parameters: class.parameters.unwrap_or_default(),
            policy: Policy::from_name(class.reclaim_policy.as_deref()),
            mount_options: class.mount_options.unwrap_or_default(),
            waits_for_consumer: class.volume_binding_mode.as_deref() == Some("WaitForFirstConsumer"),
            topology: terms.map(|term| term.into_iter().map(|label| (label.key, label.values)).collect()).collect(),
        }
    }
}

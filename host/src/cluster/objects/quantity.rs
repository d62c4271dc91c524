use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

/// The `storage` of a list of resources.
pub(super) fn storage(resources: Option<BTreeMap<String, Quantity>>) -> Option<String> {
    Some(resources?.remove("storage")?.0)
}

//! The filters and options that every query takes.

use serde_json::{Value, json};

use super::errors::{require, uncaught, unsupported};
use super::{Reply, items, text};

/// A field's name may lead into nested objects, with dots.
pub fn matches(entry: &Value, filters: &Value) -> bool {
    let field = |filter: &Value| entry.pointer(&format!("/{}", text(&filter[0]).replace('.', "/")));
    items(filters).iter().all(|filter| field(filter) == Some(&filter[2]))
}

pub fn run(entries: impl IntoIterator<Item = Value>, filters: &Value, options: &Value) -> Reply {
    for filter in items(filters) {
        require(items(filter).len() == 3 || filter[0] == "OR", "filters", "a filter is [field, operator, value]")?;
        if filter[1] != "=" {
            return Err(unsupported("other operators than ="));
        }
    }
    let selected = items(&options["select"]);
    if options["order_by"] != json!([]) || selected.iter().any(|name| !name.is_string() || text(name).contains('.')) {
        return Err(unsupported("order_by, or a select that renames or has dots"));
    }
    let mut found: Vec<_> = entries.into_iter().filter(|entry| matches(entry, filters)).collect();
    for entry in found.iter_mut().filter_map(Value::as_object_mut) {
        entry.retain(|name, _| selected.is_empty() || selected.contains(&json!(name)));
    }
    if options["count"] == true {
        return Ok(json!(found.len()));
    }
    if options["get"] == true {
        return found.into_iter().next().ok_or_else(|| uncaught("MatchNotFound", "MatchNotFound()"));
    }
    let offset = options["offset"].as_u64().unwrap_or(0) as usize;
    let limit = options["limit"].as_u64().filter(|limit| *limit > 0).map_or(usize::MAX, |limit| limit as usize);
    Ok(found.into_iter().skip(offset).take(limit).collect())
}

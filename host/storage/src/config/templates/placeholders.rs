//! `{name}` in a template's text.

use std::collections::BTreeMap;

use serde_json::Value;

/// What fills the placeholders. Each is a text or a number.
pub type Values = BTreeMap<String, Value>;

/// A text as pieces of plain text, each followed by a placeholder or by nothing.
pub(super) fn pieces(mut text: &str) -> Vec<(&str, Option<&str>)> {
    let (mut pieces, mut searched) = (Vec::new(), 0);
    while let Some(open) = text[searched..].find('{').map(|found| searched + found) {
        searched = open + 1;
        let length = text[searched..].bytes().take_while(u8::is_ascii_alphanumeric).count();
        let (name, rest) = text[searched..].split_at(length);
        if let Some(rest) = rest.strip_prefix('}').filter(|_| is_name(name)) {
            pieces.push((&text[..open], Some(name)));
            text = rest;
            searched = 0;
        }
    }
    pieces.push((text, None));
    pieces
}

pub(super) fn is_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic()) && name.bytes().all(|byte| byte.is_ascii_alphanumeric())
}

pub fn placeholders(text: &str) -> impl Iterator<Item = &str> {
    pieces(text).into_iter().filter_map(|(_, name)| name)
}

/// The placeholder's name, if the text is nothing else.
pub(super) fn alone(text: &str) -> Option<&str> {
    text.strip_prefix('{')?.strip_suffix('}').filter(|name| is_name(name))
}

/// `originId` for `id`: the same capture, of the volume that is copied.
pub fn of_origin(capture: &str) -> String {
    let (first, rest) = capture.split_at(1);
    format!("origin{}{rest}", first.to_uppercase())
}

/// A text with no quotes around it, and anything else as JSON.
pub fn text_of(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

/// What is filled in is never read as a placeholder.
pub fn fill_text(text: &str, values: &Values) -> Result<String, String> {
    fill_encoded(text, values, |value| value)
}

pub(super) fn fill_encoded(text: &str, values: &Values, encode: impl Fn(String) -> String) -> Result<String, String> {
    let mut filled = String::new();
    for (plain, name) in pieces(text) {
        filled += plain;
        if let Some(name) = name {
            filled += &encode(text_of(value(name, values)?));
        }
    }
    Ok(filled)
}

/// A placeholder that stands alone keeps its value's type. No value can add a key or an item.
pub(super) fn fill_json(json: &Value, values: &Values) -> Result<Value, String> {
    match json {
        Value::String(text) => match alone(text) {
            Some(name) => value(name, values).cloned(),
            None => fill_text(text, values).map(Value::from),
        },
        Value::Array(items) => items.iter().map(|item| fill_json(item, values)).collect(),
        Value::Object(entries) => {
            let kept = entries.iter().filter(|(_, item)| !item.as_str().is_some_and(|text| is_left_out(text, values)));
            kept.map(|(key, item)| Ok((key.clone(), fill_json(item, values)?))).collect()
        }
        Value::Null | Value::Bool(_) | Value::Number(_) => Ok(json.clone()),
    }
}

/// The first page of a list has no cursor.
pub(super) fn is_left_out(text: &str, values: &Values) -> bool {
    alone(text).and_then(|name| values.get(name)).is_some_and(Value::is_null)
}

fn value<'a>(name: &str, values: &'a Values) -> Result<&'a Value, String> {
    values.get(name).ok_or_else(|| format!("{name} has no value"))
}

/// Every text in it, but for its keys.
pub(super) fn texts_in(json: &Value) -> Vec<&str> {
    match json {
        Value::String(text) => vec![text],
        Value::Array(items) => items.iter().flat_map(texts_in).collect(),
        Value::Object(entries) => entries.values().flat_map(texts_in).collect(),
        Value::Null | Value::Bool(_) | Value::Number(_) => Vec::new(),
    }
}

/// Nothing tells a key from any other word, so this keeps only the placeholders.
pub(super) fn hide(text: &str, hidden: &str) -> String {
    let piece = |(plain, name): (&str, Option<&str>)| {
        let placeholder = name.map(|name| format!("{{{name}}}")).unwrap_or_default();
        format!("{}{placeholder}", if plain.is_empty() { "" } else { hidden })
    };
    pieces(text).into_iter().map(piece).collect()
}

pub(super) fn hide_in_json(json: &Value, hidden: &str) -> Value {
    match json {
        Value::String(text) => hide(text, hidden).into(),
        Value::Array(items) => items.iter().map(|item| hide_in_json(item, hidden)).collect(),
        Value::Object(entries) => entries.iter().map(|(key, item)| (key.clone(), hide_in_json(item, hidden))).collect(),
        Value::Null | Value::Bool(_) | Value::Number(_) => json.clone(),
    }
}

//! One command line or one request, with placeholders.

use std::collections::BTreeSet;
use std::fmt;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Map, Value, json};

use super::placeholders::{
    Values, fill_encoded, fill_json, fill_text, hide, hide_in_json, is_left_out, pieces, placeholders, texts_in,
};
use crate::config::field::{Field, Section};
use crate::config::problem::Problem;
use crate::model::text::is_plain_path;

const METHODS: [&str; 5] = ["get", "post", "put", "patch", "delete"];
const ENCODED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// The kind of action that a grant has.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Protocol {
    Commands,
    Http,
    JsonRpc,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Command(Vec<String>),
    Http { method: &'static str, path: String, query: Vec<(String, String)>, body: Option<Value> },
    JsonRpc { method: String, params: Value },
}

/// An action with its values. It may hold a credential, so it has no `Debug`.
#[derive(Clone, PartialEq)]
pub enum Filled {
    Command(Vec<String>),
    /// `target` is the path and the query, encoded.
    Http {
        method: &'static str,
        target: String,
        body: Option<Value>,
    },
    JsonRpc {
        method: String,
        params: Value,
    },
}

impl Protocol {
    /// The keys that spell an action, and then `others`.
    pub fn keys<'k>(self, others: &[&'k str]) -> Vec<&'k str> {
        let own: &[&str] = match self {
            Self::Commands => &["argv"],
            Self::Http => &["get", "post", "put", "patch", "delete", "query", "body"],
            Self::JsonRpc => &["call", "params"],
        };
        [own, others].concat()
    }
}

impl Action {
    pub(super) fn read(section: &Section, protocol: Protocol) -> Result<Self, Problem> {
        match protocol {
            Protocol::Commands => Self::read_argv(section.require("argv", "[mkdir, '{path}']")?),
            Protocol::Http => Self::read_http(section),
            Protocol::JsonRpc => {
                let is_method = |text: &str| !text.is_empty() && placeholders(text).next().is_none();
                let method = section.require("call", "pool.dataset.query")?;
                Ok(Self::JsonRpc {
                    method: method.matching(is_method, "a method's name, with no placeholder")?,
                    params: section.optional("params", Field::json)?.unwrap_or(json!([])),
                })
            }
        }
    }

    pub(crate) fn read_argv(field: &Field) -> Result<Self, Problem> {
        let argv = field.words()?;
        let is_program =
            |name: &&String| !name.is_empty() && is_plain_path(name) && (name.starts_with('/') || !name.contains('/'));
        if argv.first().filter(is_program).is_none() {
            return Err(field.problem("start with a program's name or its absolute path, and no placeholder"));
        }
        Ok(Self::Command(argv))
    }

    fn read_http(section: &Section) -> Result<Self, Problem> {
        let given: Vec<_> = METHODS.iter().filter_map(|method| Some((*method, section.get(method)?))).collect();
        let [(method, path)] = given[..] else {
            let example = "such as `get: /v1/shares/{volume}`";
            return Err(section.problem(format!("give one of {}, {example}", METHODS.join(", "))));
        };
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "/-._~%:@,;=+".contains(c);
        let is_path =
            |text: &str| text.starts_with('/') && pieces(text).iter().all(|(plain, _)| plain.chars().all(is_plain));
        Ok(Self::Http {
            method,
            path: path.matching(is_path, "a path that starts with `/`. What follows a `?` goes under `query`")?,
            query: section.optional("query", Field::pairs)?.unwrap_or_default(),
            body: section.optional("body", Field::json)?,
        })
    }

    /// Each argument, path segment or JSON text in which a placeholder may stand.
    pub(super) fn texts(&self) -> Vec<&str> {
        match self {
            Self::Command(argv) => argv.iter().map(String::as_str).collect(),
            Self::Http { path, query, body, .. } => {
                let in_query = query.iter().map(|(_, text)| text.as_str());
                path.split('/').chain(in_query).chain(body.iter().flat_map(texts_in)).collect()
            }
            Self::JsonRpc { params, .. } => texts_in(params),
        }
    }

    pub fn placeholders(&self) -> BTreeSet<&str> {
        self.texts().into_iter().flat_map(placeholders).collect()
    }

    pub fn program(&self) -> Option<&str> {
        if let Self::Command(argv) = self { argv.first().map(String::as_str) } else { None }
    }

    /// What is filled in stays inside its argument, its path segment or its JSON value.
    pub fn fill(&self, values: &Values) -> Result<Filled, String> {
        match self {
            Self::Command(argv) => {
                argv.iter().map(|argument| fill_text(argument, values)).collect::<Result<_, _>>().map(Filled::Command)
            }
            Self::Http { method, path, query, body } => {
                let mut target = fill_encoded(path, values, |value| encode(&value))?;
                if target.split('/').any(|segment| [".", ".."].contains(&segment)) {
                    return Err("a segment of its path would be a dot".into());
                }
                for (key, text) in query.iter().filter(|(_, text)| !is_left_out(text, values)) {
                    Filled::add_to_query(&mut target, key, &fill_text(text, values)?);
                }
                let body = body.as_ref().map(|body| fill_json(body, values)).transpose()?;
                Ok(Filled::Http { method, target, body })
            }
            Self::JsonRpc { method, params } => {
                Ok(Filled::JsonRpc { method: method.clone(), params: fill_json(params, values)? })
            }
        }
    }

    /// As the config would spell it, with `hidden` for each text that could hold a key.
    pub(crate) fn shown(&self, hidden: &str) -> Value {
        match self {
            Self::Command(argv) => {
                let arguments = argv.iter().skip(1).map(|argument| hide(argument, hidden));
                json!({ "argv": argv.first().cloned().into_iter().chain(arguments).collect::<Vec<_>>() })
            }
            Self::Http { method, path, query, body } => {
                let query: Map<_, _> =
                    query.iter().map(|(key, text)| (key.clone(), hide(text, hidden).into())).collect();
                json!({
                    *method: path,
                    "query": (!query.is_empty()).then_some(query),
                    "body": body.as_ref().map(|body| hide_in_json(body, hidden)),
                })
            }
            Self::JsonRpc { method, params } => json!({ "call": method, "params": hide_in_json(params, hidden) }),
        }
    }
}

/// In full, for someone who is to judge it.
impl fmt::Display for Action {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Command(argv) => {
                let quote = |word: &String| {
                    if word.contains(char::is_whitespace) { json!(word).to_string() } else { word.clone() }
                };
                out.write_str(&argv.iter().map(quote).collect::<Vec<_>>().join(" "))
            }
            Self::Http { method, path, query, body } => {
                write!(out, "{} {path}", method.to_uppercase())?;
                for (index, (key, text)) in query.iter().enumerate() {
                    write!(out, "{}{key}={text}", if index == 0 { '?' } else { '&' })?;
                }
                body.iter().try_for_each(|body| write!(out, " {body}"))
            }
            Self::JsonRpc { method, params } => write!(out, "{method} {params}"),
        }
    }
}

impl Filled {
    pub fn add_to_query(target: &mut String, key: &str, value: &str) {
        let separator = if target.contains('?') { '&' } else { '?' };
        *target += &format!("{separator}{}={}", encode(key), encode(value));
    }
}

fn encode(text: &str) -> String {
    utf8_percent_encode(text, ENCODED).to_string()
}

#[cfg(test)]
mod tests {
    use percent_encoding::percent_decode_str;
    use proptest::prelude::*;

    use super::*;

    const TRICKS: &str = "(-|\\{volume\\}|\\PC| |\n|[/.?#&%\"\\\\,:}]){0,6}";

    fn values(any: &str) -> Values {
        [("volume".into(), json!("pvc-1")), ("any".into(), json!(any))].into()
    }

    proptest! {
        #![proptest_config(crate::model::seeded())]
        #[test]
        fn a_value_is_never_a_second_argument_or_a_placeholder(any in TRICKS) {
            let action = Action::Command(["tool", "{any}", "--set={any}{", "{}{volume}"].map(String::from).into());
            let expected = vec!["tool".into(), any.clone(), format!("--set={any}{{"), "{}pvc-1".into()];
            prop_assert!(action.fill(&values(&any)) == Ok(Filled::Command(expected)));
        }

        #[test]
        fn a_value_stays_in_its_segment_its_parameter_and_its_json_text(any in TRICKS) {
            let action = Action::Http {
                method: "post",
                path: "/v1/{volume}/{any}".into(),
                query: vec![("tier".into(), "{any}".into())],
                body: Some(json!({ "name": "{volume}", "tags": ["{any}", "a {any}"] })),
            };
            let Ok(Filled::Http { target, body, .. }) = action.fill(&values(&any)) else {
                prop_assert!([".", ".."].contains(&&*any));
                return Ok(());
            };
            let parts: Vec<_> = target.split(['/', '?', '=', '&', '#']).collect();
            let decoded: Vec<_> = parts.iter().map(|part| percent_decode_str(part).decode_utf8_lossy()).collect();
            prop_assert_eq!(decoded, ["", "v1", "pvc-1", &any, "tier", &any]);
            prop_assert_eq!(body, Some(json!({ "name": "pvc-1", "tags": [any, format!("a {any}")] })));
        }
    }
}

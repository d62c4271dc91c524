//! Parses JSON, and keeps only what a shape asks for. The rest is passed over, and never takes memory.

use std::fmt;

use k8s_openapi::jiff::Timestamp;
use serde::de::{DeserializeSeed, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};
use wharfinger_storage::model::text::clip;

use crate::cluster::objects::caps::{Cap, MORE, TOO_LONG};

type Named = &'static [(&'static str, Shape)];
type Filter = fn(&str) -> bool;

#[derive(Clone, Copy)]
pub enum Shape {
    Skip,
    Whole,
    /// A number, a boolean, or text that is clipped to this many bytes.
    Scalar(usize),
    /// The API server takes times that are later than k8s-openapi can read, which would fail a whole list.
    Time,
    /// An object, with these fields alone.
    Only(Named),
    /// An object, with these fields trimmed and the others whole.
    AllBut(Named),
    /// A list, with this many of its items that differ.
    First(usize, &'static Shape),
    /// A list of names, with this many of those that pass, and then [`MORE`].
    Names(usize, Filter),
    /// A map of texts. An entry counts towards the first cap whose filter its key passes, and is skipped if none.
    Entries(&'static [(Filter, Cap)]),
    /// An object of this shape, a page of them, a watch's event for one, or a failure.
    Reply(&'static Shape),
    /// A reply to a list request that has a `limit`.
    Page(&'static Shape),
    /// A page's items: as many as fit into [`PAGE_BYTES`], and then [`MORE`]. The first always fits.
    Items(&'static Shape),
    /// A list, with all its items.
    Each(&'static Shape),
}

/// Longer than any name, UID or version.
pub const WORD: Shape = Shape::Scalar(512);
/// The memory that a trimmed page may take.
const PAGE_BYTES: usize = 8 << 20;
const LATEST: &str = "9999-12-30T00:00:00Z";

const ENVELOPE: Shape = Shape::Only(&[
    ("apiVersion", WORD),
    ("kind", WORD),
    ("type", WORD),
    ("status", WORD),
    ("code", WORD),
    ("reason", WORD),
    ("message", Shape::Scalar(4 << 10)),
    (
        "details",
        Shape::Only(&[
            ("name", WORD),
            ("group", WORD),
            ("kind", WORD),
            ("retryAfterSeconds", WORD),
            ("causes", Shape::First(8, &Shape::Only(&[("reason", WORD), ("message", WORD), ("field", WORD)]))),
        ]),
    ),
]);

impl Shape {
    fn of_field(self, key: &str) -> Self {
        let among = |fields: Named| fields.iter().find(|(name, _)| *name == key).map(|(_, shape)| *shape);
        match self {
            Self::Only(fields) => among(fields).unwrap_or(Self::Skip),
            Self::AllBut(fields) => among(fields).unwrap_or(Self::Whole),
            Self::Reply(object) if key == "items" => Self::Each(object),
            Self::Reply(_) if key == "object" => self,
            Self::Reply(object) => match object.of_field(key) {
                Self::Skip => ENVELOPE.of_field(key),
                shape => shape,
            },
            Self::Page(object) if key == "items" => Self::Items(object),
            Self::Page(object) => Self::Reply(object).of_field(key),
            Self::Skip
            | Self::Whole
            | Self::Scalar(_)
            | Self::Time
            | Self::First(..)
            | Self::Names(..)
            | Self::Entries(_)
            | Self::Items(_)
            | Self::Each(_) => Self::Skip,
        }
    }
}

impl<'de> DeserializeSeed<'de> for Shape {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<Value, D::Error> {
        if matches!(self, Self::Skip) {
            IgnoredAny::deserialize(json).map(|_| Value::Null)
        } else if matches!(self, Self::Whole) {
            Value::deserialize(json)
        } else {
            json.deserialize_any(self)
        }
    }
}

/// A value of another type than its shape expects stays bounded, and is left to the next parser to refuse.
impl<'de> Visitor<'de> for Shape {
    type Value = Value;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("JSON")
    }

    fn visit_unit<E: Error>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E: Error>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E: Error>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E: Error>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_f64<E: Error>(self, value: f64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Value, E> {
        if matches!(self, Self::Time) && text.parse::<Timestamp>().is_err() {
            return Ok(LATEST.into());
        }
        let Self::Scalar(most) = self else { return WORD.visit_str(text) };
        Ok(if text.len() <= most { text.into() } else { clip(text, most).into() })
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        let mut kept = Vec::new();
        match self {
            Self::Each(shape) => {
                while let Some(item) = items.next_element_seed(*shape)? {
                    kept.push(item);
                }
            }
            Self::First(most, shape) => {
                while let Some(item) = items.next_element_seed(if kept.len() < most { *shape } else { Self::Skip })? {
                    if kept.len() < most && !kept.contains(&item) {
                        kept.push(item);
                    }
                }
            }
            Self::Names(most, is_wanted) => {
                while let Some(name) = items.next_element_seed(WORD)? {
                    if kept.len() <= most && name.as_str().is_some_and(is_wanted) && !kept.contains(&name) {
                        kept.push(if kept.len() < most { name } else { MORE.into() });
                    }
                }
            }
            Self::Items(shape) => {
                let mut bytes = 0;
                while let Some(item) = items.next_element_seed(*shape)? {
                    bytes += weight(&item);
                    if bytes > PAGE_BYTES && !kept.is_empty() {
                        kept.push(MORE.into());
                        IgnoredAny.visit_seq(items)?;
                        break;
                    }
                    kept.push(item);
                }
            }
            Self::Skip
            | Self::Whole
            | Self::Scalar(_)
            | Self::Time
            | Self::Only(_)
            | Self::AllBut(_)
            | Self::Entries(_)
            | Self::Reply(_)
            | Self::Page(_) => drop(IgnoredAny.visit_seq(items)?),
        }
        Ok(kept.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Value, A::Error> {
        if let Self::Entries(caps) = self {
            return capped(fields, caps).map(Value::Object);
        }
        let mut kept = Map::new();
        while let Some(key) = fields.next_key::<String>()? {
            let shape = self.of_field(&key);
            let value = fields.next_value_seed(shape)?;
            if !matches!(shape, Self::Skip) {
                kept.insert(key, value);
            }
        }
        Ok(kept.into())
    }
}

/// About how many bytes of memory a value takes.
fn weight(value: &Value) -> usize {
    const NODE: usize = 64;
    const MAP: usize = 600;
    NODE + match value {
        Value::Null | Value::Bool(_) | Value::Number(_) => 0,
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(weight).sum(),
        Value::Object(fields) => MAP + fields.iter().map(|(key, value)| key.len() + weight(value)).sum::<usize>(),
    }
}

fn capped<'de, A: MapAccess<'de>>(mut entries: A, caps: &[(Filter, Cap)]) -> Result<Map<String, Value>, A::Error> {
    let mut kept = Map::new();
    // For each cap, the keys and the bytes so far. `None` once it has been passed.
    let mut counts = vec![Some((0, 0)); caps.len()];
    while let Some(key) = entries.next_key::<String>()? {
        let found = caps.iter().zip(&mut counts).find(|((takes, _), _)| takes(&key));
        let Some(((_, cap), count)) = found.filter(|(_, count)| count.is_some()) else {
            entries.next_value::<IgnoredAny>()?;
            continue;
        };
        let value = entries.next_value::<Option<String>>()?.unwrap_or_default();
        let value = if value.len() > cap.longest { TOO_LONG.into() } else { value };
        let more = count.map(|(keys, bytes)| (keys + 1, bytes + key.len() + value.len()));
        *count = more.filter(|(keys, bytes)| *keys <= cap.keys && *bytes <= cap.bytes);
        match count {
            Some(_) => kept.insert(key, value.into()),
            None => kept.insert(cap.excess.into(), "".into()),
        };
    }
    Ok(kept)
}

//! Copies JSON, but only what a shape asks for. The rest is passed over, and never takes memory.

use std::fmt;
use std::ops::Range;

use k8s_openapi::jiff::Timestamp;
use serde::de::{DeserializeSeed, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use wharfinger_storage::model::text::clip;

use super::shape::{Filter, Shape, WORD};
use crate::cluster::objects::caps::{Cap, MORE, TOO_LONG};

/// The memory that a trimmed page may take.
const PAGE_BYTES: usize = 8 << 20;
/// About what a value and an object take once they are parsed, beside their text.
const VALUE_BYTES: usize = 64;
const OBJECT_BYTES: usize = 600;
const LATEST: &str = "9999-12-30T00:00:00Z";

#[derive(Default)]
pub struct Trimmed {
    pub text: Vec<u8>,
    /// Set for a page that is too large even now: how many of its items would fit. Its text is then of no use.
    pub only_room_for: Option<usize>,
    /// About how much memory the text will take once it is parsed.
    weight: usize,
}

pub fn trim<'de>(
    shape: Shape,
    mut json: serde_json::Deserializer<impl serde_json::de::Read<'de>>,
) -> serde_json::Result<Trimmed> {
    let mut out = Trimmed { text: Vec::with_capacity(2 << 10), ..Default::default() };
    Copier { shape, out: &mut out }.deserialize(&mut json)?;
    json.end().map(|()| out)
}

/// A length of the text, with its weight.
#[derive(Clone, Copy)]
struct Position(usize, usize);

impl Trimmed {
    pub fn as_it_came(text: Vec<u8>) -> Self {
        Self { text, ..Default::default() }
    }

    fn position(&self) -> Position {
        Position(self.text.len(), self.weight)
    }

    fn go_back(&mut self, Position(length, weight): Position) {
        self.text.truncate(length);
        self.weight = weight;
    }

    fn separate(&mut self) {
        if !matches!(self.text.last(), Some(b'[' | b'{')) {
            self.text.push(b',');
        }
    }

    fn value<E: Error>(&mut self, value: impl Serialize) -> Result<(), E> {
        self.weight += VALUE_BYTES;
        serde_json::to_writer(&mut self.text, &value).map_err(E::custom)
    }

    fn string<E: Error>(&mut self, text: &str) -> Result<(), E> {
        self.weight += text.len();
        self.value(text)
    }

    fn key<E: Error>(&mut self, key: &str) -> Result<(), E> {
        self.separate();
        self.weight += key.len();
        serde_json::to_writer(&mut self.text, key).map_err(E::custom)?;
        self.text.push(b':');
        Ok(())
    }

    /// Copies a list's next item. Returns what came before it, and where it lies.
    fn item<'de, A: SeqAccess<'de>>(
        &mut self,
        items: &mut A,
        shape: Shape,
    ) -> Result<Option<(Position, Range<usize>)>, A::Error> {
        let before = self.position();
        self.separate();
        let start = self.text.len();
        if items.next_element_seed(Copier { shape, out: self })?.is_none() {
            self.go_back(before);
            return Ok(None);
        }
        Ok(Some((before, start..self.text.len())))
    }

    fn repeats(&self, item: &Range<usize>, earlier: &[Range<usize>]) -> bool {
        earlier.iter().any(|other| self.text[other.clone()] == self.text[item.clone()])
    }

    fn first_items<'de, A: SeqAccess<'de>>(
        &mut self,
        items: &mut A,
        most: usize,
        shape: Shape,
    ) -> Result<(), A::Error> {
        let mut kept = Vec::new();
        while kept.len() < most
            && let Some((before, item)) = self.item(items, shape)?
        {
            if self.repeats(&item, &kept) { self.go_back(before) } else { kept.push(item) }
        }
        Ok(())
    }

    fn names<'de, A: SeqAccess<'de>>(&mut self, items: &mut A, most: usize, is_wanted: Filter) -> Result<(), A::Error> {
        let mut kept = Vec::new();
        while let Some((before, item)) = self.item(items, WORD)? {
            let name = serde_json::from_slice::<String>(&self.text[item.clone()]);
            if !name.is_ok_and(|name| is_wanted(&name)) || self.repeats(&item, &kept) {
                self.go_back(before);
            } else if kept.len() < most {
                kept.push(item);
            } else {
                self.go_back(before);
                self.separate();
                return self.string(MORE);
            }
        }
        Ok(())
    }

    fn page_items<'de, A: SeqAccess<'de>>(&mut self, items: &mut A, shape: Shape) -> Result<(), A::Error> {
        let (start, mut count) = (self.weight, 0);
        while self.item(items, shape)?.is_some() {
            if self.weight - start > PAGE_BYTES && count > 0 {
                self.only_room_for = Some(count);
                break;
            }
            count += 1;
        }
        Ok(())
    }

    fn fields<'de, A: MapAccess<'de>>(&mut self, mut fields: A, shape: Shape) -> Result<(), A::Error> {
        while let Some(field) = fields.next_key_seed(Text(|key: &str| {
            let field = shape.of_field(key);
            if matches!(field, Shape::Skip) { Ok(field) } else { self.key(key).map(|()| field) }
        }))? {
            fields.next_value_seed(Copier { shape: field?, out: self })?;
        }
        Ok(())
    }

    fn capped_entries<'de, A: MapAccess<'de>>(
        &mut self,
        mut entries: A,
        caps: &[(Filter, Cap)],
    ) -> Result<(), A::Error> {
        // For each cap, the keys and the bytes so far. `None` once it has been passed.
        let mut counts = vec![Some((0, 0)); caps.len()];
        while let Some(key) = entries.next_key::<String>()? {
            let found = caps.iter().zip(&mut counts).find(|((takes, _), _)| takes(&key));
            let Some(((_, cap), count)) = found.filter(|(_, count)| count.is_some()) else {
                entries.next_value::<IgnoredAny>()?;
                continue;
            };
            entries.next_value_seed(Text(|value: &str| {
                let value = if value.len() > cap.longest { TOO_LONG } else { value };
                let more = count.map(|(keys, bytes)| (keys + 1, bytes + key.len() + value.len()));
                *count = more.filter(|(keys, bytes)| *keys <= cap.keys && *bytes <= cap.bytes);
                let (key, value) = if count.is_some() { (&*key, value) } else { (cap.excess, "") };
                self.key(key).and_then(|()| self.string(value))
            }))??;
        }
        Ok(())
    }
}

/// Hands a text to the function without copying it. Null counts as empty.
struct Text<F>(F);

impl<'de, T, F: FnOnce(&str) -> T> DeserializeSeed<'de> for Text<F> {
    type Value = T;

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<T, D::Error> {
        json.deserialize_any(self)
    }
}

impl<T, F: FnOnce(&str) -> T> Visitor<'_> for Text<F> {
    type Value = T;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("text")
    }

    fn visit_unit<E: Error>(self) -> Result<T, E> {
        Ok(self.0(""))
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<T, E> {
        Ok(self.0(text))
    }
}

/// Copies one value.
struct Copier<'a> {
    shape: Shape,
    out: &'a mut Trimmed,
}

impl<'de> DeserializeSeed<'de> for Copier<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<(), D::Error> {
        if matches!(self.shape, Shape::Skip) {
            IgnoredAny::deserialize(json).map(drop)
        } else {
            json.deserialize_any(self)
        }
    }
}

/// A value of another type than its shape expects stays bounded, and is left to the next parser to refuse.
impl<'de> Visitor<'de> for Copier<'_> {
    type Value = ();

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("JSON")
    }

    fn visit_unit<E: Error>(self) -> Result<(), E> {
        self.out.value(())
    }

    fn visit_bool<E: Error>(self, value: bool) -> Result<(), E> {
        self.out.value(value)
    }

    fn visit_i64<E: Error>(self, value: i64) -> Result<(), E> {
        self.out.value(value)
    }

    fn visit_u64<E: Error>(self, value: u64) -> Result<(), E> {
        self.out.value(value)
    }

    fn visit_f64<E: Error>(self, value: f64) -> Result<(), E> {
        self.out.value(value)
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<(), E> {
        if matches!(self.shape, Shape::Time) && text.parse::<Timestamp>().is_err() {
            return self.out.string(LATEST);
        }
        match self.shape.longest_text() {
            most if text.len() <= most => self.out.string(text),
            most => self.out.string(&clip(text, most)),
        }
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let Self { shape, out } = self;
        out.weight += VALUE_BYTES;
        out.text.push(b'[');
        match shape {
            Shape::Whole => while out.item(&mut items, shape)?.is_some() {},
            Shape::Each(item) => while out.item(&mut items, *item)?.is_some() {},
            Shape::First(most, item) => out.first_items(&mut items, most, *item)?,
            Shape::Names(most, is_wanted) => out.names(&mut items, most, is_wanted)?,
            Shape::Items(item) => out.page_items(&mut items, *item)?,
            Shape::Skip
            | Shape::Scalar(_)
            | Shape::Time
            | Shape::Only(_)
            | Shape::AllBut(_)
            | Shape::Entries(_)
            | Shape::Reply(_)
            | Shape::Page(_) => {}
        }
        out.text.push(b']');
        IgnoredAny.visit_seq(items).map(drop)
    }

    fn visit_map<A: MapAccess<'de>>(self, fields: A) -> Result<(), A::Error> {
        let Self { shape, out } = self;
        out.weight += VALUE_BYTES + OBJECT_BYTES;
        out.text.push(b'{');
        if let Shape::Entries(caps) = shape { out.capped_entries(fields, caps) } else { out.fields(fields, shape) }?;
        out.text.push(b'}');
        Ok(())
    }
}

//! YAML as a tree that remembers lines, and keeps each scalar as it was typed: `0770` stays `0770`.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use granit_parser::{Event, Parser, ScalarStyle};

use super::problem::Problem;
use crate::model::size;

const MAX_DEPTH: usize = 32;
/// Bounds the copying that merge keys can ask for.
const MAX_MERGED_KEYS: usize = 100_000;
const MAX_KEY_BYTES: usize = 1024;
/// Bounds the copying that is done when the tree is read into types.
const MAX_EXPANDED_BYTES: usize = 4 << 20;
/// What a value costs besides its text.
const VALUE_BYTES: usize = 32;
/// Comes with text that is copied from a web page.
const NO_BREAK_SPACE: char = '\u{a0}';

#[derive(Debug)]
pub enum Value {
    Null,
    Scalar(String),
    List(Vec<Node>),
    Map(Vec<(String, Node)>),
}

/// An alias shares its anchor's value.
#[derive(Clone, Debug)]
pub struct Node {
    /// For the value of a map entry, the line of its key.
    pub line: usize,
    pub value: Rc<Value>,
    /// For a scalar: whether it is text, whatever it looks like.
    pub is_quoted: bool,
    is_empty: bool,
    depth: usize,
    /// With every alias written out.
    bytes: usize,
}

impl Node {
    pub fn new(line: usize, value: Value) -> Result<Self, Problem> {
        let below = match &value {
            Value::List(items) => items.iter().map(|item| item.depth).max(),
            Value::Map(entries) => entries.iter().map(|(_, item)| item.depth).max(),
            Value::Null | Value::Scalar(_) => None,
        };
        let bytes = match &value {
            Value::Null => 0,
            // It may be read as a list with commas.
            Value::Scalar(text) => text.len() + text.matches(',').count() * VALUE_BYTES,
            Value::List(items) => items.iter().map(|item| item.bytes).fold(0, usize::saturating_add),
            Value::Map(entries) => {
                entries.iter().map(|(key, item)| item.bytes.saturating_add(key.len())).fold(0, usize::saturating_add)
            }
        };
        let bytes = bytes.saturating_add(VALUE_BYTES);
        match below.map_or(0, |depth| depth + 1) {
            depth if depth > MAX_DEPTH => Err(Problem::at_line(line, format!("nested more than {MAX_DEPTH} deep"))),
            depth => Ok(Self { line, value: Rc::new(value), is_quoted: false, is_empty: false, depth, bytes }),
        }
    }

    /// The same node with another value, in another place.
    pub fn with(&self, line: usize, value: Value) -> Result<Self, Problem> {
        Ok(Self { is_quoted: self.is_quoted, is_empty: self.is_empty, ..Self::new(line, value)? })
    }

    /// Whether nothing at all was typed, not even `null`.
    pub fn is_empty(&self) -> bool {
        self.is_empty
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

/// A list or map whose end has not come yet.
struct Open {
    line: usize,
    anchor: usize,
    children: Vec<Node>,
}

pub fn parse_bytes(bytes: &[u8]) -> Result<Node, Problem> {
    parse(&decode(bytes)?.replace(NO_BREAK_SPACE, " "))
}

/// UTF-8, or the UTF-16 that Windows tools write.
fn decode(bytes: &[u8]) -> Result<String, Problem> {
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        let units: Vec<u16> = rest.as_chunks().0.iter().copied().map(unit).collect();
        String::from_utf16(&units).map_err(|_| Problem::at_line(1, "not valid UTF-16: save the file as UTF-8"))
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        _ => match str::from_utf8(bytes) {
            Ok(text) => Ok(text.trim_start_matches('\u{feff}').into()),
            Err(error) => {
                let line = bytes[..error.valid_up_to()].split(|byte| *byte == b'\n').count();
                Err(Problem::at_line(line, "not valid UTF-8: save the file as UTF-8"))
            }
        },
    }
}

/// Reads the one document of `text`. Empty documents around it are passed over.
fn parse(text: &str) -> Result<Node, Problem> {
    let mut open: Vec<Open> = Vec::new();
    let mut anchors: HashMap<usize, Node> = HashMap::new();
    let mut document = None;
    let mut merged_keys = 0;
    let mut too_large_at = None;
    for event in Parser::new_from_str(text) {
        let (event, span) =
            event.map_err(|error| Problem::at_line(error.marker().line(), format!("not YAML: {}", error.info())))?;
        let line = span.start.line();
        #[expect(clippy::wildcard_enum_match_arm, reason = "the enum is the parser's")]
        let (anchor, node) = match event {
            Event::SequenceStart(_, anchor, _) | Event::MappingStart(_, anchor, _) => {
                open.push(Open { line, anchor, children: Vec::new() });
                continue;
            }
            Event::SequenceEnd | Event::MappingEnd => {
                let Some(Open { line, anchor, children }) = open.pop() else { continue };
                let is_map = matches!(event, Event::MappingEnd);
                let value = if is_map { pair_up(children, &mut merged_keys)? } else { Value::List(children) };
                (anchor, Node::new(line, value)?)
            }
            Event::Scalar(text, style, anchor, _) => {
                let is_null = style == ScalarStyle::Plain && ["", "~", "null", "Null", "NULL"].contains(&&*text);
                let value = if is_null { Value::Null } else { Value::Scalar(text.into()) };
                let node = Node::new(line, value)?;
                (anchor, Node { is_quoted: style != ScalarStyle::Plain, is_empty: is_null && span.is_empty(), ..node })
            }
            Event::Alias(anchor) => match anchors.get(&anchor) {
                Some(node) => (0, Node { line, ..node.clone() }),
                None => return Err(Problem::at_line(line, "this alias lies inside its own anchor: move it out")),
            },
            _ => continue,
        };
        if node.bytes > MAX_EXPANDED_BYTES {
            too_large_at.get_or_insert(node.line);
        }
        anchors.insert(anchor, node.clone());
        match open.last_mut() {
            Some(parent) => parent.children.push(node),
            None if matches!(*node.value, Value::Null) => {}
            None if document.is_none() => document = Some(node),
            None => return Err(Problem::at_line(node.line, "a second document starts here: keep only one")),
        }
    }
    if let Some(line) = too_large_at {
        let most = size::format(MAX_EXPANDED_BYTES as u64);
        let problem = format!("with its aliases written out, the config is larger than {most}: use fewer of them");
        return Err(Problem::at_line(line, problem));
    }
    document.ok_or_else(|| Problem::at_line(1, "the file is empty: it needs at least `backends`"))
}

/// Turns keys and values into a map, with `<<` merged in.
fn pair_up(children: Vec<Node>, merged_keys: &mut usize) -> Result<Value, Problem> {
    let mut entries = Vec::new();
    let mut seen = HashSet::new();
    let mut merges = Vec::new();
    for [key, value] in children.as_chunks().0 {
        let Value::Scalar(name) = &*key.value else { return Err(Problem::at_line(key.line, "a key must be a name")) };
        if name.len() > MAX_KEY_BYTES {
            return Err(Problem::at_line(key.line, format!("a key is longer than {MAX_KEY_BYTES} bytes: shorten it")));
        }
        if name == "<<" {
            match &*value.value {
                Value::List(maps) => merges.extend(maps),
                Value::Null | Value::Scalar(_) | Value::Map(_) => merges.push(value),
            }
        } else if seen.insert(name) {
            entries.push((name.clone(), Node { line: key.line, ..value.clone() }));
        } else {
            return Err(Problem::at_line(key.line, format!("the key {name:?} is given twice: keep one")));
        }
        if merges.len() > MAX_MERGED_KEYS {
            return Err(too_many_merges(key.line));
        }
    }
    for merge in merges {
        let Value::Map(merged) = &*merge.value else {
            return Err(Problem::at_line(merge.line, "`<<` needs a map, such as `<<: *anchor`"));
        };
        *merged_keys += merged.iter().map(|(name, _)| 1 + name.len() / 64).sum::<usize>() + 1;
        if *merged_keys > MAX_MERGED_KEYS {
            return Err(too_many_merges(merge.line));
        }
        entries.extend(merged.iter().filter(|(name, _)| seen.insert(name)).cloned());
    }
    Ok(Value::Map(entries))
}

fn too_many_merges(line: usize) -> Problem {
    Problem::at_line(line, format!("`<<` merges more than {MAX_MERGED_KEYS} keys in all: use fewer"))
}

//! Asks whether one thing is there. Only the lookup's own words, or a whole list without it, mean that it is not.

use serde_json::Value;

use super::answer::Answer;
use super::runner::{Runner, is_id};
use crate::config::templates::{List, Lookup, Values, fill_text, text_of};
use crate::model::error::{Error, Kind, Result};
use crate::model::size;

const MAX_PAGES: usize = 100;

pub struct Found {
    pub captures: Values,
    /// Empty if it has none.
    pub label: Option<String>,
    pub bytes: Option<u64>,
}

/// `name` is the lookup's, and `thing` what it looks for.
pub fn look_up(runner: &Runner, name: &str, thing: &str, lookup: &Lookup, values: &Values) -> Result<Option<Found>> {
    let unknown = |cause: Error| Kind::Retry.error(format!("cannot tell whether the {thing} is there: {cause}"));
    let problem = |text: &str| unknown(Kind::Retry.error(format!("the reply to `{name}` {text}")));
    let mut values = values.clone();
    values.entry("page".into()).or_insert(Value::Null);
    let mut found = None;
    for page in 0..MAX_PAGES {
        let answer = runner.perform(name, &lookup.action, &values).map_err(|lost| lost.error)?;
        if page == 0 && lookup.absent.as_ref().is_some_and(|test| answer.fits(test)) {
            return Ok(None);
        }
        answer.check().map_err(unknown)?;
        let Some(list) = &lookup.list else {
            return read(lookup, &answer.body, &answer).map(Some).map_err(|text| problem(&text));
        };
        for item in matching(list, &answer.body, &values).map_err(|text| problem(&text))? {
            if found.replace(read(lookup, item, &answer).map_err(|text| problem(&text))?).is_some() {
                return Err(problem("lists it twice: remove the one that is not in use"));
            }
        }
        match list.next.as_ref().and_then(|pointer| answer.body.pointer(pointer)) {
            Some(cursor) if !cursor.is_null() && cursor != "" => values.insert("page".into(), cursor.clone()),
            Some(_) | None => return Ok(found),
        };
    }
    Err(problem(&format!("has more than {MAX_PAGES} pages: ask for larger ones, or for the one name")))
}

fn matching<'a>(list: &List, body: &'a Value, values: &Values) -> Result<Vec<&'a Value>, String> {
    let items = body.pointer(&list.items).and_then(Value::as_array);
    let items = items.ok_or_else(|| format!("has no list at {:?}", list.items))?;
    let mut kept: Vec<&Value> = items.iter().collect();
    for (pointer, text) in &list.conditions {
        // A field that no item has is a mistake in the grant, which must not pass for absence.
        if !items.is_empty() && items.iter().all(|item| item.pointer(pointer).is_none()) {
            return Err(format!("has no item with {pointer}"));
        }
        let wanted = fill_text(text, values)?;
        kept.retain(|item| item.pointer(pointer).is_some_and(|found| text_of(found) == wanted));
    }
    Ok(kept)
}

/// A capture that the thing lacks fails only what needs it.
fn read(lookup: &Lookup, thing: &Value, answer: &Answer) -> Result<Found, String> {
    let field = |pointer: &String| thing.pointer(pointer).filter(|found| !found.is_null());
    let mut captures = Values::new();
    for (name, pointer) in &lookup.captures {
        match field(pointer) {
            Some(found) if is_id(found, answer) => captures.insert(name.clone(), found.clone()),
            Some(found) if answer.holds_secret(&text_of(found)) => {
                return Err(format!("has the credential at {pointer}: if that key is no secret, name it `username`"));
            }
            Some(_) => return Err(format!("has no number or single word at {pointer}")),
            None => None,
        };
    }
    let bytes = |found: &Value| {
        text_of(found).parse().ok().filter(|bytes| *bytes <= size::MAX).ok_or("has a `size` that is no number of bytes")
    };
    Ok(Found {
        captures,
        label: lookup.label.as_ref().map(|pointer| field(pointer).map(text_of).unwrap_or_default()),
        bytes: lookup.size.as_ref().and_then(field).map(bytes).transpose()?,
    })
}

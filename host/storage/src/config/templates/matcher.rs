//! A test of a reply.

use serde_json::{Value, json};

use super::placeholders::text_of;
use crate::config::field::Field;
use crate::config::problem::Problem;

#[derive(Clone, Debug, PartialEq)]
pub enum Matcher {
    /// It failed, and said these words.
    Complaint(String),
    /// All that is given holds.
    Fields { status: Option<i32>, field: Option<(String, Expected)> },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Expected {
    Is(Value),
    Contains(String),
}

impl Matcher {
    pub(super) fn read(field: &Field) -> Result<Self, Problem> {
        if !field.is_map() {
            return field.matching(|text| !text.is_empty(), "some of the probe's words").map(Self::Complaint);
        }
        let section = field.section(&["status", "field", "is", "contains"])?;
        let number = |field: &Field| field.text()?.trim().parse().map_err(|_| field.problem("expected a number"));
        let status = section.optional("status", number)?;
        let words = |field: &Field| field.matching(|text| !text.is_empty(), "some of the reply's words");
        let expected = match (section.optional("is", Field::json)?, section.optional("contains", words)?) {
            (Some(value), None) => Some(Expected::Is(value)),
            (None, Some(words)) => Some(Expected::Contains(words)),
            (None, None) => None,
            (Some(_), Some(_)) => return Err(field.problem("give `is` or `contains`, and not both")),
        };
        match (section.optional("field", Field::pointer)?, expected) {
            (Some(pointer), Some(expected)) => Ok(Self::Fields { status, field: Some((pointer, expected)) }),
            (None, None) if status.is_some() => Ok(Self::Fields { status, field: None }),
            _ => Err(field.problem("give a `status`, or a `field` with `is` or `contains`, or both")),
        }
    }

    /// `complaint` is what a reply said, if it failed.
    pub fn holds(&self, status: i32, body: &Value, complaint: Option<&str>) -> bool {
        match self {
            Self::Complaint(words) => complaint.is_some_and(|said| said.contains(words)),
            Self::Fields { status: wanted, field } => {
                let fits = |(pointer, expected): &(String, Expected)| match (body.pointer(pointer), expected) {
                    (Some(found), Expected::Is(value)) => text_of(found) == text_of(value),
                    (Some(found), Expected::Contains(words)) => text_of(found).contains(words),
                    (None, _) => false,
                };
                wanted.is_none_or(|wanted| wanted == status) && field.as_ref().is_none_or(fits)
            }
        }
    }

    pub(super) fn shown(&self) -> Value {
        match self {
            Self::Complaint(words) => json!(words),
            Self::Fields { status, field: None } => json!({ "status": status }),
            Self::Fields { status, field: Some((pointer, Expected::Is(value))) } => {
                json!({ "status": status, "field": pointer, "is": value })
            }
            Self::Fields { status, field: Some((pointer, Expected::Contains(words))) } => {
                json!({ "status": status, "field": pointer, "contains": words })
            }
        }
    }
}

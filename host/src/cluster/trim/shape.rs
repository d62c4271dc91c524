//! Which parts of a JSON value to keep.

use crate::cluster::objects::caps::Cap;

type Named = &'static [(&'static str, Shape)];
pub type Filter = fn(&str) -> bool;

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
    /// A list of names, with this many of those that pass, and then `MORE`.
    Names(usize, Filter),
    /// A map of texts. An entry counts towards the first cap whose filter its key passes, and is skipped if none.
    Entries(&'static [(Filter, Cap)]),
    /// An object of this shape, a page of them, a watch's event for one, or a failure.
    Reply(&'static Shape),
    /// A reply to a list request that has a `limit`.
    Page(&'static Shape),
    /// A page's items: as many as fit into its share of memory. The first always fits.
    Items(&'static Shape),
    /// A list, with all its items.
    Each(&'static Shape),
}

/// Longer than any name, UID or version.
const WORD_BYTES: usize = 512;
pub const WORD: Shape = Shape::Scalar(WORD_BYTES);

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
    /// A longer one is clipped.
    pub fn longest_text(self) -> usize {
        if let Self::Scalar(most) = self {
            most
        } else if matches!(self, Self::Whole) {
            usize::MAX
        } else {
            WORD_BYTES
        }
    }

    pub fn of_field(self, key: &str) -> Self {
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
            Self::Whole => self,
            Self::Skip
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

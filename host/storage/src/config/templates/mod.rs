//! What the grants `commands` and `api` have in common: named templates, and what may fill them.

mod action;
mod credential;
mod effect;
mod endpoint;
pub mod file;
mod lookup;
mod matcher;
mod placeholders;
mod rule;
mod set;
mod template;
#[cfg(test)]
mod tests;

pub use action::{Action, Filled};
pub use credential::{Credential, ToolCredential};
pub use effect::Effect;
pub use endpoint::{Auth, Endpoint, Jobs, Login, Trust};
pub use lookup::{List, Lookup};
pub use matcher::Matcher;
pub use placeholders::{Values, fill_text, of_origin, placeholders, text_of};
pub use rule::is_harmless;
pub(super) use set::Site;
pub use set::{SnapshotTemplates, Templates, Via};
pub use template::{Step, Template};

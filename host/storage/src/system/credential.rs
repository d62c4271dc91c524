//! A grant's credential, as it was just read. Nothing here has `Debug`, so that it cannot reach a log.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use crate::config::read_capped;
use crate::model::error::{Kind, Result};

const MAX_BYTES: u64 = 64 << 10;
const MAX_KEYS: usize = 64;
/// These turn up in ordinary replies.
const NO_SECRETS: [&str; 3] = ["username", "tls.crt", "ca.crt"];

#[derive(Clone, Default, PartialEq)]
pub struct Keys {
    /// Where they came from.
    place: String,
    values: BTreeMap<String, Vec<u8>>,
}

/// Texts that must be shown to nobody.
#[derive(Clone, Default)]
pub struct Secrets(Vec<String>);

impl Keys {
    pub fn new(place: String, values: BTreeMap<String, Vec<u8>>) -> Self {
        Self { place, values }
    }

    pub fn read_file(path: &Path) -> io::Result<BTreeMap<String, Vec<u8>>> {
        Ok([("token".into(), read_capped(path, MAX_BYTES)?)].into())
    }

    /// A mounted Secret has hidden folders beside its keys.
    pub fn read_folder(path: &Path) -> io::Result<BTreeMap<String, Vec<u8>>> {
        let mut values = BTreeMap::new();
        for entry in std::fs::read_dir(path)? {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().into_owned();
            if !name.starts_with('.') && entry.path().is_file() {
                values.insert(name, read_capped(&entry.path(), MAX_BYTES)?);
            }
            if values.len() > MAX_KEYS {
                return Err(io::Error::other(format!("it has more than {MAX_KEYS} files")));
            }
        }
        Ok(values)
    }

    /// What else a Secret holds may be an ordinary word, which must not be hidden.
    pub fn only(mut self, used: &[&str]) -> Self {
        self.values.retain(|key, _| used.contains(&key.as_str()));
        self
    }

    pub fn place(&self) -> &str {
        &self.place
    }

    pub fn bytes(&self, key: &str) -> Result<&[u8]> {
        let found = self.values.get(key).map(Vec::as_slice).filter(|bytes| !bytes.trim_ascii().is_empty());
        found.ok_or_else(|| Kind::Retry.error(format!("the credential in {} has no `{key}`: add that", self.place)))
    }

    /// Without what an editor puts before and after it.
    pub fn text(&self, key: &str) -> Result<&str> {
        let unusable = || Kind::Retry.error(format!("the `{key}` in {} is not UTF-8: save it again", self.place));
        let text = str::from_utf8(self.bytes(key)?).map_err(|_| unusable())?;
        Ok(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']))
    }

    pub fn secrets(&self) -> Secrets {
        let mut secrets = Secrets::default();
        let keys = self.values.keys().filter(|key| !NO_SECRETS.contains(&key.as_str()));
        keys.filter_map(|key| self.text(key).ok()).for_each(|text| secrets.add(text));
        secrets
    }
}

impl Secrets {
    /// Also as JSON and a URL would spell it.
    pub fn add(&mut self, secret: &str) {
        let secret = secret.trim();
        let quoted = serde_json::Value::from(secret).to_string();
        let mut in_url = String::new();
        crate::config::templates::Filled::add_to_query(&mut in_url, "", secret);
        let spellings = [secret, &quoted[1..quoted.len() - 1], in_url.trim_start_matches("?=")];
        self.0.extend(spellings.into_iter().filter(|text| !text.is_empty()).map(String::from));
        self.0.sort_by(|a, b| b.len().cmp(&a.len()).then(a.cmp(b)));
        self.0.dedup();
    }

    pub fn hide(&self, text: &str) -> String {
        self.0.iter().fold(text.into(), |text, secret| text.replace(secret, "***"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_reads_the_same_however_it_was_saved_and_is_hidden_in_each_spelling() {
        let values = [("password", "\u{feff}a\"b/c\r\n"), ("username", "admin")];
        let keys = Keys::new("here".into(), values.map(|(key, text)| (key.into(), text.into())).into());
        assert_eq!(keys.text("password"), Ok("a\"b/c"));
        assert_eq!(keys.secrets().hide(r#"admin a"b/c "a\"b/c" a%22b%2Fc"#), r#"admin *** "***" ***"#);
        assert!(keys.text("token").unwrap_err().message.contains("in here has no `token`"));
    }
}

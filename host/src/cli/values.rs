//! Parsers for the values of flags.

use wharfinger_storage::model::size;
use wharfinger_storage::model::text::choose;

pub fn positive_size(text: &str) -> Result<u64, String> {
    size::check_unit(text)?;
    Some(size::parse(text)?).filter(|bytes| *bytes > 0).ok_or_else(|| "it must be more than zero".into())
}

pub fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.trim().into(), value.into())).ok_or("write it as KEY=VALUE")
}

pub fn access_mode(text: &str) -> Result<&'static str, String> {
    let modes =
        [("RWO", "ReadWriteOnce"), ("ROX", "ReadOnlyMany"), ("RWX", "ReadWriteMany"), ("RWOP", "ReadWriteOncePod")];
    choose(text, &[modes.map(|(_, long)| (long, long)), modes].concat())
}

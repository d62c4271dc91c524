//! Reading what people type, and quoting what strangers send.

use sha2::{Digest, Sha256};

/// Says that `name` is unknown, and which of `known` was probably meant.
pub fn unknown<'a>(what: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let name = clip(name, 100);
    let known: Vec<&str> = known.into_iter().collect();
    let likeness = |other: &str| strsim::jaro_winkler(&name.to_lowercase(), &other.to_lowercase());
    match known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        Some(nearest) if likeness(nearest) >= 0.75 => {
            format!("unknown {what} {name:?}: did you mean {:?}?", clip(nearest, 100))
        }
        Some(_) => format!("unknown {what} {name:?}: use one of {}", clip(&known.join(", "), 600)),
        None => format!("unknown {what} {name:?}: none is accepted here"),
    }
}

/// Finds `value` among named choices, whatever its letter case.
pub fn choose<T: Copy>(value: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(value.trim()));
    found.map(|(_, choice)| *choice).ok_or_else(|| unknown("value", value, choices.iter().map(|(name, _)| *name)))
}

pub fn comma_list(text: &str) -> impl Iterator<Item = &str> {
    text.split(',').map(str::trim).filter(|item| !item.is_empty())
}

/// One printable line of at most `most` bytes.
pub fn clip(text: &str, most: usize) -> String {
    let (kept, tail) = match text.len() > most {
        true => (&text[..text.floor_char_boundary(most.saturating_sub(3))], "..."),
        false => (text, ""),
    };
    kept.replace(char::is_control, " ") + tail
}

pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    format!("{:x}", Sha256::digest(bytes))
}

/// Whether a path means the same to every tool and file format.
pub fn is_plain_path(path: &str) -> bool {
    path.chars().all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c))
}

/// Whether `name` is lower-case letters, digits, `-` and `.`, as most Kubernetes names are.
pub fn is_dns_name(name: &str) -> bool {
    let is_label = |label: &str| {
        !label.is_empty()
            && !label.starts_with('-')
            && !label.ends_with('-')
            && label.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-')
    };
    name.len() <= 253 && name.split('.').all(is_label)
}

/// Whether a CSI driver and its CSIDriver may have this name.
pub fn is_driver_name(name: &str) -> bool {
    name.len() <= 63 && is_dns_name(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_nearest_name_is_suggested() {
        let known = ["pathPattern", "onDelete", "mode"];
        assert_eq!(unknown("key", "pathpatern", known), r#"unknown key "pathpatern": did you mean "pathPattern"?"#);
        assert_eq!(unknown("key", "zzz", known), r#"unknown key "zzz": use one of pathPattern, onDelete, mode"#);
    }

    #[test]
    fn long_names_make_no_long_message() {
        let long = "a".repeat(10_000);
        for name in ["z", &long] {
            assert!(unknown("parameter", name, [&*long]).len() < 1024);
        }
    }

    #[test]
    fn clipping_keeps_whole_characters_and_drops_control_ones() {
        assert_eq!(clip("ééééé", 8), "éé...");
        assert_eq!(clip("a\n\u{1b}b", 8), "a  b");
    }
}

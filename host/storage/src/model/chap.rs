//! Mutual CHAP credentials. They have no `Debug` and no `Display`, so that none can reach a log.

/// The initiator's name and password, then the target's.
#[derive(Clone, PartialEq, Eq)]
pub struct Chap(pub [String; 4]);

impl Chap {
    /// As open-iscsi and kubelet name the four.
    pub const KEYS: [&str; 4] = [
        "node.session.auth.username",
        "node.session.auth.password",
        "node.session.auth.username_in",
        "node.session.auth.password_in",
    ];

    /// From a Secret's values, by their keys.
    pub fn from_secret<'a>(value_of: impl Fn(&str) -> Option<&'a str>) -> Option<Self> {
        Self::from_parts(Self::KEYS.map(|key| Some(value_of(key)?.trim_end_matches('\n').into())))
    }

    /// Each part starts with a letter: LIO drops a leading `0b` or `0x` from the name in a login, and then refuses it.
    pub fn random() -> Self {
        Self(std::array::from_fn(|_| format!("w{}", &uuid::Uuid::new_v4().simple().to_string()[1..])))
    }

    /// `None` unless all four are there, and short enough that the kernel will not cut them.
    pub fn from_parts(parts: [Option<String>; 4]) -> Option<Self> {
        let parts = parts.map(Option::unwrap_or_default);
        parts.iter().all(|part| (1..=255).contains(&part.len())).then_some(Self(parts))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_random_part_looks_like_an_encoded_number_or_repeats() {
        let parts: std::collections::HashSet<_> = (0..2000).flat_map(|_| Chap::random().0).collect();
        assert_eq!(parts.len(), 8000);
        assert!(parts.iter().all(|part| part.len() == 32 && !part.starts_with("0b") && !part.starts_with("0x")));
    }
}

//! Mutual CHAP credentials. They have no `Debug` and no `Display`, so that none can reach a log.

/// The initiator's name and password, then the target's.
#[derive(Clone, PartialEq, Eq)]
pub struct Chap(pub [String; 4]);

impl Chap {
    pub fn random() -> Self {
        Self(std::array::from_fn(|_| uuid::Uuid::new_v4().simple().to_string()))
    }

    /// `None` unless all four are there, and short enough that the kernel will not cut them.
    pub fn from_parts(parts: [Option<String>; 4]) -> Option<Self> {
        let parts = parts.map(Option::unwrap_or_default);
        parts.iter().all(|part| (1..=255).contains(&part.len())).then_some(Self(parts))
    }
}

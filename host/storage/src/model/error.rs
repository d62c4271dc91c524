//! An error that says what to do next.

use std::{fmt, io};

/// The WIT's `error-kind`, where each is explained.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Invalid,
    Unsupported,
    NoSpace,
    Failed,
    Retry,
    Busy,
    Missing,
    Pending,
    Denied,
}

impl Kind {
    /// Whether the work is known to have stopped, so that a provision may be undone.
    pub fn is_final(self) -> bool {
        !matches!(self, Self::Retry | Self::Busy | Self::Pending)
    }

    /// Whether only a change to the claim, class, config or plugin can help.
    pub fn waits_for_change(self) -> bool {
        matches!(self, Self::Invalid | Self::Unsupported | Self::Denied)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Invalid => "invalid",
            Self::Unsupported => "unsupported",
            Self::NoSpace => "no-space",
            Self::Failed => "failed",
            Self::Retry => "retry",
            Self::Busy => "busy",
            Self::Missing => "missing",
            Self::Pending => "pending",
            Self::Denied => "denied",
        }
    }

    pub fn error(self, message: impl Into<String>) -> Error {
        Error { kind: self, message: message.into(), cause: None }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    pub kind: Kind,
    pub message: String,
    pub cause: Option<Cause>,
}

/// The failures that a caller has to tell from others of their kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// A volume group has too few free extents.
    NoExtents,
    /// A plugin was stopped at its limit of host calls.
    TooManyHostCalls,
    /// A plugin was stopped because other calls hold the memory that it asked for.
    NoMemory,
    /// Another volume or share has the path that was asked for.
    PathTaken,
    /// A request to the API server failed, which says nothing of the storage.
    ApiServer,
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub fn because(self, cause: Cause) -> Self {
        Self { cause: Some(cause), ..self }
    }

    /// See [`IoResult::during`].
    pub fn during(step: impl fmt::Display, error: &io::Error) -> Self {
        let full = matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded);
        if full { Kind::NoSpace } else { Kind::Retry }.error(format!("cannot {step}: {error}"))
    }

    /// Refuses what no plugin may do, whatever its grants.
    pub fn misuse(action: impl fmt::Display) -> Self {
        Kind::Denied.error(format!("a plugin may not {action}: fix the plugin"))
    }

    /// Refuses what the config does not grant, and shows the entry that would grant it.
    pub fn ungranted(backend: &str, grant: &str, example: &str) -> Self {
        Kind::Denied.error(format!(
            "backend {backend} is not granted this. To allow it, add to the config, under backends.{backend}.grants: \
             {grant}: {example}"
        ))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

pub trait IoResult<T>: Sized {
    fn into_io(self) -> io::Result<T>;

    /// Names the step that failed. Unless the disk is full, the outcome counts as unknown.
    fn during(self, step: impl fmt::Display) -> Result<T> {
        self.into_io().map_err(|error| Error::during(step, &error))
    }

    /// Turns "no such file", and only that, into `None`.
    fn if_found(self) -> io::Result<Option<T>> {
        match self.into_io() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            other => other.map(Some),
        }
    }
}

impl<T, E: Into<io::Error>> IoResult<T> for Result<T, E> {
    fn into_io(self) -> io::Result<T> {
        self.map_err(Into::into)
    }
}

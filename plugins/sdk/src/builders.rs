//! Chainable forms of the WIT's setters.

use crate::{AccessMode, Description, Error, ErrorKind, Outcome, Parameter, Scope, Source, VolumeMode};

impl AccessMode {
    pub const ALL: [Self; 4] = [Self::ReadWriteOnce, Self::ReadOnlyMany, Self::ReadWriteMany, Self::ReadWriteOncePod];
}

impl Description {
    pub fn with_access_modes(self, modes: impl IntoIterator<Item = AccessMode>) -> Self {
        modes.into_iter().for_each(|mode| self.add_access_mode(mode));
        self
    }

    pub fn with_volume_modes(self, modes: impl IntoIterator<Item = VolumeMode>) -> Self {
        modes.into_iter().for_each(|mode| self.add_volume_mode(mode));
        self
    }

    pub fn with_parameters(self, parameters: impl IntoIterator<Item = Parameter>) -> Self {
        parameters.into_iter().for_each(|parameter| self.add_parameter(parameter));
        self
    }

    pub fn with_scope(self, scope: Scope) -> Self {
        self.set_scope(scope);
        self
    }

    /// Names a grant that the plugin uses if it is given.
    pub fn wanting(self, grant: &str, example: &str) -> Self {
        self.want_grant(grant, example);
        self
    }

    /// Names a grant without which the plugin cannot work. `example` is its value, in YAML.
    pub fn needing(self, grant: &str, example: &str) -> Self {
        self.need_grant(grant, example);
        self
    }
}

impl Parameter {
    pub fn with_default(self, value: &str) -> Self {
        self.set_default(value);
        self
    }

    pub fn with_choices(self, values: &[&str]) -> Self {
        self.set_choices(&values.iter().map(ToString::to_string).collect::<Vec<_>>());
        self
    }
}

impl Outcome {
    pub fn with_source(self, source: Source) -> Self {
        self.set_source(source);
        self
    }

    pub fn with_node_step(self) -> Self {
        self.need_node_step();
        self
    }
}

impl Error {
    /// The request is wrong, and trying again will not help.
    pub fn invalid(message: impl AsRef<str>) -> Self {
        Self::new(ErrorKind::Invalid, message.as_ref())
    }
}

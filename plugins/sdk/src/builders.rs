//! Chainable forms of the WIT's setters.

use crate::{
    AccessMode, Description, Error, ErrorKind, Outcome, Parameter, Reply, Result, Room, Scope, Source, Template,
    VolumeMode,
};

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

    pub fn with_templates(self, templates: impl IntoIterator<Item = Template>) -> Self {
        templates.into_iter().for_each(|template| self.add_template(template));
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

    /// A name that an earlier version gave it. The plugin reads it under its present name alone.
    pub fn renamed_from(self, name: &str) -> Self {
        self.add_former_name(name);
        self
    }

    /// It still works. `advice` tells an operator what to do instead.
    pub fn deprecated(self, advice: &str) -> Self {
        self.set_deprecated(advice);
        self
    }
}

impl Template {
    pub fn with_values(self, names: &[&str]) -> Self {
        names.iter().for_each(|name| self.add_value(name));
        self
    }

    pub fn optional(self) -> Self {
        self.set_optional();
        self
    }
}

impl Room {
    /// From what a tool such as `df` printed: its only two numbers are the bytes that are free, and the bytes in all.
    pub fn parse(printed: &str) -> Result<Self> {
        match printed.split_whitespace().filter_map(|word| word.parse().ok()).collect::<Vec<_>>()[..] {
            [free, total] => Ok(Self::new(free, total)),
            _ => Err(Error::new(
                ErrorKind::Failed,
                "the template must print the bytes that are free, and in all: correct it",
            )),
        }
    }
}

impl Reply {
    /// A picked field that must be a whole number.
    pub fn number(&self, name: &str) -> Result<u64> {
        let lack = || {
            Error::new(
                ErrorKind::Failed,
                &format!("the reply has no number as `{name}`: correct the template's `pick`"),
            )
        };
        self.field(name).and_then(|text| text.parse().ok()).ok_or_else(lack)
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

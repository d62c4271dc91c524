//! The resources that `describe` builds.

use wasmtime::Result;
use wasmtime::component::Resource;
use wharfinger_storage::model::description::{Description, GrantUse, Parameter, TemplateUse};
use wharfinger_storage::model::text::clip;

use super::bindings::wit::types::{self, AccessMode, Scope, VolumeMode};
use crate::runtime::guest::Guest;

impl types::HostParameter for Guest {
    fn new(&mut self, name: String, help: String) -> Result<Resource<Parameter>> {
        let parameter = Parameter { name: self.keep(name)?, help: self.keep(clip(&help, 1024))?, ..Default::default() };
        Ok(self.table.push(parameter)?)
    }

    fn set_default(&mut self, parameter: Resource<Parameter>, value: String) -> Result<()> {
        self.table.get_mut(&parameter)?.default = Some(self.keep(value)?);
        Ok(())
    }

    fn set_choices(&mut self, parameter: Resource<Parameter>, values: Vec<String>) -> Result<()> {
        let choices = values.into_iter().map(|value| self.keep(value)).collect::<Result<_>>()?;
        self.table.get_mut(&parameter)?.choices = choices;
        Ok(())
    }

    fn add_former_name(&mut self, parameter: Resource<Parameter>, name: String) -> Result<()> {
        let name = self.keep(name)?;
        self.table.get_mut(&parameter)?.former_names.push(name);
        Ok(())
    }

    fn set_deprecated(&mut self, parameter: Resource<Parameter>, advice: String) -> Result<()> {
        self.table.get_mut(&parameter)?.deprecated = Some(self.keep(clip(&advice, 256))?);
        Ok(())
    }

    fn drop(&mut self, parameter: Resource<Parameter>) -> Result<()> {
        self.discard(parameter)
    }
}

impl types::HostTemplate for Guest {
    fn new(&mut self, name: String, effect: String) -> Result<Resource<TemplateUse>> {
        let (name, effect) = (self.keep(clip(&name, 64))?, self.keep(clip(&effect, 64))?);
        Ok(self.table.push(TemplateUse { name, effect, values: Vec::new(), required: true })?)
    }

    fn add_value(&mut self, template: Resource<TemplateUse>, name: String) -> Result<()> {
        let name = self.keep(clip(&name, 64))?;
        self.table.get_mut(&template)?.values.push(name);
        Ok(())
    }

    fn set_optional(&mut self, template: Resource<TemplateUse>) -> Result<()> {
        self.table.get_mut(&template)?.required = false;
        Ok(())
    }

    fn drop(&mut self, template: Resource<TemplateUse>) -> Result<()> {
        self.discard(template)
    }
}

const MAX_EXAMPLE_BYTES: usize = 8 << 10;

type This = Resource<Description>;

impl Guest {
    fn add_grant(&mut self, this: &This, name: String, example: String, required: bool) -> Result<()> {
        // It may be YAML of several lines.
        let example = example[..example.floor_char_boundary(MAX_EXAMPLE_BYTES)].into();
        let grant = GrantUse { name: self.keep(clip(&name, 64))?, example: self.keep(example)?, required };
        self.table.get_mut(this)?.grants.push(grant);
        Ok(())
    }
}

fn add_once<T: PartialEq>(list: &mut Vec<T>, item: T) {
    if !list.contains(&item) {
        list.push(item);
    }
}

impl types::HostDescription for Guest {
    fn new(&mut self, name: String, version: String, summary: String) -> Result<This> {
        let (name, version, summary) = (clip(&name, 64), clip(&version, 64), clip(&summary, 256));
        Ok(self.table.push(Description { name, version, summary, ..Default::default() })?)
    }

    fn set_scope(&mut self, this: This, scope: Scope) -> Result<()> {
        self.table.get_mut(&this)?.scope = scope.into();
        Ok(())
    }

    fn add_access_mode(&mut self, this: This, mode: AccessMode) -> Result<()> {
        add_once(&mut self.table.get_mut(&this)?.access_modes, mode.into());
        Ok(())
    }

    fn add_volume_mode(&mut self, this: This, mode: VolumeMode) -> Result<()> {
        add_once(&mut self.table.get_mut(&this)?.volume_modes, mode.into());
        Ok(())
    }

    fn need_grant(&mut self, this: This, name: String, example: String) -> Result<()> {
        self.add_grant(&this, name, example, true)
    }

    fn want_grant(&mut self, this: This, name: String, example: String) -> Result<()> {
        self.add_grant(&this, name, example, false)
    }

    fn add_parameter(&mut self, this: This, parameter: Resource<Parameter>) -> Result<()> {
        let parameter = self.table.delete(parameter)?;
        self.table.get_mut(&this)?.parameters.push(parameter);
        Ok(())
    }

    fn add_template(&mut self, this: This, template: Resource<TemplateUse>) -> Result<()> {
        let template = self.table.delete(template)?;
        self.table.get_mut(&this)?.templates.push(template);
        Ok(())
    }

    fn accept_unknown_parameters(&mut self, this: This) -> Result<()> {
        self.table.get_mut(&this)?.accepts_unknown_parameters = true;
        Ok(())
    }

    fn drop(&mut self, this: This) -> Result<()> {
        self.discard(this)
    }
}

//! Asks a plugin what it makes of parameter values, before any claim has them.
//!
//! A claim never waits for this. Its `provision` is the judge, and fails in the same words.

use wharfinger_storage::config::Problem;
use wharfinger_storage::model::description::Description;
use wharfinger_storage::model::error::{Kind, Result};
use wharfinger_storage::model::parameters::{self, CLAIM_PARAMETERS};
use wharfinger_storage::model::request::Parameters;
use wharfinger_storage::model::text::comma_list;

use super::loaded::Backend;
use crate::runtime::Refusal;

impl Backend {
    /// What the plugin refuses of the config's defaults. What it misses among them, a class may yet give.
    pub async fn refused_defaults(&self) -> Result<Vec<Problem>> {
        let (about, defaults) = (self.description()?, self.config.defaults());
        let problem = |Refusal { parameter, message }| {
            self.config.default_problem(defaults.keys().find(|name| about.present_name(name) == parameter)?, message)
        };
        Ok(self.refusals(defaults.clone()).await?.into_iter().filter_map(problem).collect())
    }

    /// What the plugin refuses of a class's parameters, laid over the defaults.
    pub async fn refused_in_class(&self, class: &Parameters) -> Result<Vec<String>> {
        let about = self.description()?;
        let defaults = parameters::under_present_names(about, &self.config.defaults());
        let class = parameters::under_present_names(about, &self.config.class_match.parameters(class));
        let given: Parameters = defaults.clone().into_iter().chain(class.clone()).collect();
        let for_claims = given.get(CLAIM_PARAMETERS).cloned().unwrap_or_default();
        let mut problems = Vec::new();
        for Refusal { parameter, message } in self.refusals(given).await? {
            if class.contains_key(&parameter) {
                problems.push(message);
            } else if defaults.contains_key(&parameter) {
                problems.push(format!("in the config, under backends.{}.defaults: {message}", self.config.name));
            } else if !comma_list(&for_claims).any(|name| about.present_name(name) == parameter) {
                problems.push(message);
            }
        }
        Ok(problems)
    }

    fn description(&self) -> Result<&Description> {
        self.plugin.as_ref().map(|plugin| &plugin.description).map_err(Clone::clone)
    }

    async fn refusals(&self, mut given: Parameters) -> Result<Vec<Refusal>> {
        let plugin = self.plugin.as_ref().map_err(Clone::clone)?;
        let (about, none) = (&plugin.description, Parameters::new());
        // The description alone shows what is wrong with the others, and they must not hide a second mistake.
        given.retain(|name, value| {
            parameters::check(about, name, value).is_ok() && !self.config.class_match.only_picks(name, about)
        });
        let given = parameters::under_present_names(about, &given);
        let resolved =
            parameters::resolve(about, &none, &given, &none).map_err(|problem| Kind::Invalid.error(problem))?;
        plugin.check_parameters(&resolved.for_plugin, &self.config).await
    }
}

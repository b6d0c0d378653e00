//! The provider registry: which driver runs a load balancer.

use lbctl_api::link::{Effect, Forecast};
use lbctl_api::model::{Provider, Tree};
use lbctl_api::text::quoted;
use lbctl_api::value::Text;
use lbctl_api::{Error, Result};

pub struct Providers(Vec<Provider>, Vec<Forecast>);

impl Providers {
    pub fn new(entries: Vec<(Provider, Forecast)>) -> Self {
        let (providers, forecasts) = entries.into_iter().unzip();
        Self(providers, forecasts)
    }

    /// What going from one tree to the other would take.
    pub fn forecast(&self, before: Option<&Tree>, after: Option<&Tree>) -> Effect {
        let name = after.or(before).map(|tree| tree.loadbalancer.spec.provider.as_str());
        let entry =
            self.0.iter().zip(&self.1).find(|(provider, _)| Some(provider.name.as_str()) == name);
        entry.map(|(_, forecast)| forecast(before, after)).unwrap_or_default()
    }

    pub fn all(&self) -> &[Provider] {
        &self.0
    }

    /// An empty name picks the default.
    pub fn get(&self, name: &Text) -> Result<&Provider> {
        let name = name.as_str();
        let is_wanted = |provider: &&Provider| {
            provider.name.eq_ignore_ascii_case(name) || (name.is_empty() && provider.default)
        };
        self.0.iter().find(is_wanted).ok_or_else(|| {
            let names: Vec<_> = self.0.iter().map(|provider| provider.name.as_str()).collect();
            Error::invalid("provider", format!("{} is not a provider", quoted(name)))
                .hint(format!("use one of {}", names.join(", ")))
        })
    }
}

//! The provider registry: which driver runs a load balancer.

use lbctl_api::model::Provider;
use lbctl_api::text::quoted;
use lbctl_api::value::Text;
use lbctl_api::{Error, Result};

pub struct Providers(Vec<Provider>);

impl Providers {
    pub fn new(providers: Vec<Provider>) -> Self {
        Self(providers)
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

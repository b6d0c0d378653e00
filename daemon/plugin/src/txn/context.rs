//! What a change may consult beside the state.

use std::sync::Arc;

use lbctl_api::value::HostName;

use super::providers::Providers;
use crate::observed::Observations;

pub struct Context {
    pub observed: Arc<Observations>,
    pub providers: Providers,
    pub scheduler: Box<dyn Scheduler>,
    pub acme: AcmeAbility,
}

/// What this lbd's settings let it ask of an ACME authority.
#[derive(Default)]
pub struct AcmeAbility {
    pub directory: String,
    pub accepts_terms: bool,
    pub can_change_dns: bool,
}

/// An agent that is fit to run the load balancer.
#[derive(Debug)]
pub struct Candidate {
    pub host: HostName,
    /// The number of load balancers bound to the agent. Unlike reported load, this already includes
    /// the latest placement.
    pub bindings: usize,
}

pub trait Scheduler: Send + Sync {
    fn choose<'a>(&self, candidates: &'a [Candidate]) -> Option<&'a Candidate>;
}

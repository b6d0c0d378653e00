//! Chooses the agent that runs a load balancer.

use lbctl_api::model::*;
use lbctl_api::text::some_of;
use lbctl_api::value::HostName;
use lbctl_api::{Error, Result};

use super::records::AgentRecord;
use super::state::State;
use super::txn::Context;

/// An agent that is fit to run the load balancer.
#[derive(Debug)]
pub struct Candidate {
    pub host: HostName,
    /// Stored bindings, which unlike reported load already count the previous choice.
    pub bindings: usize,
}

pub trait Scheduler: Send + Sync {
    fn choose<'a>(&self, candidates: &'a [Candidate]) -> Option<&'a Candidate>;
}

pub struct LeastLoaded;

impl Scheduler for LeastLoaded {
    fn choose<'a>(&self, candidates: &'a [Candidate]) -> Option<&'a Candidate> {
        candidates.iter().min_by_key(|candidate| (candidate.bindings, &candidate.host))
    }
}

pub(super) fn place(
    state: &State,
    context: &Context,
    tree: &Tree,
    provider: &Provider,
) -> Result<HostName> {
    let (mut candidates, mut refusals) = (Vec::new(), Vec::new());
    for agent in state.agents.values() {
        let host = &agent.host;
        match check_fit(context, agent, provider)
            .and_then(|()| check_ports_are_free(state, tree, host))
        {
            Ok(()) => candidates
                .push(Candidate { host: host.clone(), bindings: state.bound_to(host).count() }),
            Err(refusal) => refusals.push(refusal),
        }
    }
    if let Some(chosen) = context.scheduler.choose(&candidates) {
        return Ok(chosen.host.clone());
    }
    let none = format!("no agent can run {}", tree.loadbalancer.title());
    Err(match refusals.as_slice() {
        [] => Error::conflict(format!("{none}: none has registered"))
            .hint("start lbd without --no-agent"),
        [only] if only.field.is_some() => only.clone(),
        [only] => Error { message: format!("{none}: {only}"), ..only.clone() },
        several => {
            Error::conflict(format!("{none}: {}", some_of(several.iter().map(Error::to_string))))
                .hint("see `lbctl agent list`")
        }
    })
}

pub(super) fn check_fit(context: &Context, agent: &AgentRecord, provider: &Provider) -> Result<()> {
    let host = &agent.host;
    let unfit = |problem: String, hint: String| {
        Err(Error::conflict(format!("agent {host} {problem}")).hint(hint))
    };
    match context.live.pulse(host).filter(|pulse| pulse.is_alive()) {
        None => unfit("is dead".into(), format!("start lbd on {host}")),
        Some(_) if !agent.settings.admin_state_up => {
            unfit("is disabled".into(), format!("run `lbctl agent enable {host}`"))
        }
        Some(pulse) if !pulse.state.device_drivers.contains(&provider.driver) => {
            unfit(format!("has no {} driver", provider.driver), "see `lbctl provider list`".into())
        }
        Some(_) => Ok(()),
    }
}

/// Disabled listeners count too, so that enabling one can never collide.
pub(super) fn check_ports_are_free(state: &State, tree: &Tree, host: &HostName) -> Result<()> {
    let lb = &tree.loadbalancer;
    let is_wanted =
        |port| tree.listeners.iter().any(|listener| listener.spec.protocol_port == port);
    for other in state.listeners.iter().filter(|other| is_wanted(other.spec.protocol_port)) {
        let owner = state.get(other.spec.loadbalancer_id);
        let Some(owner) =
            owner.filter(|owner| owner.id != lb.id && state.agents_of(owner.id).contains(host))
        else {
            continue;
        };
        if let Some(held) =
            owner.spec.vips().find(|held| lb.spec.vips().any(|vip| vip.overlaps(*held)))
        {
            let address = held.with_port(other.spec.protocol_port);
            let problem =
                format!("{address} on {host} is taken by {} of {}", other.title(), owner.title());
            return Err(Error::conflict(problem)
                .field("protocol_port")
                .hint("choose another address or port, or delete that listener"));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fewest_bindings_win_and_ties_go_by_name() {
        let candidate = |host: &str, bindings| Candidate { host: host.parse().unwrap(), bindings };
        let candidates = [candidate("a", 3), candidate("c", 1), candidate("b", 1)];
        assert_eq!(LeastLoaded.choose(&candidates).unwrap().host.as_str(), "b");
    }
}

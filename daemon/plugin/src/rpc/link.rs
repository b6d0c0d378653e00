//! The plugin's side of the link to agents.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Arc;

use async_trait::async_trait;
use lbctl_api::link::*;
use lbctl_api::model::{AgentState, Event, EventKind, Finding, LbId, Tree};
use lbctl_api::value::HostName;
use lbctl_api::{Error, ErrorKind, Result};

use crate::commit::Writer;
use crate::observed::{name_is_held, status_events};
use crate::ops::{features, handover, placement};
use crate::state::{AgentRecord, State};
use crate::txn::{Caller, Context, Txn};

/// A handle that answers agents.
#[derive(Clone)]
pub struct Link {
    pub(crate) writer: Writer,
    pub(crate) context: Arc<Context>,
}

impl Link {
    /// `credential` is the hash of the token that the agent showed, if it came over TLS.
    pub(crate) async fn beat(
        &self,
        mut beat: Heartbeat,
        credential: Option<String>,
    ) -> Result<HeartbeatReply> {
        let (host, start_flag, (oldest, newest)) =
            (beat.host.clone(), beat.start_flag, beat.protocols);
        let protocol = newest.min(PROTOCOL);
        if protocol < oldest.max(OLDEST_PROTOCOL) {
            let problem = format!(
                "the agent speaks protocols {oldest} to {newest}, and the plugin {OLDEST_PROTOCOL} to {PROTOCOL}"
            );
            return Err(
                Error::new(ErrorKind::Unsupported, problem).hint("upgrade the older of the two")
            );
        }
        let known = self.writer.state().agents.get(&host).cloned();
        if known.as_ref().and_then(|agent| agent.credential.as_ref()) != credential.as_ref() {
            return Err(name_is_held(&host));
        }
        let observed = &self.context.observed;
        let witnesses = observed.segments.witnesses_for(&host, &beat.state.networks);
        self.judge_networks(&mut beat);
        let offered = |it: &AgentState| (it.networks.clone(), it.bgp_ip_versions.clone());
        let is_news =
            observed.agents.living(&host).is_some_and(|it| offered(&it) != offered(&beat.state));
        let (session, probes) = observed.agents.beat(beat)?;
        if is_news {
            observed.note_outside_change();
        }
        if start_flag || known.is_none() {
            tracing::info!(%host, "agent registered");
            let register = move |txn: &mut Txn| {
                let agent = txn
                    .state()
                    .agents
                    .get(&host)
                    .cloned()
                    .unwrap_or(AgentRecord::new(host.clone(), txn.now));
                if agent.credential != credential {
                    return Err(name_is_held(&host));
                }
                txn.log(match agent.lost_at {
                    Some(_) => Event::new(EventKind::AgentBack, format!("agent {host} is back")),
                    None => Event::new(EventKind::AgentStarted, format!("agent {host} started")),
                })?;
                txn.put_agent(AgentRecord { started_at: txn.now, lost_at: None, ..agent })
            };
            self.writer.commit(Caller::Daemon, None, register).await?;
        }
        let admin_state_up = known.is_none_or(|agent| agent.settings.admin_state_up);
        Ok(HeartbeatReply {
            admin_state_up,
            protocol,
            session,
            down_time: self.context.observed.agents.down_time.into(),
            probes,
            witnesses,
        })
    }

    /// Takes the networks that the host is cut off from out of those that it offers.
    fn judge_networks(&self, Heartbeat { host, heard, state, .. }: &mut Heartbeat) {
        let (observed, now) = (&self.context.observed, self.context.observed.agents.now());
        let recent = now.saturating_sub(observed.agents.down_time / 4);
        for name in observed.segments.record(host, heard, [recent, now]) {
            if state.networks.extract_if(.., |it| *it == name).count() > 0 {
                state.findings.push(Finding::wrong(
                    "networks",
                    format!(
                        "nothing on network {name} answers it, although other hosts get answers"
                    ),
                    "check the host's switch port, its VLAN, and the ports of its bridge",
                ));
            }
        }
    }

    /// A change of health is saved with its event, so that a cold start knows who was down.
    fn log(&self, id: LbId, events: Vec<Event>) {
        let mut has_turned = false;
        for event in events
            .iter()
            .filter(|event| matches!(event.kind, EventKind::MemberDown | EventKind::MemberUp))
        {
            has_turned = true;
            tracing::info!(lb = event.loadbalancer_name.as_deref(), "{}", event.message);
        }
        if !events.is_empty() {
            self.writer.commit_in_background(move |txn| {
                if has_turned && txn.state().get(id).is_some() {
                    txn.put_checkpoint(id, txn.context.observed.get(id).checkpoint.clone())?;
                }
                events.into_iter().try_for_each(|event| txn.log(event))
            });
        }
    }

    fn take_report(&self, host: &HostName, mut report: StateReport) {
        let (state, id) = (self.writer.state(), report.loadbalancer);
        let before = self.context.observed.get(id);
        let Some(lb) = state.get(id).filter(|_| before.hosts.contains_key(host)) else { return };
        // An agent that lacks a feature is sent no desired state, so it cannot report this failure
        // itself.
        if let Err(error) = features::check_agent(&state, &self.context, host, lb) {
            report.outcome = Some(refused(&state, id, report.ticket, &error));
        }
        let outcome = report.outcome.clone();
        self.context.observed.update(id, |known| {
            known.record(host, report);
            known.checkpoint.keep_listeners(|listener| state.get(listener).is_some());
        });
        self.log(
            id,
            status_events(
                &state,
                lb,
                [&before, &self.context.observed.get(id)],
                (host, outcome.as_ref()),
            ),
        );
        // Wake hosts only on progress. Otherwise a failing host's reports would wake it in a loop.
        if (state.moving.contains(&id)
            || state.deployments.get(&id).is_some_and(|it| it.is_routed()))
            && self.context.observed.get(id).status_version != before.status_version
        {
            handover::wake_moving(&self.context.observed, &state, id);
        }
    }
}

/// The outcome of a revision that was never sent to its agent.
fn refused(state: &State, id: LbId, ticket: Ticket, error: &Error) -> Outcome {
    let mut stuck = BTreeSet::from([id.uuid()]);
    stuck.extend(state.tree(id).iter().flat_map(Tree::ids));
    let reason = format!("{error}; {}", error.hint.as_deref().unwrap_or_default());
    Outcome {
        ticket,
        revision: state.revision(id),
        effect: Effect::Nothing,
        failure: Some(Failure { reason, stuck }),
        duty: Duty::Serve,
        is_parked: false,
        repair: None,
    }
}

#[async_trait]
impl PluginLink for Link {
    async fn heartbeat(&self, heartbeat: Heartbeat) -> Result<HeartbeatReply> {
        self.beat(heartbeat, None).await
    }

    async fn assignments(&self, host: &HostName) -> Result<Vec<Assignment>> {
        let state = self.writer.state();
        let evicted = state.agents.get(host).into_iter().flat_map(|agent| &agent.evicted);
        let assignment = |loadbalancer| {
            let steady = state.deployments.get(&loadbalancer).filter(|it| it.is_steady_on(host));
            Assignment { loadbalancer, revision: steady.map(|it| it.revision) }
        };
        Ok(state.hosted_by(host).chain(evicted.copied()).map(assignment).collect())
    }

    async fn orders(&self, host: &HostName, id: LbId) -> Result<DesiredState> {
        handover::desired_state(&self.writer.snapshots, &self.context, host, id)
    }

    async fn changes(&self, host: &HostName, id: LbId, revision: u64) -> Result<Changes> {
        match handover::patch(&self.writer.snapshots, &self.context, host, id, revision) {
            Some(patch) => Ok(Changes::Patch(patch)),
            None => self.orders(host, id).await.map(Changes::Whole),
        }
    }

    async fn report_patch(&self, host: &HostName, report: PatchReport) -> Result<()> {
        let (state, observed, id) =
            (self.writer.state(), &self.context.observed, report.loadbalancer);
        let Some(lb) = state.get(id) else { return Ok(()) };
        if observed.get(id).hosts.get(host).is_none_or(|it| it.is_stale || it.observation.is_none())
        {
            return Err(Error::conflict("the plugin has no report for this one to add to"));
        }
        let (ids, outcome) =
            (Vec::from_iter(report.members.keys().copied()), report.outcome.clone());
        let before = observed.get(id).about(&ids);
        observed.update(id, |known| known.record_patch(host, report));
        let now = observed.get(id).about(&ids);
        self.log(id, status_events(&state, lb, [&before, &now], (host, Some(&outcome))));
        Ok(())
    }

    async fn port_owner(
        &self,
        host: &HostName,
        driver: String,
        address: SocketAddr,
    ) -> Result<Option<LbId>> {
        Ok(handover::port_owner(&self.writer.state(), &self.context, host, &driver, address))
    }

    async fn notices(&self, host: &HostName) -> Result<Vec<Notice>> {
        Ok(self.context.observed.agents.take_notices(host).await)
    }

    async fn report(&self, host: &HostName, report: Report) -> Result<()> {
        let (host, id) = match report {
            Report::State(report) => {
                self.take_report(host, *report);
                return Ok(());
            }
            Report::Searched(id, result) => {
                self.context.observed.searches.answer(host, id, result);
                return Ok(());
            }
            Report::Removed(id) => (host.clone(), id),
        };
        let confirm = move |txn: &mut Txn| {
            txn.is_upkeep = true;
            if txn.state().agents.get(&host).is_some_and(|agent| agent.evicted.contains(&id)) {
                txn.amend_agent(&host, |agent| agent.evicted.retain(|other| *other != id))?;
                // Wake the new host to announce the address again, because clients may have heard
                // both hosts.
                txn.affected.insert(id);
            }
            match txn.state().deployments.get(&id) {
                Some(found)
                    if found.leaving.contains_key(&host)
                        || found.deleting && found.agents.contains(&host) =>
                {
                    placement::release(txn, id, &host)
                }
                Some(found)
                    if !found.agents.contains(&host) && found.addresses.contains_key(&host) =>
                {
                    txn.amend_deployment(id, |it| _ = it.addresses.remove(&host))
                }
                _ => Ok(()),
            }
        };
        self.writer.commit(Caller::Daemon, None, confirm).await.map(drop)
    }
}

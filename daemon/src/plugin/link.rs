//! The plugin's side of the link to agents.

use std::time::Duration;

use async_trait::async_trait;
use lbctl_api::Result;
use lbctl_api::link::*;
use lbctl_api::model::{Event, EventKind, LbId};
use lbctl_api::rpc::AgentSettings;
use lbctl_api::value::HostName;

use super::records::AgentRecord;
use super::{Caller, Plugin};

const NOTICE_PATIENCE: Duration = Duration::from_secs(30);

#[async_trait]
impl PluginLink for Plugin {
    async fn heartbeat(
        &self,
        Heartbeat { host, start_flag, state }: Heartbeat,
    ) -> Result<HeartbeatReply> {
        self.live().beat(&host, state);
        if start_flag || !self.state().agents.contains_key(&host) {
            let name = host.clone();
            self.commit(Caller::Daemon, None, |txn| {
                let now = txn.now;
                let known = txn.state().agents.get(&name).cloned();
                txn.log(match known.as_ref().is_some_and(|agent| agent.lost) {
                    true => Event::new(EventKind::AgentBack, format!("agent {name} is back")),
                    false => Event::new(EventKind::AgentStarted, format!("agent {name} started")),
                })?;
                let (settings, created_at) = known
                    .map_or((AgentSettings::default(), now), |agent| {
                        (agent.settings, agent.created_at)
                    });
                txn.put_agent(AgentRecord {
                    host: name,
                    settings,
                    created_at,
                    started_at: now,
                    lost: false,
                })
            })
            .await?;
            tracing::info!(%host, "agent registered");
        }
        let admin_state_up =
            self.state().agents.get(&host).is_none_or(|agent| agent.settings.admin_state_up);
        Ok(HeartbeatReply { admin_state_up })
    }

    async fn assignments(&self, host: &HostName) -> Result<Vec<LbId>> {
        Ok(self.state().bound_to(host).collect())
    }

    async fn orders(&self, host: &HostName, id: LbId) -> Result<Orders> {
        // Drawn before the snapshot, which therefore holds every change with an earlier ticket.
        let ticket = self.live().ticket();
        let state = self.state();
        // Bound elsewhere may only mean that this host was renamed, so it is no word to stop.
        let deployment = state.deployments.get(&id).filter(|found| found.agents.contains(host));
        let (Some(deployment), Some(tree)) = (deployment, state.tree(id)) else {
            return Ok(if self.live().is_condemned(host, id) {
                Orders::Remove
            } else {
                Orders::Unknown
            });
        };
        if deployment.deleting {
            return Ok(Orders::Remove);
        }
        let driver = self.context.providers.get(&tree.loadbalancer.spec.provider)?.driver.clone();
        Ok(Orders::Run(Desired {
            ticket,
            revision: deployment.revision,
            driver,
            reloads: deployment.reloads,
            tree,
        }))
    }

    async fn notices(&self, host: &HostName) -> Result<Vec<Notice>> {
        Ok(self.live().take_notices(host, NOTICE_PATIENCE).await)
    }

    async fn report(&self, host: &HostName, report: Report) -> Result<()> {
        match report {
            Report::State(report) => {
                let (state, id) = (self.state(), report.loadbalancer);
                if state.agents_of(id).contains(host) {
                    self.log_news(&state, &report);
                    self.live().learn(id, |known| {
                        known.absorb(*report);
                        known.checkpoint.keep_listeners(|listener| state.get(listener).is_some());
                    });
                }
            }
            Report::Removed(id) => {
                let host = host.clone();
                self.commit(Caller::Daemon, None, move |txn| {
                    let deployment = txn.state().deployments.get(&id);
                    if deployment
                        .is_some_and(|found| found.deleting && found.agents.contains(&host))
                    {
                        txn.forget(id);
                    }
                    Ok(())
                })
                .await?;
            }
        }
        Ok(())
    }
}

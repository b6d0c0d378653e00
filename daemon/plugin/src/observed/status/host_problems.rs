//! What is wrong with the hosts of a load balancer.

use lbctl_api::model::ProblemKind::*;
use lbctl_api::model::Severity::{Critical, Warning};
use lbctl_api::model::*;

use super::statuses::Statuses;

impl Statuses<'_> {
    pub(super) fn host_problems(&self, lb: &Record<LoadBalancer>) -> Vec<Problem> {
        let mut problems = Vec::new();
        for host in &self.dead_agents {
            let (severity, fate) = match (self.is_stale, &self.known.move_blocker) {
                (false, _) => (Warning, "its other hosts serve".into()),
                (true, Some(why)) => (Critical, format!("it stays there: {why}")),
                (true, None) => (Critical, "its proxy may still be serving".into()),
            };
            let hint =
                format!("start lbd on {host}, or run `lbctl lb move {}`", self.reference(lb));
            let text = format!("is on agent {host}, which is dead; {fate}");
            problems.push(self.problem((lb, Some(host)), (AgentDead, severity), &text, hint));
        }
        let network = lb.spec.network.as_ref().map(ToString::to_string).unwrap_or_default();
        for host in self.cut_off(&lb.spec) {
            let severity = if self.is_unreachable(&lb.spec) { Critical } else { Warning };
            let text = format!("is on agent {host}, which is cut off from network {network}");
            let hint = format!("see `lbctl agent show {host}`; it moves once another host is free");
            problems.push(self.problem((lb, Some(host)), (NetworkLost, severity), &text, hint));
        }
        if self.is_vip_unheld() {
            let text = format!("has only standbys, so nothing answers at {}", lb.spec.vip_address);
            let hint =
                "read keepalived/*/keepalived.log in lbd's state directory on its hosts".into();
            problems.push(self.problem((lb, None), (AddressUnheld, Critical), &text, hint));
        }
        let wanted = self.deployment.map_or(0, |it| it.wanted_hosts());
        if (1..wanted).contains(&self.agents.len()) {
            let text =
                format!("runs on {} of the {wanted} hosts that it asks for", self.agents.len());
            let hint =
                format!("start or enable an agent on network {network}; see `lbctl agent list`");
            problems.push(self.problem((lb, None), (TooFewHosts, Warning), &text, hint));
        }
        problems
    }
}

//! What is wrong with an agent or its host.

use lbctl_api::model::{AgentView, BgpSession, Problem, ProblemKind, Severity};
use lbctl_api::text::count;

pub fn agent_problems(
    AgentView { host, alive, state, heartbeat_timestamp, .. }: &AgentView,
) -> Vec<Problem> {
    let problem = |kind, message, hint| Problem {
        host: Some(host.clone()),
        ..Problem::new(kind, Severity::Warning, message, hint)
    };
    if !alive {
        let hint = format!("start lbd on {host}, or forget it with `lbctl agent delete {host}`");
        let dead =
            problem(ProblemKind::AgentDead, format!("agent {host} has stopped reporting"), hint);
        return vec![Problem { since: *heartbeat_timestamp, ..dead }];
    }
    let orphans = (!state.orphans.is_empty()).then(|| {
        let orphans = count(state.orphans.len(), "load balancer");
        let fix =
            format!("restore a backup that has them, or stop them with `lbctl agent prune {host}`");
        (format!("it runs {orphans} that the store has no record of"), fix)
    });
    let failed = state.findings.iter().filter(|it| !it.ok);
    let failed = failed.map(|it| (it.message.clone(), it.fix.clone().unwrap_or_default()));
    let (messages, fixes): (Vec<_>, Vec<_>) = failed.chain(orphans).unzip();
    let message = format!("on {host}: {}", messages.join("; "));
    let unfit =
        (!messages.is_empty()).then(|| problem(ProblemKind::HostUnfit, message, fixes.join("; ")));
    let sessions: Vec<_> = state.bgp_sessions.iter().filter_map(session_fault).collect();
    let down = (!sessions.is_empty()).then(|| {
        let hint = "compare the router's settings with --bgp-asn and --bgp-peer".into();
        problem(ProblemKind::BgpSessionDown, format!("on {host}: {}", sessions.join("; ")), hint)
    });
    unfit.into_iter().chain(down).collect()
}

fn session_fault(session: &BgpSession) -> Option<String> {
    let BgpSession { peer, state, error, bfd, .. } = session;
    if session.is_established() {
        let text = format!(
            "BFD with {peer} is down, so that router would be slow to notice this host's death"
        );
        return (*bfd == Some(false)).then_some(text);
    }
    let cause = error.as_ref().map(|it| format!(", {it}")).unwrap_or_default();
    Some(format!("the BGP session with {peer} is down ({state}{cause})"))
}

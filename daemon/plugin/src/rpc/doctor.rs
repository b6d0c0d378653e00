//! The daemon's half of `lbctl doctor`.

use futures_util::future::join_all;
use lbctl_api::model::*;
use lbctl_api::text::{age, count, shell_word};
use lbctl_api::value::{HostName, Timestamp};

use super::call::Handles;
use crate::observed::HostStatus;
use crate::ops::projects;
use crate::state::{Rollout, State};
use crate::txn::Context;

fn of_problem(Problem { kind, severity, message, hint, since, .. }: Problem) -> Finding {
    use ProblemKind::*;
    let check = match kind {
        RequestsFailing | NoPool | NotListening | Other => "traffic",
        MemberSlow | MemberHanging | MemberDown | NoMember | TooFewMembers => "members",
        ConnectionLimit | OpenFileLimit | OldWorkers => "limits",
        ProxySilent | ProxyDrifted => "proxies",
        LogGap => "logs",
        DeployFailed => "deploys",
        CertificateExpiry => "expiry",
        AcmeFailed => "acme",
        DiscoveryFailed => "discovery",
        AgentDead | HostUnfit | TooFewHosts => "agents",
        NetworkLost | AddressUnheld => "networks",
        BgpSessionDown => "bgp",
        StoreUnwritable | StoreFilling | EtcdMemberDead => "store",
        PluginDead => "plugin",
    };
    let message = match kind {
        CertificateExpiry => message,
        _ => format!("{message} (for {})", age(Timestamp::now().since(since))),
    };
    Finding { severity: Some(severity), ..Finding::wrong(check, message, hint) }
}

fn of_agent(agent: &AgentView, findings: &mut Vec<Finding>) {
    let (host, state) = (&agent.host, &agent.state);
    if !agent.alive {
        let silence = age(Timestamp::now().since(agent.heartbeat_timestamp));
        return findings.push(Finding::wrong(
            "agents",
            format!("{host} has been silent for {silence}"),
            format!("start lbd on {host}, or forget it with `lbctl agent delete {host}`"),
        ));
    }
    findings.push(Finding::fine(
        "agents",
        format!("{host} is alive and hosts {}", count(agent.loadbalancers.len(), "load balancer")),
    ));
    if !state.orphans.is_empty() {
        let problem = format!(
            "{host} runs {} that the store has no record of",
            count(state.orphans.len(), "load balancer")
        );
        findings.push(Finding::wrong(
            "agents",
            problem,
            format!("restore a backup that has them, or stop them with `lbctl agent prune {host}`"),
        ));
    }
    findings.extend(state.findings.iter().map(|finding| Finding {
        message: format!("{host}: {}", finding.message),
        ..finding.clone()
    }));
    let of_bgp = agent.problems.iter().filter(|it| it.kind == ProblemKind::BgpSessionDown);
    findings.extend(of_bgp.cloned().map(of_problem));
}

pub async fn doctor(
    Handles { writer, context, controllers, endpoints, .. }: &Handles,
) -> Vec<Finding> {
    let (state, mut findings) = (writer.state(), Vec::new());
    join_all(state.deployments.keys().map(|id| context.observed.refresh(&state, *id))).await;
    let rollouts = state
        .rolling
        .iter()
        .filter_map(|id| state.deployments.get(id))
        .flat_map(|it| it.rollouts.values());
    join_all(
        rollouts.filter(|it| it.needs_client()).map(|it| context.observed.rollouts.settle(it.id)),
    )
    .await;
    state
        .agents
        .values()
        .for_each(|agent| of_agent(&context.observed.agent_view(&state, agent), &mut findings));
    for agent in
        state.agents.values().filter(|agent| !agent.evicted.is_empty() && agent.lost_at.is_some())
    {
        let (host, moved) = (&agent.host, count(agent.evicted.len(), "load balancer"));
        let problem = format!("if {host} is still on, it may answer for {moved} that it has lost");
        findings.push(Finding::wrong(
            "agents",
            problem,
            format!("start lbd on {host}, or run `lbd stop` there, before you delete it"),
        ));
    }
    if endpoints.lease.is_some() {
        findings.push(Finding::fine(
            "plugin",
            format!(
                "the store is etcd, and {} leads",
                endpoints.server.as_deref().unwrap_or("this plugin")
            ),
        ));
    }
    if state.agents.is_empty() {
        findings.push(Finding::wrong(
            "agents",
            "none has registered, so nothing can run",
            "start lbd without --no-agent, or `lbd agent`",
        ));
    }
    let certificates =
        state.certificates.iter().flat_map(|it| context.observed.view(&state, it).problems);
    findings.extend(
        context.observed.store_problems(&state).into_iter().chain(certificates).map(of_problem),
    );
    state.loadbalancers.iter().for_each(|lb| of_loadbalancer(&state, context, lb, &mut findings));
    findings.extend(projects::findings(&state, &context.observed));
    findings.extend(controllers.findings());
    findings
}

fn of_loadbalancer(
    state: &State,
    context: &Context,
    lb: &Record<LoadBalancer>,
    findings: &mut Vec<Finding>,
) {
    let (known, title, name) = (context.observed.get(lb.id), lb.title(), shell_word(&lb.label()));
    let problems = context.observed.statuses(state, lb).lb_problems(lb).into_iter();
    let own = problems.filter(|problem| problem.resource_type != Some(Kind::Certificate));
    let is_plain = lb.project_id == Default::default();
    findings.extend(own.map(|problem| {
        match is_plain && problem.resource_id == Some(lb.id.uuid()) {
            true => of_problem(problem),
            false => of_problem(Problem {
                message: format!("{}: {}", lb.project_id.qualify(&lb.label()), problem.message),
                ..problem
            }),
        }
    }));
    for pool in state.children::<Pool, _>(lb.id) {
        findings.extend(state.rollout(pool).map(|rollout| of_rollout(context, pool, rollout)));
    }
    if !known.observation.as_ref().is_some_and(|seen| seen.running) {
        return;
    }
    let driver = context
        .providers
        .get(&lb.spec.provider)
        .map(|provider| provider.driver.as_str())
        .unwrap_or_default();
    let versions = |(host, on_host): (&HostName, &HostStatus)| {
        Some((
            on_host.observation.as_ref()?.proxy_version.clone()?,
            context.observed.agents.living(host)?.proxy_versions.get(driver)?.clone(),
        ))
    };
    if let Some((running, installed)) =
        known.hosts.iter().filter_map(versions).find(|(running, installed)| running != installed)
    {
        findings.push(Finding::wrong(
            driver,
            format!("{title} runs {running}, but {installed} is installed"),
            format!("run `lbctl lb reload {name}`"),
        ));
    }
}

fn of_rollout(context: &Context, pool: &Record<Pool>, rollout: &Rollout) -> Finding {
    let (board, name) = (&context.observed.rollouts, shell_word(&pool.label()));
    let message = format!("a rollout of {} stands at {}%", pool.title(), rollout.percent);
    let abort = format!("or `lbctl pool rollout {name} --abort`");
    match board.news(rollout) {
        (_, Some(obstacle)) => Finding::wrong(
            "deploys",
            format!("{message}: {obstacle}"),
            format!("remove the cause, {abort}"),
        ),
        _ if rollout.needs_client() && !board.is_attended(rollout.id) => Finding::wrong(
            "deploys",
            format!("{message}, and its command has gone"),
            format!("run it again, {abort}"),
        ),
        _ if rollout.is_held() => Finding::fine(
            "deploys",
            format!("{message}, until `lbctl pool rollout {name} --promote`"),
        ),
        _ => Finding::fine("deploys", format!("{message}, and goes on")),
    }
}

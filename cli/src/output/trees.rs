//! The trees of `status` and `stats`.

use lbctl_api::model::*;
use lbctl_api::rpc::{SentRequest, Trace};
use lbctl_api::text::{age, bytes, count, printable};
use lbctl_api::value::Timestamp;

use super::columns::{Listed, status_cell};
use super::live::latency_cells;
use super::style;
use super::table::{Cell, Table};

/// Pairs each item with its tree branch prefix, and with the indent for its children.
fn branches<'a, T>(
    items: &'a [T],
    indent: &str,
    more_follow: bool,
) -> impl Iterator<Item = (&'a T, String, String)> {
    items.iter().enumerate().map(move |(index, item)| {
        let is_last = index + 1 == items.len() && !more_follow;
        let (branch, trunk) = if is_last { ("└─ ", "   ") } else { ("├─ ", "│  ") };
        (item, format!("{indent}{branch}"), format!("{indent}{trunk}"))
    })
}

fn join(parts: impl IntoIterator<Item = impl ToString>) -> String {
    parts.into_iter().map(|part| part.to_string()).collect::<Vec<_>>().join(", ")
}

fn status_row<S: Listed>(view: &View<S>, title: String, facts: Vec<String>) -> Vec<Cell> {
    let style = if S::KIND == Kind::LoadBalancer { style::STRONG } else { style::PLAIN };
    let note = S::note(view).map(|note| format!(" ({note})")).unwrap_or_default();
    vec![Cell::new(title, style), status_cell(view), Cell::plain(join(facts) + &note)]
}

pub fn status_table(trees: &[StatusTree]) -> Table {
    let mut table = Table::new(&[]);
    for StatusTree { loadbalancer: lb, listeners, l7policies, pools } in trees {
        let mut facts: Vec<_> = lb.spec.vips().map(|vip| vip.to_string()).collect();
        facts.extend(
            (!lb.detail.agents.is_empty()).then(|| format!("on {}", join(&lb.detail.agents))),
        );
        facts.extend(
            (lb.detail.old_workers > 0).then(|| count(lb.detail.old_workers, "old worker")),
        );
        table.push(status_row(lb, lb.project_id.qualify(&lb.label()), facts));
        for (host, branch, _) in
            branches(&lb.detail.hosts, "", !listeners.is_empty() || !pools.is_empty())
                .filter(|_| lb.detail.hosts.len() > 1)
        {
            let facts = join(
                [host.role.to_string()].into_iter().chain(host.address.map(|ip| ip.to_string())),
            );
            let note =
                host.status_reason.as_ref().map(|note| format!(" ({note})")).unwrap_or_default();
            table.push(vec![
                Cell::plain(format!("{branch}host {}", host.host)),
                Cell::status(host.operating_status.as_str()),
                Cell::plain(facts + &note),
            ]);
        }
        for (listener, branch, indent) in branches(listeners, "", !pools.is_empty()) {
            let pool = listener.detail.default_pool_name.as_ref().map(|pool| format!(" → {pool}"));
            let pool =
                pool.or(listener.spec.https_redirect.map(|port| format!(" → HTTPS on {port}")));
            let route = format!(
                "{} {}{}",
                listener.spec.protocol,
                join(&listener.detail.listen),
                pool.unwrap_or_default()
            );
            table.push(status_row(
                listener,
                format!("{branch}listener {}", listener.label()),
                vec![route],
            ));
            let policies: Vec<_> =
                l7policies.iter().filter(|policy| policy.spec.listener_id == listener.id).collect();
            for (policy, branch, _) in branches(&policies, &indent, false) {
                let facts = [
                    vec![format!("{} → {}", policy.detail.condition, policy.detail.target)],
                    policy.detail.filters.clone(),
                ]
                .concat();
                table.push(status_row(policy, format!("{branch}route {}", policy.label()), facts));
            }
        }
        for (PoolStatus { pool, healthmonitor, members }, branch, indent) in
            branches(pools, "", false)
        {
            let monitor = healthmonitor.as_ref().filter(|monitor| monitor.spec.admin_state_up);
            let check = monitor.map_or("no monitor".into(), |monitor| monitor.spec.summary());
            table.push(status_row(
                pool,
                format!("{branch}pool {}", pool.label()),
                vec![pool.spec.lb_algorithm.flag_value(), check],
            ));
            for (member, branch, _) in branches(members, &indent, false) {
                let title = format!("{} {}", member.spec.name(), member.spec.endpoint());
                let mut facts = vec![format!("weight {}", member.spec.weight)];
                facts.extend(member.detail.own_weight.map(|own| format!("its own is {own}")));
                facts.extend(member.spec.backup.then(|| "backup".into()));
                table.push(status_row(member, format!("{branch}{}", title.trim_start()), facts));
            }
        }
    }
    table
}

/// The problems of the load balancers, and the `shared` ones of the store and the agents.
pub fn problems_text(trees: &[StatusTree], shared: &[Problem]) -> String {
    let inside = trees.iter().flat_map(|StatusTree { loadbalancer: lb, .. }| {
        // Each load balancer repeats those of the store.
        let own = lb.problems.iter().filter(|it| it.resource_id.is_some());
        // Its own problems name it, but not its project.
        let has_project = lb.project_id != Default::default();
        own.map(move |it| {
            (Some(lb).filter(|_| has_project || it.resource_id != Some(lb.id.uuid())), it)
        })
    });
    let mut all: Vec<_> = inside.chain(shared.iter().map(|it| (None, it))).collect();
    all.sort_by_key(|(_, problem)| problem.severity);
    let text =
        |(lb, Problem { severity, message, hint, since, .. }): (Option<&View<_>>, &Problem)| {
            let tone = if *severity == Severity::Critical { style::BAD } else { style::WARN };
            let message = printable(&lb.map_or(message.clone(), |lb| {
                format!("{}: {message}", lb.project_id.qualify(&lb.label()))
            }));
            let age = age(Timestamp::now().since(*since));
            format!(
                "{tone}{severity:8}{tone:#}  {message} (for {age})\n{:10}next: {}\n",
                "",
                printable(hint)
            )
        };
    let gap = if all.is_empty() || trees.is_empty() { "" } else { "\n" };
    gap.to_owned() + &all.into_iter().map(text).collect::<String>()
}

/// `rounded` is for people; a pipe gets exact bytes.
pub fn stats_table(all: &[LbStats], in_detail: bool, rounded: bool) -> Table {
    let mut table = Table::new(&[
        "NAME",
        "ACTIVE",
        "CONNECTIONS",
        "REQUESTS",
        "IN",
        "OUT",
        "5XX",
        "ERRORS",
        "P50",
        "P95",
        "P99",
    ]);
    let mut push =
        |title: String, Traffic { active_connections, counters: total, latency, .. }: Traffic| {
            let size = |number: u64| if rounded { bytes(number) } else { number.to_string() };
            let errors = total.errors();
            let mut row = vec![Cell::plain(title)];
            row.extend(
                [active_connections, total.total_connections, total.total_requests]
                    .map(Cell::number),
            );
            row.extend([size(total.bytes_in), size(total.bytes_out)].map(Cell::number));
            row.extend([total.responses_5xx, errors].map(Cell::number));
            row.extend(latency_cells(latency));
            table.push(row);
        };
    for LbStats { loadbalancer, project_id, listeners, pools, hosts, .. } in all {
        push(project_id.qualify(&loadbalancer.name), loadbalancer.traffic);
        for (host, branch, _) in branches(hosts, "", true).filter(|_| in_detail && hosts.len() > 1)
        {
            push(
                format!("{branch}host {}{}", host.host, if host.stale { " (stale)" } else { "" }),
                host.traffic,
            );
        }
        for (listener, branch, _) in
            branches(listeners, "", !pools.is_empty()).filter(|_| in_detail)
        {
            push(format!("{branch}listener {}", listener.name), listener.traffic);
        }
        for (PoolStats { pool, members }, branch, indent) in
            branches(pools, "", false).filter(|_| in_detail)
        {
            push(format!("{branch}pool {}", pool.name), pool.traffic);
            branches(members, &indent, false)
                .for_each(|(member, branch, _)| push(branch + &member.name, member.traffic));
        }
    }
    table
}

pub fn trace_text(
    Trace { steps, pool_name, status, location, reason, filters, request, notes, .. }: &Trace,
) -> String {
    let lines = steps.iter().map(|step| {
        format!(
            "route {} {}: {}",
            step.name,
            if step.matched { "matches" } else { "does not match" },
            step.reason
        )
    });
    let answer = [status.map(|status| status.to_string()), location.clone()]
        .into_iter()
        .flatten()
        .collect::<Vec<_>>()
        .join(" ");
    let end = format!(
        "→ {} ({reason})",
        pool_name.as_ref().map_or(answer, |pool| format!("pool {pool}"))
    );
    let sent = request.iter().flat_map(|SentRequest { method, target, headers }| {
        let headers = headers.iter().map(|(name, value)| format!("  {name}: {value}"));
        ["the member gets:".into(), format!("  {method} {target}")].into_iter().chain(headers)
    });
    lines
        .chain(filters.iter().map(|filter| format!("filter: {filter}")))
        .chain(sent)
        .chain(notes.iter().map(|note| format!("note: {note}")))
        .chain([end])
        .map(|line| printable(&line) + "\n")
        .collect()
}

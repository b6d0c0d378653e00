//! Searches a load balancer's access log on each of its hosts, and merges what they find.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use futures_util::future::join_all;
use lbctl_api::link::{Search, SearchResult, SyncRequest};
use lbctl_api::model::{Listener, LoadBalancer, Member, Record};
use lbctl_api::rpc::methods::{LbLogs, LbSearchLogs};
use lbctl_api::rpc::*;
use lbctl_api::value::{HostName, Timestamp};
use lbctl_api::{Error, ErrorKind, Result};
use uuid::Uuid;

use crate::rpc::call::Call;
use crate::rpc::registry::Registry;
use crate::state::{State, find};

const GROUPS_BY_DEFAULT: usize = 10;

pub fn register(registry: &mut Registry) {
    registry.add(LbSearchLogs, async |call: Call, (Target { id }, (matching, paging))| {
        let state = call.state();
        let lb = find::<LoadBalancer>(&state, &id)?;
        let LogPaging { after, before, limit, top } = &paging;
        let limit =
            limit.unwrap_or(if top.is_some() { GROUPS_BY_DEFAULT } else { LOG_PAGE }).min(LOG_PAGE);
        let search = |host: &HostName| {
            let [after_id, before] =
                [after, before].map(|cursor| cursor.as_ref()?.get(host).copied());
            Search {
                matching: matching.clone(),
                after: after_id,
                before,
                is_forward: after.is_some(),
                limit,
                top: *top,
            }
        };
        let quiet = state.children::<Listener, _>(lb.id).filter(|it| !it.spec.access_log);
        let failures_only = quiet.map(|listener| listener.label()).collect();
        Ok(LogPage {
            failures_only,
            ..merge(ask_hosts(&call, &state, &lb, search).await?, &paging, limit)
        })
    });
    registry.add(LbLogs, async |call: Call, (Target { id }, LogFilter { after, limit })| {
        let (state, limit) = (call.state(), limit.unwrap_or(LOG_PAGE).min(LOG_PAGE));
        let search = |_: &HostName| Search { after, limit, ..Search::default() };
        let found = ask_hosts(&call, &state, &*find(&state, &id)?, search).await?;
        let named = |line: LogLine| match line.member_name.as_str() {
            "" => line,
            name => LogLine { member: name.into(), ..line },
        };
        Ok(merge(found, &LogPaging::default(), limit).lines.into_iter().map(named).collect())
    });
}

/// An agent of the first release sends its newest lines with a report, and cannot search.
async fn recall(
    call: &Call,
    state: &State,
    lb: &Record<LoadBalancer>,
    host: &HostName,
    search: Search,
) -> Result<SearchResult> {
    if search.matching != LogMatch::default() || search.top.is_some() {
        return Err(
            Error::new(ErrorKind::Unsupported, "its agent is too old to search").hint("upgrade it")
        );
    }
    call.observed()
        .require_fresh(state, lb.id, SyncRequest { logs: true, ..SyncRequest::default() })
        .await?;
    let (known, id) = (call.observed().get(lb.id), |text: &str| text.parse::<Uuid>().ok());
    let named = |line: &LogLine| LogLine {
        listener: id(&line.listener)
            .map_or(line.listener.clone(), |id| state.label::<Listener>(id.into())),
        member: id(&line.member).map_or(line.member.clone(), |id| state.label::<Member>(id.into())),
        ..line.clone()
    };
    let is_wanted = |line: &&LogLine| {
        line.host == host.as_str()
            && Some(line.id) > search.after
            && search.before.is_none_or(|it| line.id < it)
    };
    let lines: Vec<_> = known.logs.iter().filter(is_wanted).map(named).collect();
    let newest = lines.last().map(|line| line.id).max(search.after).unwrap_or(0);
    Ok(SearchResult { lines, newest, ..SearchResult::default() })
}

/// Includes the hosts that the load balancer has left. Fails if no host answers.
async fn ask_hosts(
    call: &Call,
    state: &State,
    lb: &Record<LoadBalancer>,
    search: impl Fn(&HostName) -> Search,
) -> Result<BTreeMap<HostName, Result<SearchResult>>> {
    let agents = &call.observed().agents;
    let has_former =
        |host: &&HostName| agents.living(host).is_some_and(|it| it.former_logs.contains(&lb.id));
    let evicted = state.agents.values().filter(|it| it.evicted.contains(&lb.id)).map(|it| &it.host);
    let hosts: BTreeSet<_> = state
        .hosts_of(lb.id)
        .chain(evicted)
        .chain(state.agents.keys().filter(has_former))
        .collect();
    let ask = async |host: &HostName, search: Search| match agents.living(host) {
        None => {
            Err(Error::new(ErrorKind::Timeout, "its agent is dead").hint("see `lbctl agent list`"))
        }
        Some(agent) if !agent.searches_logs => recall(call, state, lb, host, search).await,
        Some(_) => call.observed().searches.ask(agents, host, lb.id, search).await,
    };
    let asking: Vec<_> = hosts.iter().map(|host| ask(host, search(host))).collect();
    let found: BTreeMap<_, _> =
        hosts.iter().map(|it| (*it).clone()).zip(join_all(asking).await).collect();
    match found.iter().next() {
        Some((host, Err(error))) if found.values().all(Result::is_err) => Err(Error {
            message: format!("cannot read the log of {} on {host}: {error}", lb.title()),
            ..error.clone()
        }),
        _ => Ok(found),
    }
}

fn merge(
    found: BTreeMap<HostName, Result<SearchResult>>,
    paging: &LogPaging,
    limit: usize,
) -> LogPage {
    let is_forward = paging.after.is_some();
    let (first, last) =
        (paging.before.clone().unwrap_or_default(), paging.after.clone().unwrap_or_default());
    let mut page = LogPage { first, last, ..LogPage::default() };
    // The lines with these ids make the page.
    let mut ids: Vec<_> =
        found.values().flatten().flat_map(|it| &it.lines).map(|line| line.id).collect();
    ids.sort_unstable();
    let window = match (ids.len().checked_sub(limit + 1), is_forward) {
        (Some(_), true) => 0..=ids[limit] - 1,
        (Some(last_left_out), false) => ids[last_left_out] + 1..=u64::MAX,
        (None, _) => 0..=u64::MAX,
    };
    let mut groups = HashMap::<String, LogGroup>::new();
    for (host, result) in found {
        let SearchResult { lines, groups: own, gaps, more, newest } = match result {
            Ok(result) => result,
            Err(error) => {
                // A follower is not to get all of this host's old lines once it answers.
                let now = Timestamp::now().unix_millis().cast_unsigned() * 1000;
                page.last.extend((!is_forward).then(|| (host.clone(), now)));
                page.missing.insert(host, error.message);
                continue;
            }
        };
        let (kept, left_out): (Vec<_>, Vec<_>) =
            lines.into_iter().partition(|it| window.contains(&it.id));
        let (oldest, last) = (
            kept.first().map(|it| it.id),
            if is_forward { newest.min(*window.end()) } else { newest },
        );
        page.more |= more || !left_out.is_empty();
        page.first.insert(
            host.clone(),
            oldest.or(page.first.get(&host).copied()).unwrap_or(newest.saturating_add(1)),
        );
        page.last.entry(host).and_modify(|it| *it = last.max(*it)).or_insert(last);
        page.lines.extend(kept);
        page.gaps
            .extend(gaps.into_iter().filter(|(id, _)| window.contains(id)).map(|(_, gap)| gap));
        own.iter().for_each(|group| groups.entry(group.key.clone()).or_default().add(group));
    }
    page.lines.sort_by_key(|line| line.id);
    page.gaps.sort_by_key(|gap| (gap.from, gap.host.clone(), gap.to));
    // HAProxy may tell of one loss in several parts.
    page.gaps.dedup_by(|later, first| {
        let is_same = (later.from, &later.host) == (first.from, &first.host);
        if is_same {
            (first.to, first.lines) = (later.to, first.lines.zip(later.lines).map(|(a, b)| a + b));
        }
        is_same
    });
    LogPage { groups: LogGroup::largest(groups, limit), ..page }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paging_over_hosts_gives_each_line_once_and_in_order() {
        let logs =
            [("a", vec![1, 2, 3, 4, 9, 20]), ("b", vec![5, 6, 7, 8, 10, 11, 12]), ("c", vec![])];
        for is_forward in [true, false] {
            let mut paging =
                LogPaging { after: is_forward.then(LogCursor::new), ..LogPaging::default() };
            let mut pages = Vec::new();
            loop {
                let answer = |(host, ids): &(&str, Vec<u64>)| {
                    let host: HostName = host.parse().unwrap();
                    let [after, before] =
                        [&paging.after, &paging.before].map(|it| it.as_ref()?.get(&host).copied());
                    let mut ids: Vec<_> = ids
                        .iter()
                        .copied()
                        .filter(|id| Some(*id) > after && *id < before.unwrap_or(99))
                        .collect();
                    let more = ids.len() > 3;
                    ids.drain(if is_forward {
                        ids.len().min(3)..ids.len()
                    } else {
                        0..ids.len().saturating_sub(3)
                    });
                    let newest = ids.last().copied().max(after).unwrap_or(0);
                    let lines =
                        ids.into_iter().map(|id| LogLine { id, ..LogLine::default() }).collect();
                    (host, Ok(SearchResult { lines, more, newest, ..SearchResult::default() }))
                };
                let page = merge(logs.iter().map(answer).collect(), &paging, 3);
                pages.insert(
                    if is_forward { pages.len() } else { 0 },
                    Vec::from_iter(page.lines.iter().map(|it| it.id)),
                );
                match (page.more, is_forward) {
                    (false, _) => break,
                    (_, true) => paging.after = Some(page.last),
                    (_, false) => paging.before = Some(page.first),
                }
            }
            assert_eq!(pages.concat(), Vec::from_iter((1..=12).chain([20])));
        }
    }
}

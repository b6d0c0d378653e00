//! Changes made with a single key, and the confirmations for those that can interrupt traffic.

use lbctl_api::model::Kind;
use lbctl_api::rpc::Method;
use lbctl_api::rpc::methods::{RolloutAbort, RolloutPromote, Verb};
use lbctl_api::text::count;

use crate::data::Data;
use crate::item::Item;
use crate::keys::Change;
use crate::request::{Request, reference};

const UNCHECKED: &str = " Members that are down will get traffic.";

/// A warning if `item` is the last online member of its pool.
pub fn last_online(item: &Item, data: &Data) -> Option<String> {
    let member = item.member(data);
    let pool = item.pool(data).filter(|pool| {
        member.is_some_and(|member| member.detail.online) && pool.detail.online_count == 1
    });
    pool.map(|pool| format!(" It is the last member online in pool {}.", pool.label()))
}

/// The request for a single-key change, and a confirmation prompt if it could interrupt traffic.
pub fn one_key(change: Change, item: &Item, data: &Data) -> Option<(Request, Option<String>)> {
    let (title, member) = (item.title(data), item.member(data));
    let update = |verb| Request::on(item, data, Verb::Update, verb);
    let last = last_online(item, data);
    Some(match change {
        Change::Drain => (
            update("drain")?.with("draining", true, ""),
            last.map(|last| format!("Drain {title}?{last}")),
        ),
        Change::Enable if member.is_some() => {
            (update("enable")?.with("admin_state_up", true, "").with("draining", false, ""), None)
        }
        Change::Enable => (update("enable")?.with("admin_state_up", true, ""), None),
        Change::Disable => {
            let warning = match item {
                Item::Member(_) | Item::Agent(_) => last,
                Item::Monitor(_) => Some(UNCHECKED.into()),
                Item::Route(_) => Some(" Its requests go to the next that matches.".into()),
                _ => Some(" Its traffic stops.".into()),
            };
            (
                update("disable")?.with("admin_state_up", false, ""),
                warning.map(|warning| format!("Disable {title}?{warning}")),
            )
        }
        Change::Delete => {
            let mut request = Request::on(item, data, Verb::Delete, "delete")?;
            let warning = match item {
                Item::Lb(id) => {
                    request = request.with("cascade", true, "--cascade");
                    let (listeners, pools) =
                        (data.mirror.listeners_of(*id).count(), data.mirror.pools_of(*id).count());
                    format!(
                        " This also deletes {} and {}.",
                        count(listeners, "listener"),
                        count(pools, "pool")
                    )
                }
                Item::Pool(_) => {
                    format!(
                        " This also deletes {}.",
                        count(item.pool(data)?.detail.member_count, "member")
                    )
                }
                Item::Monitor(_) if !item.monitor(data)?.detail.pools.is_empty() => {
                    UNCHECKED.into()
                }
                _ => last.unwrap_or_default(),
            };
            (request, Some(format!("Delete {title}?{warning}")))
        }
        Change::Promote | Change::Abort => {
            let pool = item.rolling_pool(data)?;
            let (method, flag, question) = match change {
                Change::Promote => (RolloutPromote::name(), "promote", "Let the rollout go on in"),
                _ => (RolloutAbort::name(), "abort", "Roll back the rollout of"),
            };
            let words = format!("{} --{flag}", reference(&data.mirror.pools, pool.id));
            let request = Request { method, ..Request::new(Kind::Pool, Verb::Update, "rollout") };
            (
                request.with("pool_id", pool.id.to_string(), &words),
                Some(format!("{question} pool {}?", pool.label())),
            )
        }
        Change::Weight | Change::New | Change::NewListener | Change::NewRoute | Change::Edit => {
            return None;
        }
    })
}

//! `status` and `stats`.

use lbctl_api::Result;
use lbctl_api::fields::Fields;
use lbctl_api::model::Problem;
use lbctl_api::rpc::{OneOrAll, Params, methods};
use serde_json::Value;

use super::flags::optional_target;
use crate::output::{problems_text, stats_table, status_table};
use crate::session::Session;

fn one_or_all<T>(session: &Session, reply: OneOrAll<T>) -> Vec<T> {
    let all = reply.into_vec();
    if all.is_empty() {
        session.out.note("no load balancers yet; try `lbctl pool create web --listen 127.0.0.1:8080 --member ADDRESS:PORT`");
    }
    all
}

pub fn status(session: &mut Session, lb: Option<String>) -> Result<()> {
    let target = optional_target(lb.as_deref())?;
    if !session.out.is_for_people() {
        let reply = session.call::<methods::LbStatus>(target)?;
        return session.out.data(&reply, || Ok(String::new()));
    }
    let reply = session.call_typed::<methods::LbStatus>(target.into_fields()?)?;
    let trees = one_or_all(session, reply);
    session.out.table(&Value::Null, || Ok(status_table(&trees)))?;
    let is_relevant = |problem: &Problem| {
        let agents = || trees.iter().flat_map(|tree| &tree.loadbalancer.detail.agents);
        lb.is_none() || problem.host.as_ref().is_none_or(|host| agents().any(|it| it == host))
    };
    // A daemon of the first release has no such list.
    let mut shared =
        session.call_typed::<methods::ProblemList>(Fields::default()).unwrap_or_default();
    shared.retain(is_relevant);
    session.out.write(&problems_text(&trees, &shared))
}

pub fn stats(session: &mut Session, lb: Option<String>) -> Result<()> {
    let reply = session.call::<methods::LbTraffic>(optional_target(lb.as_deref())?)?;
    session.out.table(&reply, || {
        let all = one_or_all(session, reply.typed()?);
        for stale in all.iter().filter(|stats| stats.stale) {
            session.out.note(&format!(
                "the agent of {} did not answer; its figures are the last known",
                stale.loadbalancer.name
            ));
        }
        Ok(stats_table(&all, lb.is_some(), session.out.is_terminal()))
    })
}

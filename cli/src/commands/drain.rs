//! Draining: one member or one address, and waiting until its connections have ended.

use std::time::{Duration, Instant};

use clap::Args;
use lbctl_api::model::{Member, MemberId};
use lbctl_api::rpc::{Condition, Locator, Params, WaitFor, methods};
use lbctl_api::value::Span;
use lbctl_api::{Error, ErrorKind, Result};
use serde_json::Value;

use crate::session::Session;

pub const DRAIN_TIMEOUT: Span = Span::from_millis(300_000);
/// How often to close a member's connections again. Persistence, or an idle client of an old
/// worker, can open new ones.
const FORCE_CLOSE_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Args)]
pub struct Force {
    /// Close the connections that are still open after this long
    #[arg(long, value_name = "DURATION")]
    pub force_after: Option<Span>,
}

/// The deadlines of one drain, shared by all of its members.
pub struct Drain {
    force_at: Option<Instant>,
    pub time_limit: Span,
    pub deadline: Instant,
}

impl Force {
    pub fn begin(&self, session: &Session) -> Result<Drain> {
        let (now, force_after) = (Instant::now(), self.force_after.map(Span::get));
        let time_limit = session.timeout_or(
            force_after.map_or(DRAIN_TIMEOUT, |time| (time + Duration::from_secs(30)).into()),
        );
        if let Some(time) = self.force_after.filter(|time| *time >= time_limit || !session.waits())
        {
            return Err(Error::invalid(
                "force_after",
                format!("the command would end before {time} has passed"),
            )
            .hint("leave out --no-wait, and give a longer --timeout or none"));
        }
        Ok(Drain {
            force_at: force_after.map(|time| now + time),
            time_limit,
            deadline: now + time_limit.get(),
        })
    }
}

impl Drain {
    pub fn cut_if_due(&self, session: &mut Session, member: MemberId) -> Result<()> {
        if self.force_at.is_some_and(|at| Instant::now() >= at) {
            session.call::<methods::MemberCut>(Locator::new(member.uuid().into(), None))?;
        }
        Ok(())
    }

    /// Waits until the member is drained, and returns the member.
    pub fn wait_for(&self, session: &mut Session, member: MemberId) -> Result<Value> {
        loop {
            self.cut_if_due(session, member)?;
            let until = self.force_at.map_or(self.deadline, |at| {
                at.max(Instant::now() + FORCE_CLOSE_INTERVAL).min(self.deadline)
            });
            let timeout = Span::from(until.saturating_duration_since(Instant::now()));
            let wanted = WaitFor {
                condition: Condition::Drained,
                min: None,
                timeout: Some(timeout),
                skip_dead_agents: session.skips_dead_agents(),
            };
            let params = (Locator::<Member>::new(member.uuid().into(), None), wanted);
            match session.call_within::<methods::Wait<Member>>(params.into_fields()?, timeout) {
                Err(error) if error.kind == ErrorKind::Timeout && until < self.deadline => {}
                Err(error) if error.kind == ErrorKind::Timeout => {
                    let message = error.message.replace(
                        &format!("after {timeout}:"),
                        &format!("after {}:", self.time_limit),
                    );
                    return Err(Error { message, ..error }.hint(
                        "it keeps draining; run this again, or add --force-after to cut the rest",
                    ));
                }
                result => return result.map(|reply| reply.0),
            }
        }
    }
}

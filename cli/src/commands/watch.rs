//! The commands that keep running: `top`, `events -f` and `stats --watch`.

use std::time::{Duration, Instant};

use clap::Args;
use lbctl_api::fields::Fields;
use lbctl_api::mirror::Mirror;
use lbctl_api::model::{Event, Figures, LbId, Spec, View};
use lbctl_api::rpc::{Method, Update, methods};
use lbctl_api::value::{Span, Timestamp};
use lbctl_api::{ErrorKind, Result};
use serde_json::{Value, json};

use crate::output::{event_lines, rates_table};
use crate::session::Session;

/// Updates come every second, so this much silence means that the daemon is stuck.
const UPDATE_TIMEOUT: Duration = Duration::from_secs(10);

pub fn top(session: &Session, read_only: bool) -> Result<()> {
    let options =
        lbctl_tui::Options { read_only, colour: session.out.has_colour(), clock: Timestamp::local };
    match lbctl_tui::run(session.destination()?, session.timeout().get(), options)? {
        Some(signal) => std::process::exit(128 + signal),
        None => Ok(()),
    }
}

/// Passes each update to `show`, with whether it is the first of its connection. If the daemon
/// disconnects, tries to reconnect until `--timeout` passes.
fn follow(
    session: &mut Session,
    mut params: Value,
    mut show: impl FnMut(&Session, Update, bool) -> Result<()>,
) -> Result<()> {
    let mut next = session
        .call_typed::<methods::Subscribe>(Fields::of(&params)?)
        .map(|first| (first, true))?;
    loop {
        if let Some(last) = next.0.last_event.or(next.0.events.last().map(|event| event.id)) {
            (params["after"], params["limit"], params["since"]) =
                (last.into(), Value::Null, Value::Null);
        }
        show(session, next.0, next.1)?;
        if session.out.is_closed() {
            return Ok(());
        }
        next = match session.next_update(UPDATE_TIMEOUT) {
            Ok(update) => (update, false),
            Err(error) => {
                session.out.note(&format!("{error}; reconnecting"));
                (call_again::<methods::Subscribe>(session, &params)?, true)
            }
        };
    }
}

pub fn call_again<M: Method>(session: &mut Session, params: &Value) -> Result<M::Reply> {
    let give_up = Instant::now() + session.timeout().get();
    loop {
        session.disconnect();
        match session.call_typed::<M>(Fields::of(params)?) {
            Err(error)
                if matches!(error.kind, ErrorKind::Unavailable | ErrorKind::Timeout)
                    && Instant::now() < give_up =>
            {
                std::thread::sleep(Duration::from_millis(100));
            }
            reply => return reply,
        }
    }
}

#[derive(Args)]
pub struct Events {
    /// Keep printing events as they happen
    #[arg(short, long)]
    follow: bool,
    /// Only events of this load balancer
    #[arg(long, value_name = "LB")]
    lb: Option<String>,
    /// Only events within this time before now, such as 10m
    #[arg(long, value_name = "DURATION")]
    since: Option<Span>,
    /// Only the newest N events [default: all, or 10 with --follow]
    #[arg(short = 'n', long, value_name = "N")]
    limit: Option<usize>,
}

impl Events {
    pub fn run(self, session: &mut Session) -> Result<()> {
        let limit = self.limit.or((self.follow && self.since.is_none()).then_some(10));
        let mut params = json!({"loadbalancer_id": self.lb, "since": self.since, "limit": limit, "with_problems": true});
        let print = |session: &Session, events: &[Event]| {
            session.out.stream(events, || event_lines(events))
        };
        if self.follow {
            params["topics"] = json!(["events"]);
            return follow(session, params, |session, update, _| print(session, &update.events));
        }
        let events = session.call_typed::<methods::EventList>(Fields::of(&params)?)?;
        print(session, &events)
    }
}

pub fn stats(session: &mut Session, lb: Option<String>) -> Result<()> {
    let (mut mirror, mut printed) = (Mirror::default(), Timestamp::default());
    follow(
        session,
        json!({"topics": ["status", "stats"], "loadbalancer_id": lb}),
        |session, update, is_first| {
            if is_first {
                mirror = Mirror::default();
            }
            mirror.apply(update);
            // Updates come at least once a second, and sooner when something changes.
            if mirror.time.since(printed) < Duration::from_millis(900) && mirror.time >= printed {
                return Ok(());
            }
            printed = mirror.time;
            let lines: Vec<_> =
                mirror.loadbalancers.values().map(|lb| stats_line(&mirror, lb.id)).collect();
            session
                .out
                .stream(&lines, || session.out.screenful(&rates_table(&mirror, lb.is_some())))
        },
    )
}

/// The object that `stats LB` prints, with the time and with a `rate` beside each set of totals.
fn stats_line(mirror: &Mirror, lb: LbId) -> Value {
    fn figures<S: Spec>(mirror: &Mirror, view: &View<S>) -> Value {
        let reading = mirror.reading(view.id.uuid());
        let mut line = json!(Figures { id: view.id, name: view.label(), traffic: reading.traffic });
        line["rate"] = json!(reading.rate.rate);
        line
    }

    let mut line =
        mirror.loadbalancers.get(&lb).map(|view| figures(mirror, view)).unwrap_or_default();
    line["time"] = json!(mirror.time);
    line["listeners"] = mirror.listeners_of(lb).map(|listener| figures(mirror, listener)).collect();
    let pools = mirror.pools_of(lb).map(|pool| {
        let mut line = figures(mirror, pool);
        line["members"] =
            mirror.members_of(pool.id).map(|member| figures(mirror, member)).collect();
        line
    });
    line["pools"] = pools.collect();
    line
}

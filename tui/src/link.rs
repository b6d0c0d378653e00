//! The threads that talk to `lbd`, so that the screen never waits for it.

use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread;
use std::time::Duration;

use lbctl_api::client::{Client, Destination};
use lbctl_api::rpc::{
    Changed, EventFilter, LogPaging, NoParams, OfRollout, RatesOf, RenderedConfig, Subscribe,
    Target, Update, methods,
};
use lbctl_api::value::Timestamp;
use lbctl_api::{Error, ErrorKind, Result};

use crate::log_lines::LINES_KEPT;
use crate::model::EVENTS_KEPT;
use crate::request::Request;
use crate::update::{Effect, Msg};

/// Updates come every second, so this much silence means that the daemon is stuck.
const UPDATE_TIMEOUT: Duration = Duration::from_secs(4);
const TIMEOUT: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_millis(250);
const QUEUE: usize = 32;

pub fn subscribe(daemon: &Destination, time_limit: Duration) -> Result<(Client, Box<Update>)> {
    let mut client = Client::open(daemon)?;
    let first = client.request::<methods::Subscribe>(
        (
            Subscribe::default(),
            EventFilter { limit: Some(EVENTS_KEPT), with_problems: true, ..EventFilter::default() },
        ),
        time_limit,
    )?;
    Ok((client, first.into()))
}

fn keep_following(client: Client, daemon: &Destination, messages: &SyncSender<Msg>) {
    let mut connected = Some(client);
    loop {
        let next = match &mut connected {
            Some(client) => {
                client.next_update(UPDATE_TIMEOUT).map(|update| Msg::Updated(update.into()))
            }
            None => subscribe(daemon, UPDATE_TIMEOUT).map(|(client, first)| {
                connected = Some(client);
                Msg::Connected(first)
            }),
        };
        let msg = next.unwrap_or_else(|error| {
            connected = None;
            Msg::Disconnected { reason: error.message, now: Timestamp::now() }
        });
        if messages.send(msg).is_err() {
            return;
        }
        if connected.is_none() {
            thread::sleep(RETRY);
        }
    }
}

fn send(daemon: &Destination, Request { method, mut params, command }: Request) -> Msg {
    params.insert("wait".into(), TIMEOUT.as_secs().into());
    let reply = Client::open(daemon).and_then(|mut client| {
        client.call::<Changed<NoParams>>(&method, params, TIMEOUT + UPDATE_TIMEOUT)
    });
    Msg::Done { command, result: reply.map(|reply| reply.effect.unwrap_or_default()) }
}

fn perform(daemon: &Destination, effect: Effect) -> Option<Msg> {
    match effect {
        Effect::Send(request) => Some(send(daemon, request)),
        Effect::FetchRates(lb, id) => {
            let params = RatesOf { loadbalancer_id: lb.uuid().into(), resource_id: Some(id) };
            Some(Msg::Rates(
                id,
                Client::open(daemon)
                    .ok()?
                    .request::<methods::LbRates>(params, UPDATE_TIMEOUT)
                    .ok()?,
            ))
        }
        Effect::FetchConfig(lb) => {
            let reply = Client::open(daemon).and_then(|mut client| {
                client.request::<methods::LbConfig>(Target { id: lb.uuid().into() }, UPDATE_TIMEOUT)
            });
            Some(Msg::Config(lb, reply.map(|reply: RenderedConfig| reply.config)))
        }
        Effect::FetchLog(request) => {
            let paging = LogPaging {
                after: request.after.clone(),
                limit: Some(LINES_KEPT),
                ..LogPaging::default()
            };
            let params =
                (Target { id: request.lb.uuid().into() }, (request.matching.clone(), paging));
            let page = Client::open(daemon)
                .and_then(|mut it| it.request::<methods::LbSearchLogs>(params, TIMEOUT));
            Some(Msg::Log(request, page.into()))
        }
        Effect::FetchRollout(pool) => {
            let params = OfRollout { pool_id: pool.uuid().into(), rollout_id: None };
            let rollout =
                Client::open(daemon).ok()?.request::<methods::RolloutGet>(params, UPDATE_TIMEOUT);
            Some(Msg::Rollout(rollout.ok()?.into()))
        }
        Effect::Quit => None,
    }
}

pub struct Link {
    changes: SyncSender<Effect>,
    reads: SyncSender<Effect>,
    polls: SyncSender<Effect>,
}

impl Link {
    pub fn start(client: Client, daemon: Destination, messages: &SyncSender<Msg>) -> Self {
        let worker = |next: fn(Effect, &Receiver<Effect>) -> Effect| {
            let ((queue, effects), daemon, messages) =
                (sync_channel(QUEUE), daemon.clone(), messages.clone());
            thread::spawn(move || {
                let replies =
                    effects.iter().filter_map(|effect| perform(&daemon, next(effect, &effects)));
                replies.into_iter().all(|msg| messages.send(msg).is_ok())
            });
            queue
        };
        // Changes are all sent, in order. Of the queued reads, and of the polls, only the newest is.
        let link = Self {
            changes: worker(|effect, _| effect),
            reads: worker(|effect, rest| rest.try_iter().last().unwrap_or(effect)),
            polls: worker(|effect, rest| rest.try_iter().last().unwrap_or(effect)),
        };
        let messages = messages.clone();
        thread::spawn(move || keep_following(client, &daemon, &messages));
        link
    }

    /// Queues the effect. Returns a failure message if a change could not be queued.
    pub fn queue(&self, effect: Effect) -> Option<Msg> {
        let Effect::Send(request) = &effect else {
            let is_poll = matches!(effect, Effect::FetchLog(_) | Effect::FetchRollout(_));
            let _ = if is_poll { &self.polls } else { &self.reads }.try_send(effect);
            return None;
        };
        let command = request.command.clone();
        let busy =
            Error::new(ErrorKind::Unavailable, "not sent: earlier changes are still waiting");
        self.changes.try_send(effect).err().map(|_| Msg::Done { command, result: Err(busy) })
    }
}

//! What each column shows and sorts by, and which columns fit.

use std::cmp::Reverse;

use lbctl_api::model::View;
use lbctl_api::text::{age, scaled};

use crate::data::Data;
use crate::item::{Item, Tone};
use crate::screen::Screen;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Column {
    Status,
    Name,
    Address,
    Pool,
    Agent,
    Healthy,
    Weight,
    Share,
    Sessions,
    Queue,
    /// A percentile of latency: 50, 95 or 99.
    Latency(u8),
    Requests,
    Bytes,
    Errors,
    /// Responses of one class: 2 for 2xx.
    Responses(u8),
    Trend,
    Note,
    Check,
    Users,
    Heartbeat,
    Load,
    Hosted,
    Time,
    Kind,
    Who,
    Balancer,
    Message,
    Expires,
    Names,
    UsedBy,
    Since,
    Code,
    Took,
    Member,
    Request,
    Client,
}

/// A column, its minimum width, its share of spare width, and how soon it is dropped.
type Slot = (Column, u16, u16, u8);

fn slots(screen: &Screen) -> Vec<Slot> {
    use Column::*;
    let member_figures = [
        (Weight, 3, 0, 0),
        (Share, 5, 0, 1),
        (Requests, 5, 0, 0),
        (Sessions, 4, 0, 0),
        (Queue, 5, 0, 4),
        (Latency(50), 5, 0, 3),
        (Latency(95), 5, 0, 0),
        (Latency(99), 5, 0, 3),
        (Responses(2), 4, 0, 4),
        (Responses(3), 4, 0, 5),
        (Responses(4), 4, 0, 4),
        (Responses(5), 4, 0, 0),
        (Note, 18, 3, 0),
    ];
    let (status, name) = ((Status, 10, 0, 0), (Name, 15, 1, 0));
    match screen {
        Screen::Balancers(_) => vec![
            status,
            (Name, 11, 1, 0),
            (Address, 16, 1, 2),
            (Agent, 8, 0, 0),
            (Healthy, 9, 0, 0),
            (Requests, 6, 0, 0),
            (Bytes, 7, 0, 1),
            (Errors, 6, 0, 0),
            (Latency(95), 5, 0, 0),
            (Trend, 12, 2, 0),
            (Note, 26, 3, 1),
        ],
        Screen::Members(None) => {
            [[status, name, (Pool, 8, 1, 0), (Address, 16, 1, 5)].as_slice(), &member_figures]
                .concat()
        }
        Screen::Balancer(_) | Screen::Members(_) => {
            [[status, name, (Address, 16, 1, 3)].as_slice(), &member_figures].concat()
        }
        Screen::Monitors => vec![status, name, (Check, 30, 2, 0), (Users, 16, 2, 0)],
        Screen::PoolsOf(_) => vec![
            status,
            name,
            (Balancer, 12, 1, 0),
            (Healthy, 9, 0, 0),
            (Requests, 6, 0, 0),
            (Note, 20, 3, 0),
        ],
        Screen::Agents => {
            vec![status, name, (Heartbeat, 9, 0, 0), (Load, 7, 0, 0), (Hosted, 20, 4, 0)]
        }
        Screen::Events => vec![
            (Status, 1, 0, 0),
            (Time, 14, 0, 0),
            (Kind, 15, 0, 1),
            (Balancer, 10, 1, 0),
            (Who, 7, 0, 0),
            (Message, 40, 9, 0),
        ],
        Screen::Certificates => {
            vec![status, name, (Expires, 19, 0, 0), (Names, 20, 3, 0), (UsedBy, 16, 2, 1)]
        }
        Screen::Problems => {
            vec![status, (Since, 4, 0, 0), (Balancer, 10, 1, 1), (Message, 60, 9, 0)]
        }
        Screen::Log(..) => vec![
            (Status, 1, 0, 0),
            (Time, 8, 0, 0),
            (Client, 21, 0, 1),
            (Code, 4, 0, 0),
            (Took, 5, 0, 0),
            (Member, 11, 1, 0),
            (Request, 16, 4, 0),
            (Note, 24, 4, 0),
        ],
        Screen::Config(_) => Vec::new(),
    }
}

/// The columns of `screen` that fit in `width`, each with its width. A space separates columns.
pub fn fit(screen: &Screen, width: u16) -> Vec<(Column, u16)> {
    let mut slots = slots(screen);
    let needed = |slots: &[Slot]| slots.iter().map(|slot| slot.1 + 1).sum::<u16>();
    for expendable in (1..=5).rev() {
        if needed(&slots) > width + 1 {
            slots.retain(|slot| slot.3 < expendable);
        }
    }
    let (spare, shares) = (
        (width + 1).saturating_sub(needed(&slots)),
        slots.iter().map(|slot| slot.2).sum::<u16>().max(1),
    );
    slots
        .into_iter()
        .map(|(column, least, share, _)| (column, least + spare * share / shares))
        .collect()
}

pub fn compact(number: f64) -> String {
    // The sum of no numbers is -0.
    let (digits, prefix) = scaled(number.abs());
    digits + prefix
}

pub fn bytes(number: f64) -> String {
    lbctl_api::text::bytes(number as u64)
}

pub fn duration(ms: f64) -> String {
    lbctl_api::text::millis(ms as u64)
}

fn joined(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().take(40).map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

impl Column {
    pub fn heading(self) -> &'static str {
        match self {
            Self::Status => "STATUS",
            Self::Name => "NAME",
            Self::Address => "ADDRESS",
            Self::Pool => "POOL",
            Self::Agent => "AGENT",
            Self::Healthy => "HEALTHY",
            Self::Weight => "WT",
            Self::Share => "SHARE",
            Self::Sessions => "SESS",
            Self::Queue => "QUEUE",
            Self::Latency(50) => "P50",
            Self::Latency(95) => "P95",
            Self::Latency(_) => "P99",
            Self::Requests => "REQ/S",
            Self::Bytes => "BYTES/S",
            Self::Errors => "ERR/S",
            Self::Responses(2) => "2XX",
            Self::Responses(3) => "3XX",
            Self::Responses(4) => "4XX",
            Self::Responses(_) => "5XX",
            Self::Trend => "LAST MINUTE",
            Self::Note => "NOTE",
            Self::Check => "CHECK",
            Self::Users => "POOLS",
            Self::Heartbeat => "HEARTBEAT",
            Self::Load => "PROXIES",
            Self::Hosted => "HOSTS",
            Self::Time => "TIME",
            Self::Kind => "KIND",
            Self::Who => "WHO",
            Self::Balancer => "BALANCER",
            Self::Message => "MESSAGE",
            Self::Expires => "EXPIRES",
            Self::Names => "NAMES",
            Self::UsedBy => "USED BY",
            Self::Since => "FOR",
            Self::Code => "CODE",
            Self::Took => "TOOK",
            Self::Member => "MEMBER",
            Self::Request => "REQUEST",
            Self::Client => "CLIENT",
        }
    }

    pub fn is_numeric(self) -> bool {
        use Column::*;
        matches!(
            self,
            Healthy
                | Weight
                | Share
                | Sessions
                | Queue
                | Latency(_)
                | Since
                | Code
                | Took
                | Requests
                | Bytes
                | Errors
                | Responses(_)
                | Heartbeat
                | Load
        )
    }

    fn health(item: &Item, data: &Data) -> Option<(usize, usize)> {
        match item {
            Item::Lb(id) => Some(data.health.get(id).copied().unwrap_or_default()),
            _ => item.pool(data).map(|pool| (pool.detail.online_count, pool.detail.member_count)),
        }
    }

    pub fn number(self, item: &Item, data: &Data) -> Option<f64> {
        let reading = || item.stats_id().map(|id| data.mirror.reading(id));
        Some(match self {
            Self::Healthy => {
                Self::health(item, data).map(|(online, all)| (all - online.min(all)) as f64)?
            }
            Self::Weight => item.member(data)?.spec.weight.get().into(),
            Self::Share => {
                let whole =
                    data.mirror.reading(item.member(data)?.spec.pool_id.uuid()).rate.rate.requests;
                (whole > 0.0)
                    .then_some((100.0 * reading()?.rate.rate.requests / whole).min(100.0))?
                    .into()
            }
            Self::Sessions => reading()?.traffic.active_connections as f64,
            Self::Queue => reading()?.traffic.queued as f64,
            Self::Latency(50) => reading()?.traffic.latency?.p50_ms.into(),
            Self::Latency(95) => reading()?.traffic.latency?.p95_ms.into(),
            Self::Latency(_) => reading()?.traffic.latency?.p99_ms.into(),
            Self::Since => data.now.since(item.problem(data)?.since).as_secs_f64(),
            Self::Code => item.line(data)?.status?.into(),
            Self::Took => item.line(data)?.duration_ms as f64,
            Self::Requests => data.mirror.rate(item.stats_id()?).requests.into(),
            Self::Bytes => {
                reading().map(|now| now.rate.rate.bytes_in + now.rate.rate.bytes_out)?.into()
            }
            Self::Errors => reading()?.rate.rate.errors.into(),
            Self::Responses(class) => {
                let total = reading()?.traffic.counters;
                *[
                    total.responses_2xx,
                    total.responses_3xx,
                    total.responses_4xx,
                    total.responses_5xx,
                ]
                .get(usize::from(class) - 2)? as f64
            }
            Self::Heartbeat => data.now.since(item.agent(data)?.heartbeat_timestamp).as_secs_f64(),
            Self::Load => item.agent(data)?.state.instances as f64,
            _ => return None,
        })
    }

    pub fn text(self, item: &Item, data: &Data) -> String {
        let number = || self.number(item, data);
        let text = match self {
            Self::Status => Some(item.status(data).1.into()),
            Self::Name => Some(item.name(data).into()),
            Self::Address => address(item, data),
            Self::Pool => item.member(data).map(|member| member.detail.pool_name.clone()),
            Self::Agent => item.loadbalancer(data).map(|lb| joined(&lb.detail.agents)),
            Self::Healthy => Self::health(item, data).map(|(online, all)| match all {
                ..10_000 => format!("{online}/{all}"),
                _ => format!("{}/{}", compact(online as f64), compact(all as f64)),
            }),
            Self::Share => number().map(|share| format!("{share:.0}%")),
            Self::Latency(_) | Self::Took => number().map(duration),
            Self::Since => {
                number().map(|seconds| age(std::time::Duration::from_secs(seconds as u64)))
            }
            Self::Code => number().map(|status| status.to_string()),
            Self::Member => item.line(data).map(|it| {
                if it.member_name.is_empty() { &it.member } else { &it.member_name }.clone()
            }),
            Self::Request => item.line(data).map(|line| line.request.clone()),
            Self::Client => item.line(data).map(|line| line.client.clone()),
            Self::Message if let Some(event) = item.event(data) => Some(event.text()),
            // A row has the member's name already.
            Self::Note if let (Some(member), Some(_)) = (item.member(data), item.problem(data)) => {
                let (note, name) =
                    (item.note(data), format!(" of pool {} ", member.detail.pool_name));
                Some(note.split_once(&name).map_or(note, |(_, rest)| rest).into())
            }
            Self::Time if let Some(line) = item.line(data) => {
                Some((data.options.clock)(line.time).chars().skip(11).collect())
            }
            Self::Bytes => number().map(bytes),
            Self::Heartbeat => number().map(|seconds| {
                format!("{} ago", age(std::time::Duration::from_secs(seconds as u64)))
            }),
            Self::Note | Self::Message => item.route(data).or(Some(item.note(data).into())),
            Self::Expires => {
                item.certificate(data).and_then(|it| it.spec.expires_at).map(data.options.clock)
            }
            Self::Names => item.certificate(data).map(|View { spec, .. }| {
                if spec.names.is_empty() {
                    format!("{} {}", spec.kind, spec.subject)
                } else {
                    joined(&spec.names)
                }
            }),
            Self::UsedBy => item.certificate(data).map(|it| joined(&it.detail.used_by)),
            Self::Check => item.monitor(data).map(|View { spec, .. }| {
                format!(
                    "{}, rise {}, fall {}",
                    spec.summary(),
                    spec.max_retries,
                    spec.max_retries_down
                )
            }),
            Self::Users => item.monitor(data).map(|monitor| joined(&monitor.detail.pool_names)),
            Self::Hosted => item.agent(data).map(|agent| {
                joined(agent.loadbalancers.iter().map(|id| Item::Lb(*id).name(data).into_owned()))
            }),
            // Without the year.
            Self::Time => item
                .event(data)
                .map(|event| (data.options.clock)(event.time).chars().skip(5).collect()),
            Self::Kind => item.event(data).map(|event| event.kind.to_string()),
            Self::Who => item.event(data).map(|event| event.author()),
            Self::Balancer => Some(item.pool(data).map_or_else(
                || item.name(data).into(),
                |pool| pool.detail.loadbalancer_name.clone(),
            )),
            _ => number().map(compact),
        };
        text.unwrap_or_default()
    }

    /// Sorts the rows by this column. Numbers sort largest first.
    pub fn sort(self, rows: &mut [Item], data: &Data) {
        match self {
            Self::Status => rows.sort_by_cached_key(|item| item.status(data).urgency()),
            _ if self.is_numeric() => rows.sort_by_cached_key(|item| {
                Reverse(self.number(item, data).map_or(-1, |number| (number * 1000.0) as i64))
            }),
            _ => rows.sort_by_cached_key(|item| self.text(item, data).to_lowercase()),
        }
    }

    pub fn tone(self, item: &Item, data: &Data) -> Tone {
        let is_zero = || self.number(item, data) == Some(0.0);
        match self {
            Self::Status => item.status(data).0,
            Self::Note | Self::Kind if item.status(data).is_problem() => item.status(data).0,
            Self::Note | Self::Time => Tone::Faint,
            Self::Trend => Tone::Busy,
            Self::Healthy | Self::Heartbeat => Tone::Plain,
            _ if is_zero() => Tone::Faint,
            Self::Errors | Self::Responses(5) => Tone::Bad,
            Self::Code if item.status(data).is_problem() => Tone::Bad,
            Self::Latency(_) if item.status(data).1.ends_with("SLOW") => Tone::Warn,
            Self::Queue => Tone::Warn,
            _ => Tone::Plain,
        }
    }
}

fn address(item: &Item, data: &Data) -> Option<String> {
    match item {
        Item::Lb(id) => {
            Some(joined(data.mirror.listeners_of(*id).flat_map(|listener| &listener.detail.listen)))
        }
        Item::Listener(id) => Some(joined(&data.mirror.listeners.get(id)?.detail.listen)),
        // A member with no name shows its address as its name.
        _ => item
            .member(data)
            .filter(|it| !it.spec.name.as_str().is_empty())
            .map(|it| it.spec.endpoint().to_string()),
    }
}

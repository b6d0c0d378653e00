//! The lower pane: facts about the selection, and its live charts.

use lbctl_api::model::{PoolRollout, Rate, View};
use lbctl_api::rpc::RATE_HISTORY;
use lbctl_api::text::{age, count};
use lbctl_api::value::Span;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::Style;

use super::canvas::*;
use crate::chart;
use crate::columns::{Column, bytes, compact, duration};
use crate::item::{Item, Tone};
use crate::model::Model;

struct Chart {
    /// The text shown after the current value.
    title: &'static str,
    pick: fn(&Rate) -> f32,
    show: fn(f64) -> String,
    tone: Tone,
}

const CHARTS: [Chart; 4] = [
    Chart { title: " req/s", pick: |rate| rate.requests, show: compact, tone: Tone::Busy },
    Chart { title: " errors/s", pick: |rate| rate.errors, show: compact, tone: Tone::Bad },
    Chart { title: " p95", pick: |rate| rate.p95_ms, show: duration, tone: Tone::Warn },
    Chart {
        title: "/s",
        pick: |rate| rate.bytes_in + rate.bytes_out,
        show: bytes,
        tone: Tone::Good,
    },
];

/// What the table has no room for.
fn facts(item: &Item, model: &Model) -> Option<Vec<String>> {
    let text = |column: Column| column.text(item, &model.data);
    let mut facts = match item {
        Item::Lb(_) => {
            let detail = &item.loadbalancer(&model.data)?.detail;
            let old = (detail.old_workers > 0).then(|| count(detail.old_workers, "old worker"));
            let hosts = detail.hosts.iter().filter(|_| detail.hosts.len() > 1);
            let hosts = hosts.map(|host| {
                format!("{} {}", host.host, if host.alive { host.role.as_str() } else { "dead" })
            });
            [
                text(Column::Address),
                format!("revision {}", detail.revision),
                old.unwrap_or_default(),
            ]
            .into_iter()
            .chain(hosts)
            .collect()
        }
        Item::Listener(id) => {
            let View { spec, detail, .. } = model.data.mirror.listeners.get(id)?;
            vec![
                format!(
                    "{} {} → {}",
                    spec.protocol,
                    text(Column::Address),
                    detail
                        .default_pool_name
                        .as_deref()
                        .unwrap_or(if spec.https_redirect.is_some() { "HTTPS" } else { "no pool" })
                ),
                spec.rate_limit.iter().map(|limit| format!("{limit} for each client")).collect(),
                spec.key_pairs()
                    .take(4)
                    .map(|id| Item::Certificate(id).title(&model.data))
                    .collect::<Vec<_>>()
                    .join(", "),
            ]
        }
        Item::Pool(_) => {
            let pool = &item.pool(&model.data)?.spec;
            let monitor = pool.healthmonitor_id.and_then(|id| model.data.mirror.monitors.get(&id));
            vec![
                pool.lb_algorithm.flag_value(),
                monitor.map_or("no monitor".into(), |monitor| monitor.spec.summary()),
            ]
        }
        Item::Problem(..) => {
            vec![format!("since {}", (model.data.options.clock)(item.problem(&model.data)?.since))]
        }
        Item::Line(_) => {
            let line = item.line(&model.data)?;
            let named = |name: &str, value: &str| {
                if value.is_empty() { String::new() } else { format!("{name} {value}") }
            };
            let step = |name, ms: Option<u32>| {
                named(name, &ms.map(|ms| duration(ms.into())).unwrap_or_default())
            };
            vec![
                line.request.clone(),
                named("host", &line.request_host),
                named("from", &line.client),
                named("route", &line.route),
                named("pool", &line.pool),
                named("member", &line.member),
                step("queue", line.queue_ms),
                step("connect", line.connect_ms),
                step("response", line.response_ms),
                named("on", &line.host),
                named("id", &line.request_id),
                line.user_agent.clone(),
            ]
        }
        Item::Member(_) => vec![
            text(Column::Address),
            if item.member(&model.data)?.spec.backup { "backup" } else { "" }.into(),
        ],
        Item::Monitor(_) => {
            let monitor = &item.monitor(&model.data)?.spec;
            let expects = monitor.expected_codes.as_ref().map(|codes| format!("expects {codes}"));
            vec![
                text(Column::Check),
                expects.unwrap_or_default(),
                format!("timeout {}", monitor.timeout?),
                format!("pools: {}", text(Column::Users)),
            ]
        }
        Item::Agent(_) => {
            let agent = item.agent(&model.data)?;
            let started = format!("started {} ago", age(model.data.now.since(agent.started_at)));
            vec![
                format!("lbd {}", agent.state.version),
                started,
                format!("load {:.2}", agent.state.load),
                agent.state.availability_zone.iter().map(|zone| format!("zone {zone}")).collect(),
                agent
                    .state
                    .networks
                    .iter()
                    .map(|network| format!("network {network}"))
                    .collect::<Vec<_>>()
                    .join(", "),
                count(agent.state.orphans.len(), "orphan"),
                format!("hosts: {}", text(Column::Hosted)),
            ]
        }
        Item::Route(_) => vec![item.route(&model.data)?],
        Item::Certificate(_) => {
            let spec = &item.certificate(&model.data)?.spec;
            vec![
                spec.subject.to_string(),
                format!("issued by {}", spec.issuer),
                text(Column::Names),
                format!("used by: {}", text(Column::UsedBy)),
            ]
        }
        Item::Event(_) => vec![
            (model.data.options.clock)(item.event(&model.data)?.time),
            text(Column::Kind),
            text(Column::Who),
        ],
    };
    if item.stats_id().is_some() {
        let latency =
            [50, 95, 99].map(|percent| format!("p{percent} {}", text(Column::Latency(percent))));
        facts.extend((!text(Column::Latency(50)).is_empty()).then(|| latency.join("  ")));
        facts.push(
            (2..=5)
                .map(|class| format!("{class}xx {}", text(Column::Responses(class))))
                .collect::<Vec<_>>()
                .join("  "),
        );
        facts.push(format!("{} open, {} queued", text(Column::Sessions), text(Column::Queue)));
    }
    facts.retain(|fact| !fact.is_empty());
    Some(facts)
}

/// Breaks lines between facts, never within one.
fn pack(facts: Vec<String>, limit: u16) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for fact in facts {
        match lines.last_mut().filter(|last| width(last) + 3 + width(&fact) <= limit) {
            Some(last) => last.extend([" · ", &fact]),
            None => lines.push(fact),
        }
    }
    lines
}

/// `rollout of web ████······ 40%, holds`
fn rollout(item: &Item, model: &Model) -> Option<String> {
    let pool = item.rolling_pool(&model.data)?;
    let PoolRollout { percent, held, .. } = pool.detail.rollout.as_ref()?;
    let fetched = model.data.rollout.as_ref().filter(|it| it.pool_id == pool.id);
    let news = fetched.and_then(|it| match (&it.obstacle, &it.verdict, &it.activity) {
        (Some(error), ..) | (_, Some(error), _) => Some(error.message.clone()),
        (.., activity) => {
            activity.as_ref().filter(|_| !held).map(|it| format!("{}: {}", it.title, it.detail))
        }
    });
    let news = news.unwrap_or(if *held { "holds" } else { "under way" }.into());
    let filled = usize::from(*percent).div_ceil(10).min(10);
    let bar = "█".repeat(filled) + &"·".repeat(10 - filled);
    Some(format!("rollout of {} {bar} {percent}%, {news}", pool.label()))
}

pub fn draw(canvas: &mut Canvas, model: &Model, area: Rect) {
    let Some(item) = model.selected().filter(|_| !area.is_empty()) else { return };
    let (inside, status) =
        (canvas.frame(area, &item.title(&model.data), FAINT), item.status(&model.data));
    let note = Some(item.note(&model.data)).filter(|note| {
        status.is_problem() || matches!(item, Item::Event(_) | Item::Line(_)) && !note.is_empty()
    });
    let has_charts = item.stats_id().is_some();
    // Charts need the room more, unless there is plenty.
    let hint = item.problem(&model.data).filter(|_| !has_charts || inside.height > 10);
    let hint = wrap(&hint.map(|it| format!("next: {}", it.hint)).unwrap_or_default(), inside.width);
    let hint = hint.into_iter().take(2).map(|text| (text, PLAIN));
    let rollout = rollout(item, model).map(|text| (text, tone_style(Tone::Busy)));
    let note = wrap(
        &item.event(&model.data).map_or(note.unwrap_or_default().into(), |it| it.text()),
        inside.width,
    )
    .into_iter()
    .take(if has_charts && inside.height < 8 { 1 } else { 3 })
    .map(|text| (text, tone_style(status.0)));
    let facts = pack(facts(item, model).unwrap_or_default(), inside.width)
        .into_iter()
        .take(if has_charts { 1 + usize::from(inside.height > 7) } else { 5 })
        .map(|text| (text, PLAIN));
    let lines: Vec<(String, Style)> =
        rollout.into_iter().chain(note).chain(hint).chain(facts).collect();
    for (index, (text, style)) in lines.iter().enumerate() {
        canvas.put(line(inside, index), text, *style);
    }

    let Some(points) = item.stats_id().and_then(|id| model.series.get(&id)) else { return };
    let used = u16::try_from(lines.len()).unwrap_or(0) + u16::from(inside.height > 8);
    let room = Rect { y: inside.y + used, height: inside.height.saturating_sub(used), ..inside };
    // The window widens with the history, a minute at a time.
    let known =
        points.first().map_or(0, |first| model.data.mirror.time.since(first.time).as_secs());
    let seconds = (known / 60 * 60).clamp(60, RATE_HISTORY.get().as_secs());
    let window = format!(" last {} ", Span::from_millis(seconds * 1000));
    canvas.put_right(line(area.inner(ratatui::layout::Margin::new(1, 0)), 0), &window, PLAIN);
    let shown = if inside.width >= 110 { 4 } else { 3 };
    for (chart, place) in CHARTS
        .iter()
        .zip(Layout::horizontal(vec![Constraint::Fill(1); shown]).spacing(3).split(room).iter())
    {
        let values = chart::resample(
            points,
            model.data.mirror.time,
            seconds.cast_signed(),
            place.width.into(),
            chart.pick,
        );
        let now = points.last().map_or(0.0, |point| (chart.pick)(&point.rate));
        let rest = canvas.put(
            line(*place, 0),
            &format!("{}{}", (chart.show)(now.into()), chart.title),
            STRONG,
        );
        canvas.put_right(
            rest,
            &format!("peak {}", (chart.show)(chart::peak(&values).into())),
            FAINT,
        );
        let height = usize::from(place.height.saturating_sub(1));
        for (index, bars) in chart::bars(&values, height).iter().enumerate() {
            canvas.put(line(*place, index + 1), bars, tone_style(chart.tone).not_bold());
        }
    }
}

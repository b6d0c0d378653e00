//! The header, the line of the last action, and the key bar.

use lbctl_api::model::Severity;
use lbctl_api::text::{age, count};
use ratatui::layout::{Position, Rect};
use ratatui::style::Modifier;

use super::canvas::*;
use crate::columns::compact;
use crate::forms::new_kind;
use crate::item::Tone;
use crate::keys::{Act, BINDINGS, Change};
use crate::model::{Model, Notice, Overlay};
use crate::screen::{Screen, TABS};

/// The worst of what is wrong, in a few words.
fn verdict(model: &Model) -> (Tone, String) {
    let problems = &model.data.problems;
    let critical = problems.iter().filter(|(_, it)| it.severity == Severity::Critical).count();
    match (critical, problems.len()) {
        (1.., _) => (Tone::Bad, format!("✗ {critical} critical")),
        (_, warnings @ 1..) => (Tone::Warn, format!("▲ {}", count(warnings, "warning"))),
        _ => (Tone::Good, "● no problems".into()),
    }
}

pub fn header(canvas: &mut Canvas, model: &Model, area: Rect) {
    let (tone, words) = match model.data.disconnected {
        Some(_) => (
            Tone::Bad,
            format!("✗ STALE for {}", age(model.data.now.since(model.data.mirror.time))),
        ),
        None => verdict(model),
    };
    let style = if tone == Tone::Bad {
        tone_style(tone).add_modifier(Modifier::REVERSED)
    } else {
        tone_style(tone)
    };
    let mut rest = canvas.put_right(area, &format!(" {words} "), style);
    if area.width >= 100 {
        rest = canvas.put(rest, " lbctl ", ACCENT);
        let requests: f32 = model
            .data
            .mirror
            .loadbalancers
            .keys()
            .map(|id| model.data.mirror.reading(id.uuid()).rate.rate.requests)
            .sum();
        rest = canvas.put_right(rest, &format!("{} req/s  ", compact(requests.into())), PLAIN);
    }
    for (index, (name, _)) in TABS.iter().enumerate() {
        let style =
            if index == model.tab() { STRONG.add_modifier(Modifier::REVERSED) } else { PLAIN };
        rest = canvas.put(rest, &format!(" {} {name} ", index + 1), style);
    }
}

/// Draws the notice line. Returns the cursor position while the user types a filter.
pub fn notice(canvas: &mut Canvas, model: &Model, area: Rect) -> Option<Position> {
    match (&model.overlay, &model.data.disconnected, &model.notice) {
        (Some(Overlay::Filter), ..) => {
            return Some(
                canvas.put(area, &format!(" /{}", model.page.filter), PLAIN).as_position(),
            );
        }
        (_, Some(reason), _) => {
            _ = canvas.put(area, &format!(" Reconnecting: {reason}"), tone_style(Tone::Bad))
        }
        _ if let (Screen::Log(..), Some(remark)) = (&model.page.screen, &model.data.log.remark) => {
            _ = canvas.put(area, &format!(" {remark}"), PLAIN)
        }
        (.., Some(Notice { command, result })) => {
            let (tone, words) = result.clone().unwrap_or((Tone::Busy, "◌ waiting".into()));
            let rest = canvas.put(area, &format!(" {words}  "), tone_style(tone));
            if !command.is_empty() {
                canvas.put(rest, &format!("$ {command}"), PLAIN);
            }
        }
        _ => {}
    }
    None
}

pub fn keys(canvas: &mut Canvas, model: &Model, area: Rect) {
    let fixed = |hints: &[(&'static str, &str)]| {
        hints.iter().map(|(keys, word)| (*keys, (*word).to_owned())).collect()
    };
    let mut rest = area;
    let hints: Vec<_> = match &model.overlay {
        Some(Overlay::Help) => fixed(&[("any key", "close")]),
        Some(Overlay::Filter) => fixed(&[("enter", "keep"), ("esc", "clear")]),
        Some(Overlay::Confirm { .. }) => fixed(&[("y", "yes"), ("any other key", "no")]),
        Some(Overlay::Form(_)) => fixed(&[
            ("enter", "apply"),
            ("tab", "next field"),
            ("ctrl-u", "clear"),
            ("esc", "cancel"),
        ]),
        None => {
            for (keys, word) in [("q", " quit "), ("?", " help  ")] {
                rest = canvas.put_right(rest, word, PLAIN);
                rest = canvas.put_right(rest, keys, ACCENT);
            }
            if model.data.options.read_only {
                rest = canvas.put_right(rest, " read-only  ", FAINT);
            }
            let offered = BINDINGS
                .iter()
                .filter(|binding| !binding.word.is_empty() && binding.act.applies(model));
            let word = |act, word: &str| {
                if act == Act::Change(Change::New) {
                    format!("new {}", new_kind(model))
                } else {
                    word.to_owned()
                }
            };
            offered.map(|binding| (binding.keys, word(binding.act, binding.word))).collect()
        }
    };
    for (keys, word) in hints {
        if width(keys) + width(&word) + 3 <= rest.width {
            rest = canvas.put(rest, &format!(" {keys}"), ACCENT);
            rest = canvas.put(rest, &format!(" {word} "), PLAIN);
        }
    }
}

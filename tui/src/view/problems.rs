//! The pane above the overview that lists the worst problems.

use lbctl_api::text::{age, count};
use ratatui::layout::{Margin, Rect};

use super::canvas::*;
use crate::item::Status;
use crate::model::Model;
use crate::screen::Screen;

/// How many lines the pane takes of `room`, with its frame.
pub fn height(model: &Model, room: u16) -> u16 {
    let shown = u16::try_from(model.data.problems.len()).unwrap_or(u16::MAX).min(room / 7);
    if shown > 0 && model.page.screen == Screen::Balancers(None) { shown + 2 } else { 0 }
}

pub fn draw(canvas: &mut Canvas, model: &Model, area: Rect) {
    let problems = &model.data.problems;
    let Some((_, worst)) = problems.first().filter(|_| !area.is_empty()) else { return };
    let border = tone_style(Status::of_problem(worst).0).not_bold();
    let inside = canvas.frame(area, &count(problems.len(), "problem"), border);
    let top = canvas.put_right(line(area.inner(Margin::new(1, 0)), 0), " to open ", PLAIN);
    canvas.put_right(top, " p", ACCENT);
    for (index, (_, problem)) in problems.iter().take(inside.height.into()).enumerate() {
        let Status(tone, word) = Status::of_problem(problem);
        let since = format!(" {:>4}", age(model.data.now.since(problem.since)));
        let rest = canvas.put_right(line(inside, index), &since, FAINT);
        let rest = canvas.put(rest, &format!("{word:10} "), tone_style(tone));
        canvas.put(rest, &problem.message, PLAIN);
    }
}

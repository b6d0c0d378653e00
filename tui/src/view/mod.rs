//! Draws the model. Only the rows on screen are looked at, however many there are.

mod bars;
mod canvas;
mod detail;
mod overlay;
mod problems;
mod table;

use canvas::Canvas;
use ratatui::Frame;
use ratatui::layout::Rect;

use crate::item::Item;
use crate::model::{Model, Overlay};
use crate::screen::Screen;

struct Areas {
    header: Rect,
    problems: Rect,
    table: Rect,
    detail: Rect,
    notice: Rect,
    keys: Rect,
}

impl Areas {
    fn new(model: &Model) -> Self {
        let (width, height) = (model.size.width, model.size.height);
        let problems = problems::height(model, height.saturating_sub(3));
        let (top, body) = (1 + problems, height.saturating_sub(3 + problems));
        let needed = u16::try_from(model.rows.len()).unwrap_or(u16::MAX).saturating_add(3);
        let detail = match model.selected() {
            _ if body < 16 => 0,
            None => 0,
            // Charts take the room that a short table leaves.
            Some(item) if item.stats_id().is_some() => {
                body.saturating_sub(needed.max(10)).clamp(8.max(body / 4), 8.max(body * 3 / 5))
            }
            Some(Item::Problem(..) | Item::Line(_)) => 8,
            Some(_) => 6,
        };
        let line = |y| Rect::new(0, y, width, 1);
        Self {
            header: line(0),
            problems: Rect::new(0, 1, width, problems),
            table: Rect::new(0, top, width, body - detail),
            detail: Rect::new(0, top + body - detail, width, detail),
            notice: line(top + body),
            keys: line(top + body + 1),
        }
    }
}

pub fn visible_rows(model: &Model) -> usize {
    let frame_and_heading = if matches!(model.page.screen, Screen::Config(_)) { 2 } else { 3 };
    Areas::new(model).table.height.saturating_sub(frame_and_heading).into()
}

pub fn table_width(model: &Model) -> u16 {
    model.size.width.saturating_sub(4)
}

pub fn view(model: &Model, frame: &mut Frame) {
    let areas = Areas::new(model);
    let mut canvas = Canvas::new(frame.buffer_mut(), model.data.options.colour);
    bars::header(&mut canvas, model, areas.header);
    problems::draw(&mut canvas, model, areas.problems);
    table::draw(&mut canvas, model, areas.table);
    detail::draw(&mut canvas, model, areas.detail);
    if model.data.disconnected.is_some() {
        canvas.fade(areas.problems.union(areas.table).union(areas.detail));
    }
    bars::keys(&mut canvas, model, areas.keys);
    let mut cursor = bars::notice(&mut canvas, model, areas.notice);
    match &model.overlay {
        Some(Overlay::Help) => overlay::help(&mut canvas, model),
        Some(Overlay::Confirm { question, request }) => {
            overlay::confirm(&mut canvas, question, &request.command)
        }
        Some(Overlay::Form(form)) => cursor = overlay::form(&mut canvas, form),
        Some(Overlay::Filter) | None => {}
    }
    if let Some(position) = cursor.filter(|position| frame.area().contains(*position)) {
        frame.set_cursor_position(position);
    }
}

//! The main pane: a table, the config, or what to do when there is nothing to show.

use ratatui::layout::{Margin, Rect};

use super::canvas::*;
use crate::chart;
use crate::columns::{self, Column};
use crate::item::Item;
use crate::model::Model;
use crate::screen::Screen;

pub fn draw(canvas: &mut Canvas, model: &Model, area: Rect) {
    let page = &model.page;
    let mut path: Vec<_> =
        model.back_stack.iter().chain([page]).map(|page| page.screen.title(&model.data)).collect();
    // The end of the path says what is shown, and needs the room more.
    while path.len() > 1 && width(&path.join(" › ")) > area.width / 2 {
        path.remove(0);
    }
    let inside = canvas.frame(area, &path.join(" › "), FAINT);
    let (mut state, is_access_log) = (Vec::new(), matches!(page.screen, Screen::Log(..)));
    state.extend((!page.filter.is_empty()).then(|| format!("/{}", page.filter)));
    state.extend(
        page.problems_only
            .then(|| if is_access_log { "failed only" } else { "problems only" }.to_owned()),
    );
    state.extend(
        is_access_log
            .then(|| if page.index == 0 { "live" } else { "paused; g resumes" }.to_owned()),
    );
    state.extend(page.sort.map(|column| format!("by {}", column.heading())));
    state.extend(page.reversed.then(|| "reversed".to_owned()));
    state.extend(
        (!model.rows.is_empty()).then(|| format!("{} of {}", page.index + 1, model.rows.len())),
    );
    if !state.is_empty() {
        canvas.put_right(
            line(area.inner(Margin::new(1, 0)), 0),
            &format!(" {} ", state.join(" · ")),
            PLAIN,
        );
    }
    let config = model.config_lines();
    if matches!(page.screen, Screen::Config(_)) && (page.filter.is_empty() || !config.is_empty()) {
        for (index, text) in config.iter().skip(page.top).take(inside.height.into()).enumerate() {
            canvas.put(
                line(inside, index),
                text,
                if text.starts_with([' ', '#']) { PLAIN } else { ACCENT },
            );
        }
        return;
    }
    if model.rows.is_empty() {
        return empty(canvas, model, inside);
    }

    let columns = columns::fit(&page.screen, inside.width);
    let mut row = |index: usize, cell: &dyn Fn(Column, u16) -> (String, ratatui::style::Style)| {
        let mut x = inside.x;
        for (column, width) in &columns {
            let (place, (text, style)) = (
                Rect { x, width: *width, ..line(inside, index) }.intersection(inside),
                cell(*column, *width),
            );
            if column.is_numeric() {
                canvas.put_right(place, &text, style)
            } else {
                canvas.put(place, &text, style)
            };
            x = x.saturating_add(width + 1);
        }
    };
    row(0, &|column, width| {
        (
            if width > 1 { column.heading() } else { "" }.into(),
            if page.sort == Some(column) { ACCENT } else { STRONG },
        )
    });
    for (index, item) in
        model.rows.iter().skip(page.top).take(super::visible_rows(model)).enumerate()
    {
        row(index + 1, &|column, width| {
            (text(model, item, column, width), tone_style(column.tone(item, &model.data)))
        });
    }
    let selected = line(area.inner(Margin::new(1, 1)), page.index.saturating_sub(page.top) + 1);
    canvas.put(selected, "›", PLAIN);
    // Highlight every column except the status, which keeps its colour, and the chart, which would
    // look inverted.
    let mut x = selected.x + 1;
    for (column, width) in &columns {
        if !matches!(column, Column::Status | Column::Trend) {
            canvas
                .highlight(Rect { x: x - 1, width: width + 1, ..selected }.intersection(selected));
        }
        x = x.saturating_add(width + 1);
    }
}

fn text(model: &Model, item: &Item, column: Column, width: u16) -> String {
    let is_tree = matches!(model.page.screen, Screen::Balancer(_));
    match (column, item) {
        (Column::Name, Item::Member(_)) if is_tree => format!("  {}", item.name(&model.data)),
        (Column::Name, Item::Route(_)) => format!("  {}", item.title(&model.data)),
        (Column::Name, _) if is_tree => item.title(&model.data),
        (Column::Trend, Item::Lb(id)) => {
            let points = model.series.get(&id.uuid()).map_or(&[][..], Vec::as_slice);
            chart::bars(
                &chart::resample(points, model.data.mirror.time, 60, width.into(), |rate| {
                    rate.requests
                }),
                1,
            )
            .concat()
        }
        _ => column.text(item, &model.data),
    }
}

fn empty(canvas: &mut Canvas, model: &Model, inside: Rect) {
    let (headline, command) = match &model.page.screen {
        Screen::Log(..) if !model.data.log.has_answer => ("Searching the log.", ""),
        Screen::Log(..) if !model.page.is_narrowed() => ("No request has been logged yet.", ""),
        Screen::Problems if !model.page.is_narrowed() => ("No problems.", ""),
        _ if !model.page.filter.is_empty() => ("Nothing matches. Esc clears the filter.", ""),
        _ if model.page.problems_only => ("No problems here. Esc shows everything.", ""),
        Screen::Events => ("No events yet.", ""),
        Screen::Certificates => {
            ("No certificates yet.", "lbctl cert create site fullchain.pem privkey.pem")
        }
        Screen::Agents => ("No agent has registered. Start lbd without --no-agent.", ""),
        Screen::PoolsOf(_) => {
            ("No pool uses this monitor. Attach it with lbctl monitor attach.", "")
        }
        Screen::Balancers(Some(_)) => ("This agent hosts nothing.", ""),
        Screen::Monitors => {
            ("No monitors yet.", "lbctl monitor create ping --pool web --type http")
        }
        Screen::Members(Some(_)) => {
            ("This pool has no members.", "lbctl member create POOL 10.0.0.1:80")
        }
        Screen::Balancer(_) => ("No listeners or pools yet.", "lbctl pool create web --lb LB"),
        _ => (
            "Nothing is being served yet.",
            "lbctl pool create web --listen 127.0.0.1:8080 --member 10.0.0.1:80",
        ),
    };
    let advice = match (command, model.data.options.read_only) {
        ("", _) => "",
        (_, true) => "To create one, run:",
        (_, false) => "Press n to create one, or run:",
    };
    let top = usize::from(inside.height.saturating_sub(4) / 2);
    for (index, (text, style)) in
        [(headline, STRONG), ("", PLAIN), (advice, PLAIN), (command, ACCENT)]
            .into_iter()
            .enumerate()
    {
        let margin = inside.width.saturating_sub(width(text)) / 2;
        canvas.put(line(inside, top + index).inner(Margin::new(margin, 0)), text, style);
    }
}

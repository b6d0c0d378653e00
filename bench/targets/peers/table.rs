//! Figures in, and a table and a chart out.

use super::PRODUCTS;

#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    /// Requests a second, the only unit in which more is better.
    Rate,
    Milliseconds,
    Megabytes,
    Count,
}

impl Unit {
    pub fn format(self, figure: f64) -> String {
        let whole = figure.round() as u64;
        let grouped = match whole {
            ..1000 => whole.to_string(),
            _ => format!("{},{:03}", whole / 1000, whole % 1000),
        };
        let precise = if figure < 100.0 { format!("{figure:.1}") } else { grouped.clone() };
        match self {
            Self::Rate | Self::Count => grouped,
            Self::Milliseconds => format!("{precise} ms"),
            Self::Megabytes => format!("{precise} MB"),
        }
    }
}

struct Row {
    name: String,
    unit: Unit,
    figures: [f64; PRODUCTS],
}

impl Row {
    fn highest(&self) -> f64 {
        self.figures.into_iter().fold(0.0, f64::max)
    }

    fn best(&self) -> f64 {
        let lowest = self.figures.into_iter().fold(f64::INFINITY, f64::min);
        if self.unit == Unit::Rate { self.highest() } else { lowest }
    }
}

/// The chart has a panel for each row whose name has one of these pairs of texts, in this order.
const CHARTED: [[&str; 2]; 9] = [
    ["Requests a second", "HTTP, 1 site"],
    ["Requests a second", "TLS, 1,000 sites"],
    ["p99", "TLS, 1,000 sites"],
    ["new member", "1 site"],
    ["new route", "1,000 sites"],
    ["new certificate", "1,000 sites"],
    ["Memory", "1 site"],
    ["Memory", "1,000 sites"],
    ["Failed", "kept"],
];
const COLUMNS: usize = 3;
const PANEL_WIDTH: usize = 290;
const PANEL_HEIGHT: usize = 138;
const LONGEST_BAR: f64 = 145.0;
const MARGIN: usize = 20;

pub struct Table {
    titles: [String; PRODUCTS],
    rows: Vec<Row>,
}

impl Table {
    pub fn new(titles: [String; PRODUCTS]) -> Self {
        println!("| Measure | {} |\n|---|{}", titles.join(" | "), "---:|".repeat(PRODUCTS));
        Self { titles, rows: Vec::new() }
    }

    /// Prints a row, with its best figure in bold.
    pub fn add(&mut self, name: &str, unit: Unit, figures: [f64; PRODUCTS]) {
        let row = Row { name: name.into(), unit, figures };
        let best = unit.format(row.best());
        let cells = figures
            .map(|figure| unit.format(figure))
            .map(|cell| if cell == best { format!("**{cell}**") } else { cell });
        println!("| {name} | {} |", cells.join(" | "));
        self.rows.push(row);
    }

    /// The picture has a background of its own, so it reads the same on a light page and a dark one.
    pub fn chart(&self) -> String {
        let panels: String = CHARTED.iter().enumerate().map(|it| self.panel(it)).collect();
        let width = COLUMNS * PANEL_WIDTH + MARGIN;
        let height = CHARTED.len().div_ceil(COLUMNS) * PANEL_HEIGHT + 2 * MARGIN;
        format!(
            "<svg xmlns='http://www.w3.org/2000/svg' width='{width}' height='{height}' viewBox='0 0 {width} {height}' \
            font-family='sans-serif' font-size='12' fill='#1f2328'>\n\
            <rect x='0.5' y='0.5' width='{}' height='{}' rx='8' fill='white' stroke='#d1d9e0'/>\n\
            {panels}<text x='{MARGIN}' y='{}' fill='#59636e'>{}</text>\n</svg>\n",
            width - 1,
            height - 1,
            height - 16,
            self.titles.join(", ")
        )
    }

    fn panel(&self, (index, texts): (usize, &[&str; 2])) -> String {
        let is_wanted = |row: &&Row| texts.iter().all(|text| row.name.contains(text));
        let row = self.rows.iter().find(is_wanted).unwrap();
        let bar = |product: usize| {
            let (figure, top) = (row.figures[product], 38 + product * 20);
            let length = (figure / row.highest().max(f64::EPSILON) * LONGEST_BAR).max(1.0);
            let colour = if product == 0 { "#2a7f62" } else { "#a5aeb8" };
            format!(
                "<text y='{line}'>{}</text><rect x='52' y='{top}' width='{length:.0}' height='14' fill='{colour}'/>\
                <text x='{:.0}' y='{line}'>{}</text>\n",
                self.titles[product].split(' ').next().unwrap(),
                length + 58.0,
                row.unit.format(figure),
                line = top + 11,
            )
        };
        let (measure, setting) = row.name.split_once(", ").unwrap();
        format!(
            "<g transform='translate({} {})'><text y='12' font-weight='bold' font-size='13'>{measure}</text>\
            <text y='28' fill='#59636e'>{setting}; {} is better</text>\n{}</g>\n",
            MARGIN + index % COLUMNS * PANEL_WIDTH,
            MARGIN + index / COLUMNS * PANEL_HEIGHT,
            if row.unit == Unit::Rate { "more" } else { "less" },
            (0..PRODUCTS).map(bar).collect::<String>()
        )
    }
}

//! Samples in, and a table and a chart out.

use std::time::Duration;

use crate::common::quantile;

/// For what a sample leaves behind, such as a worker that exits, to end before the next begins.
const AFTERMATH: Duration = Duration::from_millis(20);

pub struct Report {
    is_quick: bool,
    /// Each comparison's name, ratio and target.
    ratios: Vec<(String, f64, f64)>,
}

pub fn summary(samples: &[f64], unit: &str) -> String {
    let [median, low, high] = [0.5, 0.25, 0.75].map(|share| quantile(samples, share));
    let digits = usize::from(median < 100.0 && median != 0.0);
    let spread = if samples.len() > 1 {
        format!(" ({low:.digits$}–{high:.digits$})")
    } else {
        String::new()
    };
    format!("{median:.digits$} {unit}{spread}")
}

/// Takes a sample of each in turn, so that the machine's moods fall on all alike.
pub fn interleave<const N: usize>(
    rounds: usize,
    mut samplers: [&mut dyn FnMut() -> f64; N],
) -> [Vec<f64>; N] {
    let mut samples = [const { Vec::new() }; N];
    for _ in 0..rounds {
        for (sampler, own) in samplers.iter_mut().zip(&mut samples) {
            std::thread::sleep(AFTERMATH);
            own.push(sampler());
        }
    }
    samples
}

impl Report {
    pub fn new(is_quick: bool) -> Self {
        println!(
            "| Measure | lbctl | Baseline | Ratio | Target | Holds |\n|---|---|---|---|---|---|"
        );
        Self { is_quick, ratios: Vec::new() }
    }

    /// A fifth as many when it is to be quick.
    pub fn many(&self, full: usize) -> usize {
        if self.is_quick { full.div_ceil(5) } else { full }
    }

    pub fn compare(&mut self, name: &str, [ours, theirs]: [&[f64]; 2], unit: &str, most: f64) {
        let ratio = quantile(ours, 0.5) / quantile(theirs, 0.5);
        let holds = if ratio <= most { "yes" } else { "**no**" };
        println!(
            "| {name} | {} | {} | {ratio:.2} | {most:.2} | {holds} |",
            summary(ours, unit),
            summary(theirs, unit)
        );
        self.ratios.push((name.into(), ratio, most));
    }

    pub fn bound(&self, name: &str, ours: &[f64], unit: &str, most: f64, beside: &str) {
        let holds = if quantile(ours, 0.5) <= most { "yes" } else { "**no**" };
        println!("| {name} | {} | {beside} | | {most} {unit} | {holds} |", summary(ours, unit));
    }

    pub fn chart(&self) -> String {
        let bar = |(row, (name, ratio, most)): (usize, &(String, f64, f64))| {
            let (y, colour) = (40 + row * 24, if ratio <= most { "#2a7f62" } else { "#c0392b" });
            let (width, mark) = (ratio.min(3.2) * 100.0, 380.0 + most * 100.0);
            format!(
                "<text x='372' y='{0}' text-anchor='end'>{name}</text><rect x='380' y='{y}' width='{width:.0}' height='16' fill='{colour}'/>\
                <rect x='{mark:.0}' y='{1}' width='2' height='20'/><text x='712' y='{0}'>{ratio:.2}</text>\n",
                y + 13,
                y - 2
            )
        };
        format!(
            "<svg xmlns='http://www.w3.org/2000/svg' width='760' height='{}' font-family='sans-serif' font-size='13'>\n<rect width='100%' height='100%' fill='white'/>\
            <text x='380' y='22'>Cost over the baseline's; the tick is the target</text>\n{}</svg>\n",
            50 + self.ratios.len() * 24,
            self.ratios.iter().enumerate().map(bar).collect::<String>()
        )
    }
}

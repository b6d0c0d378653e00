//! Runs a command in a terminal and prints its screen as SVG.
//!
//! `screenshot COLUMNS ROWS STEP... -- COMMAND...`, where a step is `wait:SECONDS`, `until:TEXT`,
//! `keys:TEXT`, `snap` or `snap:light`.

use std::fmt::Write as _;
use std::io::{Read, Write};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use portable_pty::{CommandBuilder, PtySize, native_pty_system};

type Failure = Box<dyn std::error::Error>;

const CELL: (f32, f32) = (8.4, 18.0);
/// A terminal's colours. The first is its background, and the last its foreground.
type Palette = [&'static str; 8];
const DARK: Palette =
    ["#14171f", "#f2777a", "#7ecb8f", "#f0c060", "#6699cc", "#cc99cc", "#5fc3d6", "#d5dae3"];
const LIGHT: Palette =
    ["#ffffff", "#c01c28", "#26a269", "#a2734c", "#12488b", "#a347ba", "#2aa1b3", "#171421"];

fn main() -> Result<(), Failure> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let mut halves = arguments.splitn(2, |word| word == "--");
    let (Some([columns, rows, steps @ ..]), Some(command)) = (halves.next(), halves.next()) else {
        return Err("usage: screenshot COLUMNS ROWS STEP... -- COMMAND...".into());
    };
    let size = PtySize { rows: rows.parse()?, cols: columns.parse()?, ..PtySize::default() };
    let pty = native_pty_system().openpty(size)?;
    let mut command = CommandBuilder::from_argv(command.iter().map(Into::into).collect());
    command.cwd(std::env::current_dir()?);
    command.env("TERM", "xterm-256color");
    command.env_remove("NO_COLOR");
    let mut child = pty.slave.spawn_command(command)?;
    let parser =
        Arc::new(Mutex::new(vt100::Parser::new(size.rows.try_into()?, size.cols.try_into()?, 0)));
    let (mut output, mut keyboard, shared) =
        (pty.master.try_clone_reader()?, pty.master.take_writer()?, parser.clone());
    std::thread::spawn(move || {
        let mut bytes = [0; 4096];
        while let Ok(length @ 1..) = output.read(&mut bytes) {
            shared.lock().unwrap_or_else(PoisonError::into_inner).process(&bytes[..length]);
        }
    });
    let screen = || parser.lock().unwrap_or_else(PoisonError::into_inner).screen().clone();
    for step in steps {
        match step.split_once(':') {
            Some(("wait", seconds)) => std::thread::sleep(Duration::from_secs(seconds.parse()?)),
            Some(("keys", keys)) => keyboard.write_all(keys.as_bytes())?,
            Some(("until", text)) => {
                let give_up = Instant::now() + Duration::from_secs(120);
                while !screen().contents().contains(text) {
                    if Instant::now() > give_up {
                        child.kill()?;
                        return Err(
                            format!("never saw {text:?} in:\n{}", screen().contents()).into()
                        );
                    }
                    std::thread::sleep(Duration::from_millis(50));
                }
            }
            theme => {
                let palette = if theme == Some(("snap", "light")) { LIGHT } else { DARK };
                std::io::stdout().write_all(svg(&screen(), size, palette)?.as_bytes())?;
            }
        }
    }
    child.wait()?;
    Ok(())
}

/// Frames and bars are drawn as shapes, because fonts leave gaps between them.
fn shape(symbol: &str, x: f32, y: f32, ink: &str) -> Option<String> {
    let (width, height) = CELL;
    let (middle, centre, right, bottom) =
        (y + height / 2.0, x + width / 2.0, x + width, y + height);
    let path = match symbol {
        "─" => format!("M{x:.1} {middle}H{right:.1}"),
        "│" => format!("M{centre:.1} {y}V{bottom}"),
        "╭" | "╮" | "╰" | "╯" => {
            let (end_x, end_y) = (
                if "╭╰".contains(symbol) { right } else { x },
                if "╭╮".contains(symbol) { bottom } else { y },
            );
            format!("M{end_x:.1} {middle}Q{centre:.1} {middle} {centre:.1} {end_y}")
        }
        _ => {
            let filled = height
                * ("▁▂▃▄▅▆▇█".chars().position(|bar| symbol.starts_with(bar))? + 1) as f32
                / 8.0;
            return Some(format!(
                r#"<path d="M{x:.1} {bottom}h{width}v-{filled}h-{width}z" fill="{ink}" shape-rendering="crispEdges"/>"#
            ));
        }
    };
    Some(format!(r##"<path d="{path}" fill="none" stroke="#4b5363"/>"##))
}

fn svg(screen: &vt100::Screen, size: PtySize, palette: Palette) -> Result<String, Failure> {
    let [background, .., foreground] = palette;
    let (width, height) = (f32::from(size.cols + 2) * CELL.0, f32::from(size.rows + 1) * CELL.1);
    let mut out = format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width:.0} {height}" width="{width:.0}" font-size="14" font-family="DejaVu Sans Mono,Menlo,Consolas,monospace"><rect width="100%" height="100%" rx="8" fill="{background}"/>"#
    );
    for row in 0..size.rows {
        for (column, cell) in
            (0..size.cols).filter_map(|column| Some((column, screen.cell(row, column)?)))
        {
            let (x, y) = (f32::from(column + 1) * CELL.0, (f32::from(row) + 0.5) * CELL.1);
            let mut ink = match cell.fgcolor() {
                vt100::Color::Idx(index) => palette[usize::from(index % 8)],
                _ if cell.dim() => "#7b8494",
                _ => foreground,
            };
            if cell.inverse() {
                write!(
                    out,
                    r#"<path d="M{x:.1} {y}h{}v{}h-{0}z" fill="{ink}" shape-rendering="crispEdges"/>"#,
                    CELL.0, CELL.1
                )?;
                ink = background;
            }
            let symbol = cell.contents().trim().replace('&', "&amp;").replace('<', "&lt;");
            let weight = if cell.bold() { r#" font-weight="bold""# } else { "" };
            match shape(&symbol, x, y, ink) {
                Some(shape) => out += &shape,
                None if symbol.is_empty() => {}
                None => write!(
                    out,
                    r#"<text x="{x:.1}" y="{}" fill="{ink}"{weight}>{symbol}</text>"#,
                    y + 14.0
                )?,
            }
        }
        out.push('\n');
    }
    Ok(out + "</svg>\n")
}

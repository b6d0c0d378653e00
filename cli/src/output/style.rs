//! Colours, from the terminal's own sixteen. They only ever repeat what a word already says.

use anstyle::{AnsiColor, Style};

pub const PLAIN: Style = Style::new();
pub const STRONG: Style = Style::new().bold();
pub const FAINT: Style = Style::new().dimmed();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const WARN: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();
pub const NOTE: Style = AnsiColor::Cyan.on_default();

pub fn of_status(status: &str) -> Style {
    match status {
        "ONLINE" | "ACTIVE" => GOOD,
        "ERROR" | "FAILING" => BAD,
        "NO_MONITOR" => NOTE,
        "OFFLINE" | "DELETED" => FAINT,
        _ => WARN,
    }
}

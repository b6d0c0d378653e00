//! `lbctl top`: the dashboard.
//!
//! [`update`] changes the [`Model`] and returns effects, [`view`] only reads it, and the time
//! arrives as a message. All input and output is in `terminal` and `link`.

mod actions;
mod chart;
mod columns;
mod data;
mod form;
mod forms;
mod item;
mod keys;
mod link;
mod log_lines;
mod model;
mod page;
mod request;
mod screen;
mod terminal;
#[cfg(test)]
mod tests;
mod update;
mod view;

pub use data::Options;
pub use model::Model;
pub use ratatui;
pub use terminal::run;
pub use update::{Effect, Msg, update};
pub use view::view;

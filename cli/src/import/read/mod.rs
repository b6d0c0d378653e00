//! Reads text into sections of lines, as HAProxy does before it looks at any keyword.

mod conditions;
mod sections;
pub mod words;

pub use sections::{Config, Line, Section, SectionKind};

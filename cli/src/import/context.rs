//! What every reader may look at.

use std::cell::RefCell;

use super::entries::Certificates;
use super::global::Global;
use super::host::Host;
use super::read::Config;

pub struct Context<'a> {
    pub config: &'a Config,
    pub host: &'a Host,
    pub global: Global<'a>,
    /// Whether a line with no field may be kept in HAProxy's words.
    pub allows_extra: bool,
    pub certificates: RefCell<Certificates>,
}

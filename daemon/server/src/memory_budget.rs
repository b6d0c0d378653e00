//! Keeps the requests and replies of all clients within one shared memory budget.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use lbctl_api::rpc::{MAX_REPORT_BYTES, MAX_REQUEST_BYTES, MAX_VALUES};
use lbctl_api::{Error, ErrorKind, Result};
use lbctl_plugin::{Peer, Share};
use serde_json::Value;

const BUDGET: usize = 128 << 20;
/// The bytes of each message that do not count against the budget, so that large messages never
/// block small ones.
const FREE: usize = 32 << 10;
/// A message of this size leaves enough free memory behind to be worth giving back.
const LARGE: usize = 128 << 10;
/// About what a parsed value takes, with its key.
const VALUE_BYTES: usize = 200;

static HELD: AtomicUsize = AtomicUsize::new(0);

pub fn too_many_clients(most: usize) -> Error {
    Error::new(ErrorKind::Unavailable, format!("lbd already has {most} clients")).hint("try again")
}

/// The memory reserved for one message. Released on drop.
#[derive(Default)]
pub struct Reservation {
    size: usize,
    /// Agents are exempt from the limits. They must not be delayed, and their reports can be larger
    /// than a user's requests.
    is_agents: bool,
    share: Option<Arc<Share>>,
}

impl Reservation {
    pub fn new(peer: &Peer) -> Self {
        Self { size: 0, is_agents: peer.is_agent(), share: peer.share.clone() }
    }

    pub fn longest_request(&self) -> usize {
        if self.is_agents { MAX_REPORT_BYTES } else { MAX_REQUEST_BYTES }
    }

    fn owed(&self) -> usize {
        self.size.saturating_sub(FREE)
    }

    /// Reserves `bytes` more. Only other reservations are compared with the budget, so a single
    /// reply larger than the budget can be sent.
    pub fn grow(&mut self, bytes: usize) -> Result<()> {
        if self.is_agents {
            return Ok(());
        }
        let before = self.owed();
        self.size += bytes;
        let others_in = |all: &AtomicUsize| all.fetch_add(self.owed() - before, Relaxed) - before;
        let is_full = others_in(&HELD) >= BUDGET;
        let problem = match self.share.as_ref().filter(|it| others_in(&it.bytes) >= it.most_bytes())
        {
            _ if self.owed() == 0 => return Ok(()),
            Some(share) => format!(
                "lbd is holding its limit of {} MiB for other calls of {}",
                share.most_bytes() >> 20,
                share.owner
            ),
            None if is_full => {
                format!("lbd is holding its limit of {} MiB for other clients", BUDGET >> 20)
            }
            None => return Ok(()),
        };
        Err(Error::new(ErrorKind::Unavailable, problem).hint("try again in a few seconds"))
    }

    /// Reserves memory for a reply. The request has already run, so the error says so.
    pub fn for_reply(&mut self, text: &str) -> Result<()> {
        self.grow(text.len()).map_err(|error| Error {
            kind: ErrorKind::Timeout,
            message: format!("the request was carried out, but has no reply: {error}"),
            ..error
        })
    }

    /// Parses a request. None if the request is only whitespace.
    pub fn parse(&mut self, text: &[u8]) -> Result<Option<Value>> {
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text).trim_ascii();
        if text.is_empty() {
            return Ok(None);
        }
        let values = if self.is_agents { 0 } else { count_values(text) };
        if values > MAX_VALUES {
            let problem = format!("the request has {values} values, and the limit is {MAX_VALUES}");
            return Err(
                Error::new(ErrorKind::Parse, problem).hint("split it into smaller requests")
            );
        }
        self.grow(values * VALUE_BYTES)?;
        serde_json::from_slice(text).map(Some).map_err(|error| {
            Error::new(ErrorKind::Parse, format!("the request is not JSON: {error}"))
                .hint("send one whole JSON value, and on the socket one per line")
        })
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        for all in self.share.iter().map(|it| &it.bytes).chain([&HELD]) {
            all.fetch_sub(self.owed(), Relaxed);
        }
        if self.size > LARGE {
            crate::trim::soon();
        }
    }
}

/// Counts the values in `json` without parsing it. An empty list or object counts twice.
fn count_values(json: &[u8]) -> usize {
    let (mut is_text, mut is_escaped) = (false, false);
    let begins_one = |byte: &&u8| {
        is_text ^= **byte == b'"' && !is_escaped;
        is_escaped = **byte == b'\\' && !is_escaped;
        !is_text && matches!(byte, b',' | b'[' | b'{')
    };
    1 + json.iter().filter(begins_one).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commas_and_brackets_in_text_are_no_values() {
        assert_eq!(count_values(br#"{"a": [1, "\",[{", "\\"], "b": 2}"#), 6);
    }
}

//! Retries a call while the plugins elect a new leader.

use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::deadline::remaining;
use super::{Client, Destination};
use crate::failure::LEADER;
use crate::rpc::PluginInfo;
use crate::rpc::methods::PluginGet;
use crate::{Error, ErrorKind, Result};

/// How long to keep retrying. This is several times as long as an election takes.
const ELECTION_TIMEOUT: Duration = Duration::from_secs(12);

impl Client {
    /// Like [`Self::call`], but retries during an election. Use only for a read, or for a change
    /// with a `retry_id` or `request_id`. A call that timed out is resent only to replicated
    /// plugins, because only they remember both ids.
    pub fn call_until_led<T: DeserializeOwned>(
        &mut self,
        destination: &Destination,
        method: &str,
        params: &impl Serialize,
        timeout: Duration,
    ) -> Result<T> {
        let deadline = Instant::now() + timeout;
        let has_choice = self.has_choice();
        let is_passing = |error: &Error| match error.field.as_deref() {
            Some(field) => field == LEADER,
            None => {
                crate::failure::is_no_reply(error)
                    || has_choice && error.kind == ErrorKind::Unavailable
            }
        };
        let mut failure = match self.call(method, params, timeout) {
            Err(error) if is_passing(&error) => error,
            result => return result,
        };
        let give_up = deadline.min(Instant::now() + ELECTION_TIMEOUT);
        while Instant::now() < give_up {
            std::thread::sleep(Duration::from_millis(50));
            // Only a socket is reopened. A TLS client must remember which server to try next.
            if self.socket().is_some() {
                let Ok(fresh) = Self::open(destination) else { break };
                *self = fresh;
            }
            let error = match self
                .request::<PluginGet>((), remaining(give_up).min(ELECTION_TIMEOUT / 4))
            {
                Ok(PluginInfo { replicated: false, .. }) if failure.kind == ErrorKind::Timeout => {
                    break;
                }
                Ok(_) => match self.call(method, params, remaining(deadline)) {
                    Err(error) if is_passing(&error) => {
                        failure = if failure.kind == ErrorKind::Timeout { failure } else { error };
                        continue;
                    }
                    result => return result,
                },
                Err(error) if is_passing(&error) => continue,
                Err(error) => error,
            };
            // After a timeout the change may be stored, so the error must remain a timeout.
            return Err(match failure.kind {
                ErrorKind::Timeout => Error { message: format!("{failure}; {error}"), ..failure },
                _ => error,
            });
        }
        Err(failure)
    }
}

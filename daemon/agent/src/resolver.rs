//! Looks up the members that are host names.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use lbctl_api::Result;
use lbctl_api::model::Tree;
use lbctl_api::rules::check_target;
use lbctl_api::value::{Address, Ip};
use tokio::time::timeout_at;

use crate::driver::Resolved;

const FRESH_FOR: Duration = Duration::from_secs(5);
/// The time limit for all lookups of one pass together.
const TIMEOUT: Duration = Duration::from_secs(3);
const AT_ONCE: usize = 16;

type Answer = Result<Vec<Ip>, String>;

#[derive(Default)]
pub struct Resolver {
    answers: BTreeMap<String, (Instant, Answer)>,
}

impl Resolver {
    pub fn is_empty(&self) -> bool {
        self.answers.is_empty()
    }

    /// Looks up new names. With `refresh`, also looks up names whose cached answers have expired.
    pub async fn resolve(&mut self, tree: &Tree, refresh: bool) -> Resolved {
        let names = tree.members().filter_map(|member| match &member.spec.address {
            Address::Name(name) => Some(name.clone()),
            Address::Ip(_) => None,
        });
        let names: BTreeSet<_> = names.collect();
        self.answers.retain(|name, _| names.contains(name));
        let is_due = |name: &String| {
            self.answers.get(name).is_none_or(|(at, _)| refresh && at.elapsed() > FRESH_FOR)
        };
        let due: Vec<_> = names.into_iter().filter(is_due).collect();
        let deadline = Instant::now() + TIMEOUT;
        let lookups =
            stream::iter(due).map(|name| look_up(name, deadline)).buffer_unordered(AT_ONCE);
        let answers: Vec<_> = lookups.collect().await;
        self.answers
            .extend(answers.into_iter().map(|(name, answer)| (name, (Instant::now(), answer))));
        self.answers.iter().map(|(name, (_, answer))| (name.clone(), answer.clone())).collect()
    }
}

async fn look_up(name: String, deadline: Instant) -> (String, Answer) {
    // A lookup cannot be cancelled, so none is begun once time is up.
    let lookup = async {
        if Instant::now() < deadline {
            Some(tokio::net::lookup_host((name.as_str(), 0)).await)
        } else {
            None
        }
    };
    let answer = match timeout_at(deadline.into(), lookup).await {
        Ok(Some(Ok(found))) => usable(found.map(|address| address.ip().into()).collect()),
        Ok(Some(Err(error))) => Err(error
            .to_string()
            .replace("failed to lookup address information: ", "")
            .to_lowercase()),
        _ => Err("DNS did not answer in time".to_owned()),
    };
    (name, answer)
}

/// Sorts IPv4 first, and removes addresses that are not allowed for a member.
fn usable(mut found: Vec<Ip>) -> Answer {
    let refusal = found.iter().find_map(|ip| check_target("address", *ip).err());
    found.retain(|ip| check_target("address", *ip).is_ok());
    found.sort();
    match refusal {
        Some(refusal) if found.is_empty() => Err(refusal.problem().to_owned()),
        _ => Ok(found),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_smuggle_in_a_reserved_address() {
        let ips =
            |texts: &[&str]| texts.iter().map(|text| text.parse().unwrap()).collect::<Vec<Ip>>();
        assert_eq!(
            usable(ips(&["::1", "169.254.169.254", "127.0.0.1"])),
            Ok(ips(&["127.0.0.1", "::1"]))
        );
        assert!(usable(ips(&["169.254.169.254"])).unwrap_err().contains("reserved"));
    }
}

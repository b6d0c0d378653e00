//! Judges whether each host reaches its layer-2 networks. A link can have carrier and lead nowhere.
//!
//! Each agent asks for witnesses, which are other machines on the network. A host is cut off if it
//! hears none of them, while another host hears one.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use lbctl_api::link::WitnessAnswer;
use lbctl_api::value::{HostName, Ip, Name};
use parking_lot::Mutex;

/// After this many rounds, what other hosts last heard is newer than the start of the silence.
const SILENT_ROUNDS: u32 = 3;

#[derive(Clone, Debug)]
pub struct Witness {
    pub address: Ip,
    /// The agents on whose machine it is. They would hear it with no network.
    pub hosts: Vec<HostName>,
}

#[derive(Clone, Copy)]
enum Hearing {
    Heard,
    Silent { rounds: u32, is_cut_off: bool },
}

#[derive(Default)]
struct Segment {
    witnesses: Vec<Witness>,
    hosts: HashMap<HostName, Hearing>,
    /// What each host last heard, and when it reported that.
    answers: HashMap<HostName, (WitnessAnswer, Duration)>,
}

impl Segment {
    fn witnesses_for(&self, host: &HostName) -> Vec<Ip> {
        self.witnesses.iter().filter(|it| !it.hosts.contains(host)).map(|it| it.address).collect()
    }

    /// What was heard before `recent` no longer counts.
    fn record(
        &mut self,
        host: &HostName,
        heard: Option<WitnessAnswer>,
        [recent, now]: [Duration; 2],
    ) {
        let (rounds, was_cut_off) = match self.hosts.get(host) {
            Some(Hearing::Silent { rounds, is_cut_off }) => (rounds.saturating_add(1), *is_cut_off),
            _ => (1, false),
        };
        self.answers.retain(|other, (_, at)| other != host && *at >= recent);
        let (own, others) = (self.witnesses_for(host), || self.answers.values().map(|(it, _)| it));
        let has_proof = || others().any(|it| !it.is_doubtful && own.contains(&it.address));
        let hearing = match heard {
            Some(it) if !it.is_doubtful || others().any(|other| other.mac == it.mac) => {
                Hearing::Heard
            }
            _ => {
                let is_cut_off = was_cut_off || rounds >= SILENT_ROUNDS && has_proof();
                Hearing::Silent { rounds, is_cut_off }
            }
        };
        self.hosts.insert(host.clone(), hearing);
        self.answers.extend(heard.map(|it| (host.clone(), (it, now))));
    }

    fn is_cut_off(&self, host: &HostName) -> bool {
        matches!(self.hosts.get(host), Some(Hearing::Silent { is_cut_off: true, .. }))
    }
}

#[derive(Default)]
pub struct Segments(Mutex<BTreeMap<Name, Segment>>);

impl Segments {
    pub fn set_witnesses(&self, witnesses: BTreeMap<Name, Vec<Witness>>) {
        let mut segments = self.0.lock();
        segments.retain(|name, _| witnesses.contains_key(name));
        for (name, witnesses) in witnesses {
            segments.entry(name).or_default().witnesses = witnesses;
        }
    }

    pub fn witnesses_for(&self, host: &HostName, networks: &[Name]) -> BTreeMap<Name, Vec<Ip>> {
        let segments = self.0.lock();
        let of = |name: &Name| Some((name.clone(), segments.get(name)?.witnesses_for(host)));
        networks.iter().filter_map(of).filter(|(_, all)| !all.is_empty()).collect()
    }

    /// Takes in what `host` has heard, and gives the networks that it is cut off from.
    pub fn record(
        &self,
        host: &HostName,
        heard: &BTreeMap<Name, Option<WitnessAnswer>>,
        times: [Duration; 2],
    ) -> Vec<Name> {
        let mut segments = self.0.lock();
        for (name, segment) in segments.iter_mut() {
            match heard.get(name) {
                Some(heard) => segment.record(host, *heard, times),
                None if segment.witnesses_for(host).is_empty() => drop(segment.hosts.remove(host)),
                None => {}
            }
        }
        segments
            .iter()
            .filter(|(_, it)| it.is_cut_off(host))
            .map(|(name, _)| name.clone())
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn answer(ip: &str, mac: u8, is_doubtful: bool) -> Option<WitnessAnswer> {
        Some(WitnessAnswer { address: ip.parse().unwrap(), mac: [mac; 6], is_doubtful })
    }

    /// Whether `a` is cut off after each of three rounds, while `b` last heard something at `at`.
    fn verdicts([of_a, of_b]: [Option<WitnessAnswer>; 2], at: u64) -> [bool; 3] {
        let [a, b] = ["a", "b"].map(|name| name.parse::<HostName>().unwrap());
        let witness = |ip: &str, hosts| Witness { address: ip.parse().unwrap(), hosts };
        let witnesses = vec![witness("10.0.0.1", vec![]), witness("10.0.0.2", vec![a.clone()])];
        let mut segment = Segment { witnesses, ..Segment::default() };
        segment.record(&b, of_b, [0, at].map(Duration::from_secs));
        [(); 3].map(|()| {
            segment.record(&a, of_a, [8, 10].map(Duration::from_secs));
            segment.is_cut_off(&a)
        })
    }

    #[test]
    fn a_host_is_cut_off_once_another_hears_what_it_does_not() {
        for own in [None, answer("10.0.0.1", 2, true)] {
            assert_eq!(verdicts([own, answer("10.0.0.1", 1, false)], 9), [false, false, true]);
        }
    }

    #[test]
    fn silence_for_all_an_old_answer_its_own_answer_or_a_new_gateway_prove_nothing() {
        for (heard, at) in [
            ([None, None], 9),
            ([None, answer("10.0.0.1", 1, false)], 7),
            ([None, answer("10.0.0.2", 1, false)], 9),
            ([answer("10.0.0.1", 2, true), answer("10.0.0.1", 2, false)], 9),
        ] {
            assert_eq!(verdicts(heard, at), [false; 3]);
        }
    }
}

//! Asks other machines on a network whether this host still reaches it.

use std::collections::BTreeMap;
use std::io;

use lbctl_api::link::WitnessAnswer;
use lbctl_api::value::Ip;

use super::frames::Mac;
use super::neighbours::{self, THOROUGH};

/// Where the witnesses of one network have answered from.
#[derive(Clone, Default)]
pub struct Witnesses {
    macs: BTreeMap<Ip, Mac>,
    last_heard: Option<Ip>,
}

impl Witnesses {
    /// One of `addresses` that answers.
    pub async fn ask(
        &mut self,
        device: &str,
        mut addresses: Vec<Ip>,
    ) -> io::Result<Option<WitnessAnswer>> {
        self.macs.retain(|ip, _| addresses.contains(ip));
        addresses.sort_by_key(|ip| Some(*ip) != self.last_heard);
        let Some((address, mac)) =
            neighbours::find_any(device, addresses.clone(), THOROUGH).await?
        else {
            return Ok(None);
        };
        // Linux answers for its addresses even on a port that is out of its bridge, but with the
        // port's own MAC address.
        let mut is_doubtful = *self.macs.entry(address).or_insert(mac) != mac;
        if is_doubtful {
            let all = neighbours::find_holders(device, addresses, THOROUGH / 2).await?;
            is_doubtful = all.iter().all(|(_, other)| *other == mac);
        }
        self.macs.extend((!is_doubtful).then_some((address, mac)));
        self.last_heard = Some(address);
        Ok(Some(WitnessAnswer { address, mac: mac.0, is_doubtful }))
    }
}

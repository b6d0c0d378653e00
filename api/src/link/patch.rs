//! What has changed since a revision that the agent has, when that is only members and certificates.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::observation::MemberSample;
use super::protocol::{Desired, DesiredState, Outcome, Ticket};
use crate::model::{Certificate, LbId, Member, MemberId, PoolId, Record};
use crate::value::Secret;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Changes {
    Whole(DesiredState),
    Patch(Patch),
}

/// Turns the desired state of revision `base` into that of `revision`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Patch {
    pub ticket: Ticket,
    pub base: u64,
    pub revision: u64,
    /// Each with its new record, or None if it is gone.
    pub members: Vec<(MemberPlace, Option<Arc<Record<Member>>>)>,
    /// Key pairs that have been renewed.
    pub certificates: Vec<(Arc<Record<Certificate>>, Secret)>,
}

/// Where a member is in a tree. A pool's members are in the order of their serials.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct MemberPlace {
    pub pool: PoolId,
    pub serial: u64,
    pub id: MemberId,
}

impl MemberPlace {
    pub fn of(member: &Record<Member>) -> Self {
        Self { pool: member.spec.pool_id, serial: member.serial, id: member.id }
    }
}

impl Patch {
    /// What each member is afterwards. One that was deleted and brought back has two places.
    pub fn outcomes(&self) -> BTreeMap<MemberId, Option<&Record<Member>>> {
        let mut outcomes = BTreeMap::new();
        for (place, record) in &self.members {
            let outcome: &mut Option<_> = outcomes.entry(place.id).or_default();
            *outcome = record.as_deref().or(*outcome);
        }
        outcomes
    }
}

impl Desired {
    pub fn patch(&mut self, patch: &Patch) {
        (self.ticket, self.revision) = (patch.ticket, patch.revision);
        for (place, record) in &patch.members {
            let branch = self.tree.pools.iter_mut().find(|it| it.pool.id == place.pool);
            let Some(members) = branch.map(|it| &mut it.members) else { continue };
            match (members.binary_search_by_key(place, |it| MemberPlace::of(it)), record) {
                (Ok(index), Some(record)) => members[index] = record.clone(),
                (Ok(index), None) => drop(members.remove(index)),
                (Err(index), Some(record)) => members.insert(index, record.clone()),
                (Err(_), None) => {}
            }
        }
        for (record, pem) in &patch.certificates {
            if let Ok(index) = self.tree.certificates.binary_search_by_key(&record.id, |it| it.id) {
                self.tree.certificates[index] = record.clone();
                self.pems.insert(record.id, pem.clone());
            }
        }
    }
}

/// Members as they are now, or None for one that is gone.
pub type MemberSamples = BTreeMap<MemberId, Option<MemberSample>>;

/// The report on a patch that has changed nothing in the last observation but these members.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PatchReport {
    pub loadbalancer: LbId,
    /// The newest notice that it answers.
    pub ticket: Ticket,
    pub outcome: Outcome,
    pub members: MemberSamples,
}

//! The last revisions of a load balancer that changed only its leaves. They are never stored: without
//! them, an agent gets the whole tree.

use std::collections::BTreeSet;
use std::sync::Arc;

use lbctl_api::link::MemberPlace;
use lbctl_api::model::CertificateId;

/// Beyond this many, the whole tree is about as quick.
pub const MOST_LEAVES: usize = 64;

/// A part of a tree that no other part depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Leaf {
    Member(MemberPlace),
    /// A key pair's renewal.
    Certificate(CertificateId),
}

#[derive(Clone, Debug)]
pub struct Edits {
    /// Every revision after this one is listed.
    base: u64,
    /// Each with its revision, oldest first.
    leaves: Arc<[(u64, Leaf)]>,
}

impl Edits {
    fn reaches(&self, revision: u64) -> bool {
        self.leaves.last().is_some_and(|(last, _)| *last == revision)
    }

    /// `earlier`, followed by `revision`.
    pub fn after(earlier: Option<&Self>, revision: u64, changed: &BTreeSet<Leaf>) -> Self {
        let earlier = earlier.filter(|it| it.reaches(revision - 1));
        let (mut base, old) = earlier.map_or((revision - 1, &[][..]), |it| (it.base, &it.leaves));
        let excess = (old.len() + changed.len()).saturating_sub(MOST_LEAVES);
        base = old.iter().take(excess).next_back().map_or(base, |(dropped, _)| *dropped);
        let kept = old.iter().copied().filter(|(own, _)| *own > base);
        Self { base, leaves: kept.chain(changed.iter().map(|it| (revision, *it))).collect() }
    }

    /// All that has changed after `base` and up to `revision`, if that is known.
    pub fn between(&self, base: u64, revision: u64) -> Option<BTreeSet<Leaf>> {
        let newer = self.leaves.iter().filter(|(own, _)| *own > base).map(|(_, leaf)| *leaf);
        ((self.base..revision).contains(&base) && self.reaches(revision)).then(|| newer.collect())
    }
}

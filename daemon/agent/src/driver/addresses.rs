//! Picks the IP address of a member that is given by name.

use std::collections::BTreeMap;
use std::net::IpAddr;

use lbctl_api::Result;
use lbctl_api::model::{Member, Tree};
use lbctl_api::rules::check_no_loop;
use lbctl_api::value::{Address, Ip};

/// For each host name among the members: its usable addresses, best first, or why it has none.
pub type Resolved = BTreeMap<String, Result<Vec<Ip>, String>>;

/// A member given by host name keeps its `current` address while DNS still lists that address, or
/// while the lookup fails.
pub fn locate(
    tree: &Tree,
    member: &Member,
    resolved: &Resolved,
    current: Option<Ip>,
) -> Result<Ip, String> {
    let name = match &member.address {
        Address::Ip(ip) => return Ok(*ip),
        Address::Name(name) => name,
    };
    let ip = match resolved.get(name) {
        Some(Ok(listed)) => {
            let kept = current.filter(|ip| listed.contains(ip));
            let allowed = kept.iter().chain(listed).find(|ip| tree.check_reach(**ip).is_ok());
            allowed.or(listed.first()).copied()
        }
        Some(Err(cause)) if current.is_none() => {
            return Err(format!("cannot resolve {name}: {cause}"));
        }
        _ => current,
    };
    let ip = ip.ok_or_else(|| format!("{name} has no address"))?;
    tree.check_reach(ip).map_err(|error| format!("{name}: {}", error.problem()))?;
    check_no_loop(tree, member, ip).map_err(|error| error.problem().to_owned())?;
    Ok(ip)
}

/// Resolves every name to a placeholder address. A forecast does not depend on the real ones.
pub fn resolved_anywhere(tree: &Tree) -> Resolved {
    let ip = tree.member_cidrs.first().map_or(IpAddr::from([192, 0, 2, 1]).into(), |it| it.first());
    tree.members().map(|member| (member.spec.address.to_string(), Ok(vec![ip]))).collect()
}

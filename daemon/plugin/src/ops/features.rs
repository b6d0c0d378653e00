//! Keeps a load balancer away from an agent that would ignore some of its settings.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use lbctl_api::features::{self, Features, needed, needed_of};
use lbctl_api::link::DriverInfo;
use lbctl_api::model::{Feature, LbId, LoadBalancer, Record, Tree};
use lbctl_api::rules::check_tree;
use lbctl_api::text::some_of;
use lbctl_api::value::{ExtraLine, HostName};
use lbctl_api::{Error, ErrorKind, Result};

use crate::state::State;
use crate::txn::{Context, Txn};

/// The driver features that `host` lacks. Usually there are none, and callers can skip examining
/// the tree. Empty if the agent has sent no heartbeat since the plugin started.
fn lacking(context: &Context, host: &HostName, lb: &LoadBalancer) -> Features {
    let (Ok(DriverInfo { provider, features, .. }), Some(heartbeat)) =
        (context.providers.driver(&lb.provider), context.observed.agents.last_heartbeat(host))
    else {
        return Features::new();
    };
    // A missing driver is reported elsewhere, with its own error.
    let has_driver = heartbeat.state.device_drivers.contains(&provider.driver);
    let lacks =
        |feature: &&String| has_driver && !heartbeat.state.has_feature(&provider.driver, feature);
    features.iter().filter(lacks).cloned().collect()
}

fn refuse_any(
    host: &HostName,
    lacking: Features,
    needed: impl FnOnce(&Features) -> Features,
) -> Result<()> {
    let missing = if lacking.is_empty() { lacking } else { needed(&lacking) };
    if missing.is_empty() {
        return Ok(());
    }
    let problem = format!("agent {host} does not support {}", some_of(missing.clone()));
    let remedy = if missing.iter().all(|feature| features::is_extra(feature)) {
        format!("start lbd on {host} with --allow-extra-config")
    } else if missing.contains(features::MAINTENANCE_PAGE) {
        format!("give {host} an HAProxy that was built with Lua, and an lbd as new as this one")
    } else if missing.contains(Feature::UdpBeside.as_str()) {
        format!("install nginx and libnginx-mod-stream on {host}, with an lbd as new as this one")
    } else {
        format!("upgrade lbd on {host}")
    };
    Err(Error::new(ErrorKind::Unsupported, problem)
        .hint(format!("{remedy}, or leave that setting out")))
}

/// Whether each agent that runs the load balancer, or may come to, has the feature.
pub fn is_everywhere(txn: &Txn, lb: LbId, feature: &str) -> bool {
    let (state, bound) = (txn.state(), txn.state().agents_of(lb));
    let mut hosts = state.agents.keys().filter(|host| bound.is_empty() || bound.contains(host));
    state
        .get(lb)
        .is_none_or(|lb| hosts.all(|host| !lacking(txn.context, host, &lb.spec).contains(feature)))
}

/// Extra lines can read files and load code, so only an administrator may add, change or remove them.
pub fn check_extra_lines(txn: &Txn, tree: &Tree) -> Result<()> {
    let (before, lb) = (txn.before, &tree.loadbalancer);
    let is_new = |is: &[ExtraLine], was: Option<&Vec<ExtraLine>>| {
        was.map_or(!is.is_empty(), |was| was != is)
    };
    if is_new(&lb.spec.extra, before.get(lb.id).map(|it| &it.spec.extra))
        || before.get(lb.id).map_or(&[][..], |it| &it.spec.extra_sections) != lb.spec.extra_sections
        || tree
            .listeners
            .iter()
            .any(|it| is_new(&it.spec.extra, before.get(it.id).map(|it| &it.spec.extra)))
        || tree
            .pools
            .iter()
            .any(|it| is_new(&it.pool.spec.extra, before.get(it.pool.id).map(|it| &it.spec.extra)))
    {
        txn.caller.check_admin("change extra lines")?;
    }
    Ok(())
}

/// Fails if `host` could not run `tree` as it is.
pub fn check_fit(context: &Context, host: &HostName, tree: &Tree) -> Result<()> {
    refuse_any(host, lacking(context, host, &tree.loadbalancer.spec), |lacking| {
        needed_of(lacking, tree)
    })
}

/// Fails if `host` cannot run a load balancer that it is bound to, as after a downgrade.
pub fn check_agent(
    state: &State,
    context: &Context,
    host: &HostName,
    lb: &Record<LoadBalancer>,
) -> Result<()> {
    let (lacking, revision) = (lacking(context, host, &lb.spec), state.revision(lb.id));
    let digest = BuildHasherDefault::<DefaultHasher>::new().hash_one(&lacking);
    let known = context.observed.get(lb.id).hosts.get(host).and_then(|it| it.fits);
    if lacking.is_empty() || known == Some((revision, digest)) {
        return Ok(());
    }
    // Leaves were checked against this agent when they changed.
    if !known.is_some_and(|(at, was)| was == digest && state.leaves_since(lb.id, at).is_some()) {
        refuse_any(host, lacking, |lacking| {
            state.tree(lb.id).map(|tree| needed_of(lacking, &tree)).unwrap_or_default()
        })?;
    }
    context.observed.update_quietly(lb.id, |known| {
        known.hosts.entry(host.clone()).and_modify(|it| it.fits = Some((revision, digest)));
    });
    Ok(())
}

fn check_features(DriverInfo { provider, features, .. }: &DriverInfo, tree: &Tree) -> Result<()> {
    if features != features::all()
        && let Some(feature) = needed(tree).difference(features).next()
    {
        let problem = format!("provider {} does not support {feature}", provider.name);
        return Err(Error::new(ErrorKind::Unsupported, problem).hint("leave that setting out"));
    }
    Ok(())
}

/// Checks a load balancer's UDP listeners and pools against the driver that carries their traffic.
pub fn check_udp_part(driver: &DriverInfo, tree: &Tree) -> Result<()> {
    let mut part = tree.part(true);
    Arc::make_mut(&mut part.loadbalancer).spec.provider = driver.provider.name.parse()?;
    check_tree(&part, &driver.provider).and_then(|()| check_features(driver, &part))
}

/// Refuses a change that starts to use a feature which the provider or a bound agent lacks. A
/// feature that was in use before does not count, so that it can always be taken away.
pub fn check_change(txn: &Txn, tree: &Tree) -> Result<()> {
    let lb = &tree.loadbalancer;
    check_features(txn.context.providers.driver(&lb.spec.provider)?, tree)?;
    let added = |lacking: &Features| {
        let used = needed_of(lacking, tree);
        let before = Some(&used)
            .filter(|used| !used.is_empty())
            .and_then(|used| Some(needed_of(used, &txn.before.tree(lb.id)?)));
        &used - &before.unwrap_or_default()
    };
    txn.state()
        .agents_of(lb.id)
        .iter()
        .try_for_each(|host| refuse_any(host, lacking(txn.context, host, &lb.spec), added))
}

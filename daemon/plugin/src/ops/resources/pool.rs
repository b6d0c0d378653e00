//! Creating, changing and deleting pools.

use lbctl_api::fields::Fields;
use lbctl_api::model::{
    Feature, Kind, LbId, Listener, LoadBalancer, Member, Monitor, Policy, Pool, Record,
};
use lbctl_api::rpc::{NewPool, NoParams};
use lbctl_api::rules::{MAX_MEMBERS, at_most};
use lbctl_api::text::shell_word;
use lbctl_api::value::{ForwardedHeader, Listen, ListenerProtocol, MemberSni, PoolProtocol, Port};
use lbctl_api::{Error, Result, shorthand};
use serde_json::{Value, json};

use super::resource::{
    Resource, find_referred, find_same_name, find_same_name_in, require, resolve, resolve_parent,
};
use super::{certificate, loadbalancer, monitor};
use crate::ops::features;
use crate::state::{Row, State, find, find_in};
use crate::txn::Txn;

impl Resource for Pool {
    fn create(txn: &mut Txn, extra: NewPool, mut fields: Fields) -> Result<Row<Self>> {
        at_most("members", extra.members.len(), MAX_MEMBERS)?;
        let lb =
            resolve::<LoadBalancer>(&mut fields, "loadbalancer_id", |lb| find(txn.state(), lb))?;
        let shared_monitor =
            resolve::<Monitor>(&mut fields, "healthmonitor_id", |id| find(txn.state(), id))?;
        fields.0.shift_remove("healthmonitor_id");
        let listener = match (extra.listen, &extra.listener_id, &lb) {
            (Some(listen), None, None) => Some(create_front(txn, listen, &extra, &fields)?),
            (None, ..)
                if !extra.loadbalancer.0.is_empty()
                    || !extra.listener.0.is_empty()
                    || extra.redirect_http.is_some() =>
            {
                return Err(Error::invalid(
                    "listen",
                    "is required for settings of a new load balancer or listener",
                )
                .hint("give it, or set those with `lbctl listener update`"));
            }
            (None, Some(listener), Some(lb)) => Some(find_in(txn.state(), listener, lb)?),
            (None, Some(listener), None) => Some(find(txn.state(), listener)?),
            (None, None, Some(_)) => None,
            _ => {
                return Err(Error::invalid("loadbalancer_id", "the pool needs exactly one place")
                    .hint("give listen for a new load balancer, or else listener_id or loadbalancer_id"));
            }
        };
        if let Some(listener) = &listener {
            check_has_no_pool(txn.state(), listener)?;
            fields.set("loadbalancer_id", listener.spec.loadbalancer_id)?;
            fields.set_default("protocol", listener.spec.protocol.natural_pool())?;
        }
        let project = resolve_parent::<LoadBalancer>(txn.state(), &mut fields, "loadbalancer_id")?
            .project_id
            .clone();
        certificate::resolve(txn.state(), &mut fields, &project)?;
        let mut spec: Self = fields.parse()?;
        settle_member_sni(txn, None, &mut spec, true);
        if let Some(asked) = extra.project_id.filter(|asked| *asked != project) {
            return Err(Error::invalid(
                "project_id",
                format!("{asked} is not the load balancer's project"),
            )
            .hint("leave it out; a pool is in its load balancer's project"));
        }
        let pool = txn.insert(project, spec)?;
        if let Some(listener) = &listener {
            txn.edit(listener, |listener| listener.default_pool_id = Some(pool.id))?;
        }
        for (index, mut member) in extra.members.into_iter().enumerate() {
            member.set("pool_id", pool.id)?;
            let created =
                member.parse().and_then(|spec: Member| txn.insert(pool.project_id.clone(), spec));
            created.map_err(|error| error.within(&format!("members[{index}]")))?;
        }
        let own_monitor = extra.monitor.map(|fields| create_own_monitor(txn, &pool, fields));
        let own_monitor = own_monitor.transpose().map_err(|error| error.within("monitor"))?;
        for monitor in shared_monitor.iter().chain(&own_monitor) {
            monitor::attach(txn, monitor, &require(txn.state(), pool.id)?)?;
        }
        require(txn.state(), pool.id)
    }

    fn update(txn: &mut Txn, pool: &Row<Self>, mut fields: Fields) -> Result<Row<Self>> {
        if let Some(monitor) = resolve(&mut fields, "healthmonitor_id", |id| find(txn.state(), id))?
        {
            monitor::check_may_serve(txn.state(), &monitor, pool)?;
        }
        certificate::resolve(txn.state(), &mut fields, &pool.project_id)?;
        let is_stated = fields.0.contains_key("member_sni");
        let mut spec = fields.patch(&pool.spec)?;

        settle_member_sni(txn, Some(&pool.spec), &mut spec, is_stated);
        txn.update(pool, spec)
    }

    fn existing(state: &State, params: &Fields) -> Option<Row<Self>> {
        let lb = match find_referred(state, params, "loadbalancer_id") {
            Some(lb) => lb.id,
            None if params.has("listen") => find_same_name(state, params)?.id,
            None => find_referred::<Listener>(state, params, "listener_id")?.spec.loadbalancer_id,
        };
        find_same_name_in(state, params, lb)
    }

    fn mark_affected(txn: &mut Txn, pool: &Row<Self>) {
        txn.mark_affected(pool);
        for listener in txn.before.listeners_of(pool) {
            txn.mark_affected(listener);
        }
    }

    fn delete(txn: &mut Txn, pool: &Row<Self>, cascade: bool) -> Result<()> {
        let listeners: Vec<Row<Listener>> =
            txn.state().children(pool.spec.loadbalancer_id).cloned().collect();
        for listener in
            listeners.iter().filter(|listener| listener.spec.default_pool_id == Some(pool.id))
        {
            if !cascade {
                txn.edit(listener, |listener| listener.default_pool_id = None)?;
                continue;
            }
            let redirecting = listeners
                .iter()
                .filter(|other| other.spec.https_redirect == Some(listener.spec.protocol_port));
            redirecting
                .chain([listener])
                .try_for_each(|listener| Listener::delete(txn, listener, false))?;
        }
        let mut policies =
            listeners.iter().flat_map(|listener| txn.state().policies_of(listener.id));
        if let Some(policy) = policies.find(|policy| Policy::concerns_pool(policy, pool)) {
            return Err(Error::conflict(format!("{} leads to {}", policy.title(), pool.title()))
                .hint("change or delete that route first"));
        }
        Self::discard(txn, pool)?;
        let tree = txn.state().tree(pool.spec.loadbalancer_id).filter(|_| cascade);
        match tree.filter(|tree| tree.listeners.is_empty() && tree.pools.is_empty()) {
            Some(emptied) => LoadBalancer::delete(txn, &emptied.loadbalancer, false),
            None => Ok(()),
        }
    }

    fn discard(txn: &mut Txn, pool: &Row<Self>) -> Result<()> {
        let members: Vec<Row<Member>> = txn.state().children(pool.id).cloned().collect();
        members.iter().try_for_each(|member| txn.remove(member))?;
        let owned: Vec<Row<Monitor>> = txn.state().children(pool.id).cloned().collect();
        owned.iter().try_for_each(|monitor| txn.remove(monitor))?;
        txn.remove(pool)
    }

    fn concerns_pool(record: &Record<Self>, pool: &Record<Pool>) -> bool {
        record.id == pool.id
    }
}

/// By default, a pool sends each member's own name. The first release sent the client's, and stored
/// nothing. Such a pool goes on doing so until `is_stated`, and so does one whose agent is that old.
pub fn settle_member_sni(txn: &Txn, stored: Option<&Pool>, pool: &mut Pool, is_stated: bool) {
    let is_old = stored.is_some_and(|it| it.tls_enabled && it.member_sni.is_none());
    let is_known = || features::is_everywhere(txn, pool.loadbalancer_id, "pool.member_sni");
    pool.member_sni = match pool.member_sni.clone() {
        given if !pool.tls_enabled => given.filter(|_| is_stated),
        Some(MemberSni::Client) if is_old || !is_known() => None,
        None if is_old && !is_stated || !is_known() => None,
        given => given.or(Some(MemberSni::Member)),
    };
}

fn check_has_no_pool(state: &State, listener: &Record<Listener>) -> Result<()> {
    let Some(pool) = listener.spec.default_pool_id else { return Ok(()) };
    let switch =
        format!("lbctl listener update {} --default-pool POOL", shell_word(&listener.label()));
    Err(Error::conflict(format!(
        "{} already has default pool {}",
        listener.title(),
        state.label(pool)
    ))
    .field("listener_id")
    .hint(format!("create the pool with --lb, then switch with `{switch}`")))
}

/// Creates the load balancer and the listener for a pool that has these fields.
fn create_front(
    txn: &mut Txn,
    listen: Listen,
    extra: &NewPool,
    pool: &Fields,
) -> Result<Row<Listener>> {
    let mut pool = pool.clone();
    pool.set("loadbalancer_id", LbId::random())?;
    pool.0
        .retain(|field, _| Kind::Pool.field(field).is_none_or(|it| it.certificate_kind.is_none()));
    let pool: Pool = pool.parse()?;
    let protocol = match pool.protocol {
        PoolProtocol::Tcp if shorthand::asks_for_tls(&extra.listener) => ListenerProtocol::Tcp,
        _ if shorthand::asks_for_tls(&extra.listener) => ListenerProtocol::TerminatedHttps,
        _ if pool.is_http_behind(None) => ListenerProtocol::Http,
        PoolProtocol::Https => ListenerProtocol::Https,
        PoolProtocol::Udp => ListenerProtocol::Udp,
        _ => ListenerProtocol::Tcp,
    };
    let mut lb = extra.loadbalancer.clone();
    // For UDP alone, one process is enough.
    let able = txn
        .context
        .providers
        .all()
        .filter(|provider| provider.listener_protocols.contains(&protocol))
        .min_by_key(|provider| {
            protocol == ListenerProtocol::Udp && provider.has(Feature::UdpBeside)
        });
    lb.set_default("provider", able.map(|provider| provider.name.clone()))?;
    lb.0.extend(
        Fields::of(
            &json!({"name": pool.name, "vip_address": listen.ip, "project_id": extra.project_id}),
        )?
        .0,
    );
    let members = extra.members.iter().filter_map(|member| member.get("address").ok()?).collect();
    let lb = loadbalancer::create(txn, lb.split()?, lb, members)?;
    // An authority asks over plain HTTP on port 80.
    let is_public =
        listen.port.get() == 443 && protocol.is_http() && shorthand::asks_for_acme(&extra.listener);
    let implied = Port::new(80).filter(|_| is_public).map(|port| Listen { port, ..listen });
    if let Some(plain) = extra.redirect_http.or(implied) {
        if protocol != ListenerProtocol::TerminatedHttps && protocol != ListenerProtocol::Https
            || ![listen.ip, listen.ip.any()].contains(&plain.ip) && !plain.ip.get().is_unspecified()
        {
            return Err(Error::invalid(
                "redirect_http",
                format!("{plain} has no HTTPS listener on its address"),
            )
            .hint("give a certificate, and only a port, as in :80"));
        }
        let fields = json!({
            "name": format!("{}-http", pool.name),
            "loadbalancer_id": lb.id,
            "protocol": "HTTP",
            "protocol_port": plain.port,
            "https_redirect": listen.port,
        });
        Listener::create(txn, NoParams {}, Fields::of(&fields)?)?;
    }
    let mut listener = extra.listener.clone();
    if protocol == ListenerProtocol::TerminatedHttps {
        // Members cannot see for themselves that the client used TLS.
        listener.set_default("insert_headers", json!({}))?;
        for header in [ForwardedHeader::For, ForwardedHeader::Port, ForwardedHeader::Proto] {
            if let Some(Value::Object(given)) =
                listener.0.get_mut("insert_headers").filter(|given| {
                    given
                        .as_object()
                        .is_some_and(|it| it.keys().all(|key| key.parse() != Ok(header)))
                })
            {
                given.insert(header.to_string(), true.into());
            }
        }
    }
    listener.0.extend(
        Fields::of(&json!({
            "name": pool.name,
            "loadbalancer_id": lb.id,
            "protocol": protocol,
            "protocol_port": listen.port,
        }))?
        .0,
    );
    Listener::create(txn, NoParams {}, listener)
}

fn create_own_monitor(
    txn: &mut Txn,
    pool: &Record<Pool>,
    mut fields: Fields,
) -> Result<Row<Monitor>> {
    fields.set_default("name", &pool.spec.name)?;
    fields.set("owner_pool_id", pool.id)?;
    txn.insert(pool.project_id.clone(), fields.parse()?)
}

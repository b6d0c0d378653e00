//! Translates each kind of resource between Octavia's format and ours.

use std::net::IpAddr;

use lbctl_api::fields::Fields;
use lbctl_api::model::{Kind, ValueKind};
use lbctl_api::{Error, ErrorKind, Result};
use serde_json::{Map, Value, json};
use uuid::Uuid;

use super::json::text;
use super::{flavors, neutron};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Collection {
    LoadBalancers,
    Listeners,
    Pools,
    Members,
    Monitors,
    Policies,
    Rules,
}

use Collection::{Listeners, LoadBalancers, Members, Monitors, Policies, Pools, Rules};

const SETTABLE: &str = "name tags admin_state_up";
const SHOWN: &str =
    "id project_id tenant_id provisioning_status operating_status created_at updated_at";
/// Octavia fields that we do not support. They are accepted only when empty.
const UNSUPPORTED: &str = "vip_qos_policy_id vip_port_id vip_sg_ids request_sriov \
    persistence_timeout persistence_granularity";
/// Fields that we complete, or that are no mere spelling of ours.
const NOT_ECHOED: &str = "additional_vips session_persistence http_version";

fn among(list: &str, word: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
}

fn is_blank(value: &Value) -> bool {
    [Value::Null, json!(""), json!([]), json!(false)].contains(value)
}

fn related(ids: impl IntoIterator<Item = Value>) -> Value {
    ids.into_iter().map(|id| json!({"id": id})).collect()
}

/// Parses a number or boolean that a client sent as a string.
fn untyped(value: &mut Value) {
    if let Some(parsed) =
        value.as_str().and_then(|text| serde_json::from_str::<Value>(&text.to_lowercase()).ok())
    {
        *value = parsed;
    }
}

fn drop_unsupported(given: &mut Map<String, Value>) -> Result<()> {
    for field in UNSUPPORTED.split(' ') {
        if given.shift_remove(field).is_some_and(|value| !is_blank(&value)) {
            return Err(Error::new(ErrorKind::Unsupported, "lbd does not support it")
                .within(field)
                .hint("leave it out"));
        }
    }
    Ok(())
}

impl Collection {
    /// Octavia's plural and singular.
    pub fn words(self) -> (&'static str, &'static str) {
        match self {
            LoadBalancers => ("loadbalancers", "loadbalancer"),
            Listeners => ("listeners", "listener"),
            Pools => ("pools", "pool"),
            Members => ("members", "member"),
            Monitors => ("healthmonitors", "healthmonitor"),
            Policies => ("l7policies", "l7policy"),
            Rules => ("rules", "rule"),
        }
    }

    pub fn kind(self) -> Kind {
        match self {
            LoadBalancers => Kind::LoadBalancer,
            Listeners => Kind::Listener,
            Pools => Kind::Pool,
            Members => Kind::Member,
            Monitors => Kind::Monitor,
            Policies => Kind::Policy,
            Rules => Kind::Rule,
        }
    }

    fn is_number_or_switch(self, field: &str) -> bool {
        let kind = self.kind().field(field).map(|field| field.value.kind);
        matches!(kind, Some(ValueKind::Number | ValueKind::Duration(_) | ValueKind::Switch))
    }

    pub fn noun(self) -> &'static str {
        self.kind().noun()
    }

    /// Three lists of fields: updatable, create-only and read-only. The lists follow Octavia's API,
    /// so do not add our own fields.
    fn fields(self) -> [&'static str; 3] {
        match self {
            LoadBalancers => [
                "description",
                "vip_address vip_subnet_id vip_network_id additional_vips provider availability_zone \
                 flavor_id",
                "vip_port_id vip_qos_policy_id listeners pools",
            ],
            Listeners => [
                "description default_pool_id connection_limit timeout_client_data \
                 timeout_member_data timeout_member_connect timeout_tcp_inspect \
                 insert_headers allowed_cidrs default_tls_container_ref \
                 sni_container_refs client_authentication client_ca_tls_container_ref \
                 client_crl_container_ref hsts_max_age hsts_include_subdomains \
                 hsts_preload tls_versions tls_ciphers alpn_protocols",
                "loadbalancer_id protocol protocol_port",
                "loadbalancers l7policies",
            ],
            Pools => [
                "description lb_algorithm session_persistence tls_enabled \
                 tls_container_ref ca_tls_container_ref crl_container_ref tls_versions \
                 tls_ciphers alpn_protocols",
                "loadbalancer_id listener_id protocol",
                "loadbalancers listeners members healthmonitor_id",
            ],
            Members => [
                "weight backup monitor_address monitor_port",
                "pool_id address protocol_port subnet_id",
                "",
            ],
            Monitors => [
                "delay timeout max_retries max_retries_down http_method url_path \
                 expected_codes http_version domain_name",
                "pool_id type",
                "pools",
            ],
            Policies => [
                "description position action redirect_pool_id redirect_url \
                 redirect_prefix redirect_http_code",
                "listener_id",
                "rules",
            ],
            Rules => ["type compare_type key value invert", "l7policy_id", ""],
        }
    }

    pub fn columns(self) -> Vec<&'static str> {
        let is_hidden = |field: &str| {
            matches!(
                (self, field),
                (Listeners | Pools, "loadbalancer_id")
                    | (Pools, "listener_id")
                    | (Monitors, "pool_id")
                    | (Rules, "name")
            )
        };
        [SHOWN, SETTABLE]
            .into_iter()
            .chain(self.fields())
            .flat_map(str::split_whitespace)
            .filter(|field| !is_hidden(field))
            .collect()
    }

    /// The child collections whose ids this resource lists. Each child names its parent in
    /// `NOUN_id`.
    pub fn children(self) -> &'static [Self] {
        match self {
            LoadBalancers => &[Listeners, Pools],
            Listeners => &[Policies],
            Pools => &[Members],
            Policies => &[Rules],
            Members | Monitors | Rules => &[],
        }
    }

    /// The values of a request body that a client expects back as it wrote them.
    pub fn spellings(self, given: &Value) -> Fields {
        let is_echoed = |(field, value): &(&String, &Value)| {
            (*field == "flavor_id" || self.kind().field(field).is_some() && !field.ends_with("_id"))
                && !self.is_number_or_switch(field)
                && !among(NOT_ECHOED, field)
                && !is_blank(value)
                && !(*field == "vip_address"
                    && text(value).parse().is_ok_and(|it: IpAddr| it.is_unspecified()))
        };
        let echoed = given.as_object().into_iter().flatten().filter(is_echoed);
        Fields(echoed.map(|(field, value)| (field.clone(), value.clone())).collect())
    }

    /// Takes out of an update what only repeats our rounded or temporary value of a field.
    pub fn keep_own_values(self, params: &mut Fields, view: &Value) {
        let shown = self.show(view, &[]);
        params.0.retain(|field, value| {
            let is_inexact = view[field].as_f64().is_some_and(|it| it.fract() != 0.0)
                || field == "weight" && !view["own_weight"].is_null();
            !is_inexact || shown[field] != *value
        });
    }

    /// Converts a request body to the parameters of our create or update method.
    pub fn read(self, given: Value, is_new: bool) -> Result<Value> {
        let (Fields(mut given), [settable, fixed, _]) = (Fields::of(&given)?, self.fields());
        drop_unsupported(&mut given)?;
        given.retain(|_, value| !(is_new && value.is_null()));
        let project = [given.shift_remove("project_id"), given.shift_remove("tenant_id")]
            .into_iter()
            .flatten()
            .find(|id| !is_blank(id));
        let known: Vec<_> =
            [SETTABLE, settable, fixed].into_iter().flat_map(str::split_whitespace).collect();
        Fields(given.clone()).refuse_unknown(&known)?;
        for (field, value) in &mut given {
            match field.as_str() {
                _ if !is_new && among(fixed, field) => {
                    return Err(Error::invalid(field, "cannot change").hint("create another"));
                }
                _ if self.is_number_or_switch(field) => untyped(value),
                _ if (field.ends_with("_id") || field.ends_with("_ref")) && *value == "" => {
                    *value = Value::Null
                }
                // Require a UUID, as Octavia does. Our methods would also accept a name.
                _ if field.ends_with("_id")
                    && !value.is_null()
                    && text(value).parse::<Uuid>().is_err() =>
                {
                    return Err(Error::invalid(field, format!("{value} is not a UUID")));
                }
                "http_version" => {
                    *value = value
                        .as_f64()
                        .map_or(value.take(), |version| format!("{version:.1}").into())
                }
                "insert_headers" => {
                    value.as_object_mut().into_iter().flat_map(Map::values_mut).for_each(untyped)
                }
                "additional_vips" => value
                    .as_array_mut()
                    .into_iter()
                    .flatten()
                    .for_each(|vip| *vip = vip.get("ip_address").cloned().unwrap_or_default()),
                "session_persistence" => {
                    value.as_object_mut().map(drop_unsupported).transpose()?;
                    value
                        .as_object_mut()
                        .into_iter()
                        .for_each(|parts| parts.retain(|_, part| !is_blank(part)));
                    if *value == json!({}) {
                        *value = Value::Null;
                    }
                }
                _ => {}
            }
        }
        flavors::apply(&mut given)?;
        if self == Monitors && is_new {
            let pool = given
                .shift_remove("pool_id")
                .ok_or_else(|| Error::invalid("pool_id", "is required"))?;
            given.extend([("pools".into(), json!([pool])), ("owned".into(), true.into())]);
        }
        given.extend(
            project.filter(|_| self == LoadBalancers && is_new).map(|id| ("project_id".into(), id)),
        );
        Ok(given.into())
    }

    /// One of our views, in Octavia's shape. Its lists of children are left empty.
    pub fn show(self, view: &Value, networks: &[Value]) -> Value {
        let list = |field: &str| view[field].as_array().cloned().unwrap_or_default();
        let subnet = |ip: &Value| neutron::subnet_of(networks, &view["network"], text(ip));
        let field = |name: &str| match name {
            _ if let Some(given) = view["as_given"].get(name) => given.clone(),
            "tenant_id" => view["project_id"].clone(),
            "created_at" | "updated_at" => text(&view[name]).get(..19).into(),
            "operating_status" => operating_status(view),
            "vip_port_id" => view["id"].clone(),
            "vip_network_id" => json!(subnet(&view["vip_address"]).network_id),
            "vip_subnet_id" => json!(subnet(&view["vip_address"]).id),
            "additional_vips" => list(name)
                .iter()
                .map(|ip| {
                    json!({
                        "ip_address": ip,
                        "subnet_id": subnet(ip).id,
                        "port_id": view["id"],
                    })
                })
                .collect(),
            "loadbalancers" => related([view["loadbalancer_id"].clone()]),
            "listeners" => related(list("listener_ids")),
            "pools" | "members" | "rules" | "l7policies" => related(list(name)),
            "insert_headers" => view[name]
                .as_object()
                .into_iter()
                .flatten()
                .map(|(header, is_on)| (header.clone(), is_on.to_string()))
                .collect(),
            "allowed_cidrs" if is_blank(&view[name]) => Value::Null,
            "http_version" if view["has_http_version"] == false => Value::Null,
            "http_version" => text(&view[name]).parse::<f64>().ok().into(),
            "delay" | "timeout" => view[name].as_f64().map(|seconds| seconds.ceil() as u64).into(),
            "session_persistence" if view[name].is_object() => json!({
                "type": view[name]["type"],
                "cookie_name": view[name]["cookie_name"],
                "persistence_timeout": null,
                "persistence_granularity": null,
            }),
            _ => view[name].clone(),
        };
        self.columns().into_iter().map(|name| (name, field(name))).collect()
    }
}

/// To Octavia, a load balancer with no listener is online, and a pool with none is not.
fn operating_status(view: &Value) -> Value {
    if view["agents"] == json!([])
        && view["admin_state_up"] == true
        && view["listeners"] == json!([])
    {
        "ONLINE".into()
    } else if view["listener_ids"] == json!([]) {
        "OFFLINE".into()
    } else {
        view["operating_status"].clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bodies_are_read_as_clients_write_them() {
        let given = json!({
            "name": "7",
            "connection_limit": "100",
            "admin_state_up": "True",
            "insert_headers": {"X-Forwarded-For": "true"},
            "default_pool_id": null,
        });
        let wanted = json!({
            "name": "7",
            "connection_limit": 100,
            "admin_state_up": true,
            "insert_headers": {"X-Forwarded-For": true},
            "default_pool_id": null,
        });
        assert_eq!(Listeners.read(given, false).unwrap(), wanted);
        assert_eq!(
            Monitors.read(json!({"http_version": 1.0}), false).unwrap(),
            json!({"http_version": "1.0"})
        );
    }

    #[test]
    fn what_octavia_would_not_take_is_refused() {
        for (given, kind) in [
            (json!({"protocol_port": 1}), ErrorKind::Invalid),
            (json!({"default_pool_id": "web"}), ErrorKind::Invalid),
            (json!({"if_revision": 1}), ErrorKind::Invalid),
            (json!({"vip_qos_policy_id": "big"}), ErrorKind::Unsupported),
        ] {
            assert_eq!(Listeners.read(given, false).unwrap_err().kind, kind);
        }
    }
}

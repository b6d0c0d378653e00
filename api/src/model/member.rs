//! Members.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::field::{self, long, resource, switch};
use super::*;
use crate::value::*;

pub type MemberId = Id<Member>;

resource! {
    /// One server in a pool.
    Member {
        /// The pool that the member belongs to.
        pub pool_id: PoolId => parent(),
        /// The server's IP address or host name. An apply file may give ADDRESS:PORT instead.
        pub address: Address => fixed().required("192.0.2.1"),
        /// The server's port.
        pub protocol_port: Port => fixed().required("1"),
        /// The member's share of traffic, 0 to 256. At 0, only persistence sends it clients.
        #[serde(default)]
        pub weight: Weight => flag(long("weight", "N")).form(1, "Weight", "0 to 256; 1 if empty"),
        /// Send the member traffic only while no other member can serve.
        #[serde(default)]
        pub backup: bool => flag(switch("backup")).form(2, "Backup", "yes or no"),
        /// Send the member no new clients, but keep its weight. `lbctl member drain` sets this.
        #[serde(default)]
        pub draining: bool => kept_unless_stated(),
        /// The most connections or requests that the member gets at once.
        #[serde(default)]
        pub connection_limit: Option<Whole> =>
            default_is("the pool's").flag(long("connection-limit", "N")),
        /// The member's value of the pool's cookie. Adding a member that has one takes a reload.
        #[serde(default)]
        pub cookie: Option<CookieValue> => default_is("a hash").flag(long("cookie", "VALUE")),
        /// Where the member was discovered. Null for one that a user has added.
        #[serde(default)]
        pub source: Option<MemberSource> => fixed().implied().plugin_only(),
        /// The weight that its source gives it. The member follows that until a user gives it another.
        #[serde(default)]
        pub source_weight: Option<Weight> => fixed().implied().plugin_only(),
        /// Whether its source makes it a backup.
        #[serde(default)]
        pub source_backup: bool => fixed().implied().plugin_only(),
        /// Send health checks to this address instead of the member's own.
        #[serde(default)]
        pub monitor_address: Option<Ip> => flag(long("monitor-address", "IP")).form(3, "Check address", "its own if empty"),
        /// Send health checks to this port instead of the member's own.
        #[serde(default)]
        pub monitor_port: Option<Port> => flag(long("monitor-port", "PORT")).form(4, "Check port", "its own if empty"),
        /// The subnet that an OpenStack client has named for the member. It has no effect.
        #[serde(default)]
        pub subnet_id: Option<Name> => kept_unless_stated().plugin_only(),
    }
}

impl Member {
    /// Whether it was discovered, and an operator has changed how it gets traffic.
    pub fn has_own_settings(&self) -> bool {
        self.source_weight.is_some_and(|weight| {
            self.draining
                || !self.admin_state_up
                || self.weight != weight
                || self.backup != self.source_backup
        })
    }

    pub fn endpoint(&self) -> Endpoint {
        Endpoint { address: self.address.clone(), port: self.protocol_port }
    }

    pub fn effective_weight(&self) -> Weight {
        if self.draining { Weight::ZERO } else { self.weight }
    }
}

impl Spec for Member {
    const KIND: Kind = Kind::Member;
    type Detail = MemberDetail;
    type CreateParams = NoParams;

    fn parent(&self) -> Option<Uuid> {
        Some(self.pool_id.uuid())
    }

    fn alias(&self) -> Option<String> {
        Some(self.endpoint().to_string())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MemberDetail {
    pub pool_name: String,
    /// The result of the last health check, such as `got 301, expected 200`.
    pub last_check: Option<String>,
    /// Whether the member takes traffic: it passes its checks, or has no monitor.
    pub online: bool,
    /// During a rollout, `weight` is what the proxy uses, and this is the member's own weight.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub own_weight: Option<Weight>,
}

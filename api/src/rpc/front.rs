//! Parameters and replies of the methods about routes.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::{PolicyId, PoolId};
use crate::value::{DomainName, Ip, Name};

/// An HTTP request to test against a listener's routes. The request is never sent.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Trial {
    /// A whole URL, or a path.
    pub url: String,
    /// Each as `Name: value`.
    #[serde(default)]
    pub headers: Vec<String>,
    /// The subject of a valid client certificate, as `FIELD=value` items. Empty for no certificate.
    #[serde(default)]
    pub client_dn: Vec<String>,
    /// The default is GET.
    #[serde(default)]
    pub method: Option<Name>,
    /// The address that the request comes from. The default is 192.0.2.1.
    #[serde(default)]
    pub source: Option<Ip>,
    /// The server name in the TLS handshake. The default is the URL's host.
    #[serde(default)]
    pub sni: Option<DomainName>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Trace {
    /// The policies that were tried, in order.
    pub steps: Vec<TraceStep>,
    pub l7policy_id: Option<PolicyId>,
    /// The pool that gets the request. Null if the load balancer answers the request itself.
    pub pool_id: Option<PoolId>,
    pub pool_name: Option<String>,
    pub status: Option<u16>,
    pub location: Option<String>,
    pub reason: String,
    /// The filters of the listener, and then those of the route.
    #[serde(default)]
    pub filters: Vec<String>,
    /// The request as a member gets it.
    #[serde(default)]
    pub request: Option<SentRequest>,
    /// What else may decide where a real request goes.
    #[serde(default)]
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SentRequest {
    pub method: String,
    /// The path and the query.
    pub target: String,
    pub headers: Vec<(String, String)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TraceStep {
    pub name: String,
    pub matched: bool,
    pub reason: String,
}

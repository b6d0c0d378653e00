//! The subset of Keystone that clients need. The password is an lbd token, and is returned as the
//! Keystone token.

use hyper::StatusCode;
use hyper::header::HeaderValue;
use lbctl_api::Error;
use lbctl_api::value::{Project, Span, Timestamp};
use lbctl_plugin::{Caller, Methods};
use serde_json::{Value, json};

use super::fault::Fault;
use super::json::json_reply;
use super::query::Query;
use super::request::{Answer, Result, found};
use crate::http::Reply;

const LATEST_MINOR: u8 = 30;
/// After this, a client signs in again.
const SESSION: Span = Span::from_millis(3_600_000);

pub fn keystone_version(base: &str) -> Value {
    json!({
        "id": "v3.14",
        "status": "stable",
        "updated": "2026-01-01T00:00:00Z",
        "links": [{"rel": "self", "href": format!("{base}/v3/")}],
    })
}

/// Both Keystone and Octavia answer `GET /`, each in its own shape. Python's clients take one list
/// of both. Go's look for Keystone before they have a token, and insist on its shape.
pub fn versions(base: &str, user_agent: &str, has_token: bool) -> Value {
    if !has_token && user_agent.contains("gophercloud") {
        return json!({"versions": {"values": [keystone_version(base)]}});
    }
    let keystone =
        (!has_token && user_agent.contains("keystoneauth")).then(|| keystone_version(base));
    let version = |minor| {
        json!({"id": format!("v2.{minor}"), "status": if minor == LATEST_MINOR { "CURRENT" } else { "SUPPORTED" },
        "updated": "2026-01-01T00:00:00Z", "links": [{"rel": "self", "href": format!("{base}/v2")}]})
    };
    json!({"versions": Vec::from_iter(keystone.into_iter().chain((0..=LATEST_MINOR).map(version)))})
}

pub fn authenticate(methods: &Methods, secret: Option<&str>) -> Result<Caller> {
    methods.authenticate(secret.map(|secret| secret.trim().to_owned().into()).as_ref()).map_err(
        |error| {
            let mut fault = Fault::from(error);
            fault.status = StatusCode::UNAUTHORIZED;
            fault
        },
    )
}

fn project(id: &str) -> Value {
    json!({
        "id": id,
        "name": id,
        "enabled": true,
        "domain_id": "default",
        "domain": {"id": "default", "name": "Default"},
    })
}

pub fn sign_in(methods: &Methods, base: &str, body: &Value) -> Result<Reply> {
    let places = ["password/user/password", "token/id", "application_credential/secret"];
    let secret =
        places.iter().find_map(|place| body.pointer(&format!("/auth/identity/{place}"))?.as_str());
    let caller = authenticate(methods, secret)?;
    let Caller::Token(token) = &caller else {
        return Err(Fault::new(StatusCode::UNAUTHORIZED, "this token is an agent's".into()));
    };
    let service = |kind: &str| {
        let endpoint = |interface| {
            json!({
                "id": kind,
                "interface": interface,
                "region": "RegionOne",
                "region_id": "RegionOne",
                "url": base,
            })
        };
        json!({
            "id": kind,
            "name": kind,
            "type": kind,
            "endpoints": (["public", "internal", "admin"].map(endpoint)),
        })
    };
    let (now, own) = (Timestamp::now(), caller.project().cloned().unwrap_or_default());
    let mut reply = json_reply(
        StatusCode::CREATED,
        &json!({"token": {
            "methods": body["auth"]["identity"]["methods"], "issued_at": now,
            "expires_at": token.expires_at.into_iter().chain([now.plus(SESSION)]).min(),
            "user": {"id": token.id, "name": token.name, "domain": {"id": "default", "name": "Default"}},
            "project": project(own.as_str()), "roles": [{"id": token.role, "name": token.role}],
            "catalog": (["load-balancer", "network"].map(service)),
        }}),
    );
    reply.headers_mut().insert(
        "x-subject-token",
        HeaderValue::try_from(secret.unwrap_or_default().trim()).map_err(Error::internal)?,
    );
    Ok(reply)
}

/// A project comes into being when it is named, so every valid name counts. It is also the id.
pub fn projects(query: &Query, id: Option<&str>) -> Answer {
    let valid = |id: &str| id.parse::<Project>().ok().map(|_| project(id));
    found(match id {
        Some(id) => json!({"project": valid(id).ok_or_else(|| Fault::missing("project", id))?}),
        None => json!({"projects": query.values("name").filter_map(valid).collect::<Vec<_>>()}),
    })
}

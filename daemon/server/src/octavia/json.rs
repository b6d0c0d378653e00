//! Small helpers for the untyped JSON that this API passes through.

use hyper::StatusCode;
use hyper::header::HeaderValue;
use serde_json::Value;
use twox_hash::XxHash64;
use uuid::Uuid;

use crate::http;
use crate::http::Reply;
use crate::memory_budget::Reservation;

pub fn items(list: Value) -> Vec<Value> {
    if let Value::Array(items) = list { items } else { Vec::new() }
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// An id for something that we do not store.
pub fn derived_id(seed: &str) -> Uuid {
    let halves = [1, 2].map(|half| XxHash64::oneshot(half, seed.as_bytes()));
    uuid::Builder::from_random_bytes(*Uuid::from_u64_pair(halves[0], halves[1]).as_bytes())
        .into_uuid()
}

pub fn json_reply(status: StatusCode, body: &Value) -> Reply {
    json_reply_within(Reservation::default(), status, body)
}

pub fn json_reply_within(reservation: Reservation, status: StatusCode, body: &Value) -> Reply {
    let mut reply = http::reply_within(
        reservation,
        status,
        "application/json",
        if body.is_null() { String::new() } else { body.to_string() },
    );
    reply.headers_mut().extend(
        HeaderValue::try_from(format!("req-{}", Uuid::new_v4()))
            .map(|id| (hyper::header::HeaderName::from_static("x-openstack-request-id"), id)),
    );
    reply
}

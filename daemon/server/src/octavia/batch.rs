//! Requests that write: a create with its children, an update, and a pool's whole membership.

use std::collections::BTreeMap;

use hyper::StatusCode;
use lbctl_api::Error;
use lbctl_api::fields::Fields;
use lbctl_api::model::Kind;
use lbctl_api::rpc::{BatchPart, methods};
use lbctl_api::value::Address;
use serde_json::{Value, json};
use uuid::Uuid;

use super::collection::Collection::{
    self, Listeners, LoadBalancers, Members, Monitors, Policies, Pools, Rules,
};
use super::json::{items, text};
use super::neutron;
use super::request::{Answer, ApiRequest, Result};

/// Takes an object or a list of them out of `given`.
fn take(given: &mut Value, field: &str) -> Result<Vec<Value>> {
    let taken = match given.as_object_mut().and_then(|given| given.shift_remove(field)) {
        None | Some(Value::Null) => Vec::new(),
        Some(Value::Array(list)) => list,
        Some(one) => vec![one],
    };
    if taken.iter().all(Value::is_object) {
        Ok(taken)
    } else {
        Err(Error::invalid(field, "must hold objects").into())
    }
}

/// A resource's load balancer, pool or other owner.
#[derive(Clone)]
enum Owner {
    Stored(Value),
    /// By its index among the parts.
    New(usize),
}

/// Flattens a resource and its children into the parts of one change.
#[derive(Default)]
struct Parts(Vec<BatchPart>);

impl Parts {
    /// A pool given only by name refers to an earlier part.
    fn pool(&mut self, given: Value, lb: &Owner) -> Result<usize> {
        if given.get("protocol").is_some() {
            return self.add(Pools, given, vec![("loadbalancer_id".into(), lb.clone())], lb);
        }
        let is_meant =
            |it: &BatchPart| it.kind == Kind::Pool && it.fields.0.get("name") == given.get("name");
        Ok(self.0.iter().position(is_meant).ok_or_else(|| {
            Error::invalid("pools", format!("none is called {}", given["name"]))
                .hint("describe it in full, with its protocol")
        })?)
    }

    fn add(
        &mut self,
        collection: Collection,
        mut given: Value,
        mut owners: Vec<(String, Owner)>,
        lb: &Owner,
    ) -> Result<usize> {
        let inner_pool = match collection {
            Listeners => Some("default_pool"),
            Policies => Some("redirect_pool"),
            _ => None,
        };
        if let Some(field) = inner_pool
            && let Some(pool) = take(&mut given, field)?.pop()
        {
            owners.push((format!("{field}_id"), Owner::New(self.pool(pool, lb)?)));
        }
        let kinds: &[_] = match collection {
            LoadBalancers => &[(Pools, "pools"), (Listeners, "listeners")],
            Listeners => &[(Policies, "l7policies")],
            Pools => &[(Monitors, "healthmonitor"), (Members, "members")],
            Policies => &[(Rules, "rules")],
            _ => &[],
        };
        let children = kinds
            .iter()
            .map(|(kind, field)| Ok((*kind, take(&mut given, field)?)))
            .collect::<Result<Vec<_>>>()?;
        let mut links = BTreeMap::new();
        for (field, owner) in owners {
            given[&field] = match owner {
                Owner::Stored(id) => id,
                Owner::New(index) => {
                    links.insert(
                        if collection == Monitors { "pools".into() } else { field.clone() },
                        index,
                    );
                    json!(Uuid::nil())
                }
            };
        }
        let (index, as_given) = (self.0.len(), collection.spellings(&given));
        let fields = Fields::of(&collection.read(given, true)?)?;
        self.0.push(BatchPart { kind: collection.kind(), id: None, fields, links, as_given });
        let lb = if collection == LoadBalancers { &Owner::New(index) } else { lb };
        for (kind, list) in children {
            for child in list {
                let owner = (format!("{}_id", collection.noun()), Owner::New(index));
                self.add(kind, child, vec![owner], lb)?;
            }
        }
        Ok(index)
    }
}

/// Shows a resource, and if it `is_whole`, its children in place of their ids.
async fn show(
    request: &ApiRequest,
    collection: Collection,
    id: &str,
    is_whole: bool,
) -> Result<Value> {
    let mut row = request.show(collection, request.get(collection, id).await?).await?;
    for kind in collection.children().iter().filter(|_| is_whole) {
        for child in row[kind.words().0].as_array_mut().into_iter().flatten() {
            *child = Box::pin(show(request, *kind, text(&child["id"]), true)).await?;
        }
    }
    if let Some(monitor) = row.get("healthmonitor_id").and_then(Value::as_str).filter(|_| is_whole)
    {
        row["healthmonitor"] = Box::pin(show(request, Monitors, monitor, true)).await?;
    }
    Ok(row)
}

/// Creates a resource with its children, in one transaction.
pub async fn create(request: &ApiRequest, collection: Collection, given: Value) -> Result<Value> {
    let lb = match collection {
        Policies if given["redirect_pool"].is_object() => {
            request.get(Listeners, text(&given["listener_id"])).await?["loadbalancer_id"].take()
        }
        _ => given["loadbalancer_id"].clone(),
    };
    let mut parts = Parts::default();
    let (index, Parts(mut parts)) =
        (parts.add(collection, given, Vec::new(), &Owner::Stored(lb))?, parts);
    if let Some(lb) = parts.first_mut().filter(|_| collection == LoadBalancers) {
        let mut params = json!(lb.fields);
        neutron::place(request, &mut params).await?;
        lb.fields = Fields::of(&params)?;
    }
    let made = request.change::<methods::Batch>(json!({"parts": parts})).await?;
    show(request, collection, text(&made["ids"][index]), parts.len() > 1).await
}

/// `view` is the resource as it is now.
pub async fn update(
    request: &ApiRequest,
    collection: Collection,
    view: &Value,
    given: Value,
) -> Result<Value> {
    let as_given = collection.spellings(&given);
    let mut fields = Fields::of(&collection.read(given, false)?)?;
    collection.keep_own_values(&mut fields, view);
    let part = json!({"kind": collection.kind(), "id": view["id"], "fields": fields, "as_given": as_given});
    request.change::<methods::Batch>(json!({"parts": [part]})).await?;
    show(request, collection, text(&view["id"]), false).await
}

pub async fn set_members(request: &ApiRequest, pool: &str) -> Answer {
    let lb = request
        .get(LoadBalancers, text(&request.get(Pools, pool).await?["loadbalancer_id"]))
        .await?;
    let given = request
        .body
        .get("members")
        .filter(|list| list.is_array())
        .ok_or_else(|| Error::invalid("members", "is missing").hint("send a list"))?;
    let read = |(index, member)| {
        let as_given = Members.spellings(&member);
        let read = Members.read(member, true);
        let mut member = read.map_err(|error| error.within(&format!("members[{index}]")))?;
        member["as_given"] = json!(as_given);
        Ok(member)
    };
    let mut members = items(given.clone())
        .into_iter()
        .enumerate()
        .map(read)
        .collect::<lbctl_api::Result<Vec<_>>>()?;
    let is_additive = request.query.is_set("additive_only");
    if is_additive {
        let place = |member: &Value| {
            (text(&member["address"]).parse::<Address>().ok(), member["protocol_port"].as_u64())
        };
        let named: std::collections::BTreeSet<_> = members.iter().map(place).collect();
        let others = request
            .list_of(Kind::Member, json!({"pool_id": pool}))
            .await?
            .into_iter()
            .filter(|member| !named.contains(&place(member)));
        members.extend(others.map(|member| {
            json!({
                "address": member["address"],
                "protocol_port": member["protocol_port"],
            })
        }));
    }
    // A member added since the listing must not be lost; the client gets a 409, and tries again.
    request
        .change::<methods::MemberSync>(json!({
            "pool_id": pool,
            "members": members,
            "allow_empty": true,
            "if_revision": is_additive.then_some(&lb["revision"]),
        }))
        .await?;
    Ok((StatusCode::ACCEPTED, Value::Null))
}

//! The routes under /lbaas.

use hyper::StatusCode;
use lbctl_api::rpc::methods;
use lbctl_api::rpc::methods::Verb;
use serde_json::{Value, json};

use super::collection::Collection::{
    self, Listeners, LoadBalancers, Members, Monitors, Policies, Pools, Rules,
};
use super::fault::Fault;
use super::request::{Answer, ApiRequest, found};
use super::{batch, flavors};

const STATS: [&str; 5] =
    ["bytes_in", "bytes_out", "active_connections", "total_connections", "request_errors"];
const QUOTAS: [&str; 7] =
    ["loadbalancer", "listener", "pool", "member", "healthmonitor", "l7policy", "l7rule"];

fn pick(view: &Value, fields: &[&str]) -> Value {
    fields.iter().map(|field| (*field, view[field].clone())).collect()
}

/// `parent` is what the path names before the collection, as a filter.
async fn crud(
    request: &ApiRequest,
    verb: &str,
    collection: Collection,
    parent: Value,
    id: Option<&str>,
) -> Answer {
    let ((plural, singular), query) = (collection.words(), &request.query);
    let parentage = || parent.as_object().into_iter().flatten();
    let Some(id) = id else {
        return match verb {
            "GET" => found(
                query.page(
                    plural,
                    request
                        .show_all(collection, request.list_of(collection.kind(), parent).await?)
                        .await?,
                    &collection.columns(),
                )?,
            ),
            "POST" => {
                let mut given = request.wrapped(singular)?;
                parentage().for_each(|(field, id)| given[field] = id.clone());
                Ok((
                    StatusCode::CREATED,
                    json!({singular: batch::create(request, collection, given).await?}),
                ))
            }
            _ => Err(Fault::new(
                StatusCode::METHOD_NOT_ALLOWED,
                format!("use GET or POST on {plural}"),
            )),
        };
    };
    let view = request.get(collection, id).await?;
    if parentage().any(|(field, id)| view[field] != *id) {
        return Err(Fault::missing(singular, id));
    }
    match verb {
        "GET" => found(json!({singular: query.select(request.show(collection, view).await?)})),
        "PUT" => {
            let updated = batch::update(request, collection, &view, request.wrapped(singular)?);
            found(json!({singular: updated.await?}))
        }
        "DELETE" => {
            let cascade = collection == LoadBalancers && query.is_set("cascade");
            match request
                .change_on(collection.kind(), Verb::Delete, json!({"id": id, "cascade": cascade}))
                .await
            {
                Err(mut fault)
                    if collection == LoadBalancers && fault.status == StatusCode::CONFLICT =>
                {
                    fault.status = StatusCode::BAD_REQUEST;
                    Err(fault)
                }
                result => result.map(|_| (StatusCode::NO_CONTENT, Value::Null)),
            }
        }
        _ => Err(Fault::new(
            StatusCode::METHOD_NOT_ALLOWED,
            format!("use GET, PUT or DELETE on a {singular}"),
        )),
    }
}

async fn status(request: &ApiRequest, id: &str) -> Answer {
    let brief = |view: &Value, more: &[&str]| {
        pick(view, &[&["id", "name", "provisioning_status", "operating_status"], more].concat())
    };
    let mut tree =
        brief(&request.show(LoadBalancers, request.get(LoadBalancers, id).await?).await?, &[]);
    let all = async |collection: Collection| {
        request.list_of(collection.kind(), json!({"loadbalancer_id": id})).await
    };
    let (pools, members, monitors, policies) =
        (all(Pools).await?, all(Members).await?, all(Monitors).await?, all(Policies).await?);
    let pool = |view: &Value| {
        let mut pool = brief(view, &[]);
        pool["members"] = members
            .iter()
            .filter(|it| it["pool_id"] == view["id"])
            .map(|it| brief(it, &["address", "protocol_port"]))
            .collect();
        monitors
            .iter()
            .filter(|it| it["id"] == view["healthmonitor_id"])
            .for_each(|it| pool["health_monitor"] = brief(it, &["type"]));
        pool
    };
    let listener = |view: &Value| {
        let is_behind = |pool: &&Value| {
            view["default_pool_id"] == pool["id"]
                || policies.iter().any(|it| {
                    it["listener_id"] == view["id"] && it["redirect_pool_id"] == pool["id"]
                })
        };
        let mut listener = brief(view, &[]);
        listener["pools"] = pools.iter().filter(is_behind).map(pool).collect();
        listener
    };
    tree["listeners"] = all(Listeners).await?.iter().map(listener).collect();
    found(json!({"statuses": {"loadbalancer": tree}}))
}

async fn stats(request: &ApiRequest, collection: Collection, id: &str) -> Answer {
    let view = request.get(collection, id).await?;
    let whole = request
        .call::<methods::LbTraffic>(
            json!({"id": view.get("loadbalancer_id").unwrap_or(&view["id"])}),
        )
        .await?;
    let own = whole["listeners"]
        .as_array()
        .into_iter()
        .flatten()
        .find(|listener| listener["id"] == view["id"]);
    found(json!({"stats": pick(own.unwrap_or(&whole), &STATS)}))
}

/// Moves a load balancer on a network to another host. If a move is not possible, reloads the proxy
/// in place.
async fn failover(request: &ApiRequest, id: &str) -> Answer {
    let lb = request.get(LoadBalancers, id).await?;
    let may_move =
        !lb["network"].is_null() && lb["agents"].as_array().is_some_and(|hosts| hosts.len() == 1);
    if !may_move || request.change::<methods::LbMove>(json!({"id": id})).await.is_err() {
        request.change::<methods::LbReload>(json!({"id": id})).await?;
    }
    Ok((StatusCode::ACCEPTED, Value::Null))
}

async fn quotas(request: &ApiRequest, verb: &str, project: Option<&str>) -> Answer {
    let spellings = [("load_balancer", "loadbalancer"), ("health_monitor", "healthmonitor")];
    let show = |view: &Value| {
        let mut quota = pick(view, &[&QUOTAS[..], &["project_id"]].concat());
        spellings.iter().for_each(|(old, new)| quota[old] = view[new].clone());
        quota
    };
    match (verb, project) {
        ("GET", None) => found(request.query.page(
            "quotas",
            request.list::<methods::QuotaList>().await?.iter().map(show).collect(),
            &["project_id"],
        )?),
        ("GET", Some("defaults")) => {
            let defaults = request.call::<methods::ProjectGetDefaults>(json!({})).await?;
            found(json!({"quota": show(&defaults["quota"])}))
        }
        (_, Some("defaults")) => Err(Fault::unsupported("changing the default quota")),
        ("GET", _) => found(
            json!({"quota": show(&request.call::<methods::QuotaGet>( json!({"project_id": project})).await?)}),
        ),
        ("PUT", Some(_)) => {
            let respell = |(field, limit): (&String, &Value)| {
                (
                    spellings
                        .iter()
                        .find(|(old, _)| old == field)
                        .map_or(field.as_str(), |(_, new)| new)
                        .to_owned(),
                    limit.clone(),
                )
            };
            let mut params: Value =
                request.wrapped("quota")?.as_object().into_iter().flatten().map(respell).collect();
            params["project_id"] = project.into();
            Ok((
                StatusCode::ACCEPTED,
                json!({"quota": show(&request.change::<methods::QuotaUpdate>( params).await?)}),
            ))
        }
        ("DELETE", Some(_)) => {
            // As in Octavia, this restores the defaults. Limits that it does not know stay.
            let defaults = request.call::<methods::ProjectGetDefaults>(json!({})).await?;
            let mut params = pick(&defaults["quota"], &QUOTAS);
            params["project_id"] = project.into();
            request.change::<methods::QuotaUpdate>(params).await?;
            Ok((StatusCode::ACCEPTED, Value::Null))
        }
        _ => Err(Fault::new(
            StatusCode::METHOD_NOT_ALLOWED,
            "use GET, PUT or DELETE on a project's quota".into(),
        )),
    }
}

pub async fn route(request: &ApiRequest, verb: &str, path: &[&str]) -> Answer {
    let top = [LoadBalancers, Listeners, Pools, Monitors, Policies]
        .into_iter()
        .find(|it| path.first() == Some(&it.words().0));
    match (verb, top, path) {
        ("GET", Some(LoadBalancers), [_, id, "status" | "statuses"]) => status(request, id).await,
        ("GET", Some(top @ (LoadBalancers | Listeners)), [_, id, "stats"]) => {
            stats(request, top, id).await
        }
        ("PUT", Some(LoadBalancers), [_, id, "failover"]) => failover(request, id).await,
        ("PUT", Some(Pools), [_, id, "members"]) => batch::set_members(request, id).await,
        (_, Some(top), [_, rest @ ..]) if rest.len() < 2 => {
            crud(request, verb, top, json!({}), rest.first().copied()).await
        }
        (_, Some(top @ Pools), [_, id, "members", rest @ ..])
        | (_, Some(top @ Policies), [_, id, "rules", rest @ ..])
            if rest.len() < 2 =>
        {
            let parent = json!({format!("{}_id", top.noun()): request.get(top, id).await?["id"]});
            crud(
                request,
                verb,
                if top == Pools { Members } else { Rules },
                parent,
                rest.first().copied(),
            )
            .await
        }
        ("GET", _, ["providers"]) => {
            let providers = request
                .list::<methods::ProviderList>()
                .await?
                .iter()
                .map(|it| pick(it, &["name", "description"]))
                .collect();
            found(request.query.page("providers", providers, &["name", "description"])?)
        }
        ("GET", _, ["flavors", rest @ ..]) if rest.len() < 2 => {
            flavors::flavors(request, rest.first().copied())
        }
        ("GET", _, ["availabilityzones", rest @ ..]) if rest.len() < 2 => {
            flavors::zones(request, rest.first().copied()).await
        }
        ("GET", _, ["quotas", _, "default"]) => quotas(request, verb, Some("defaults")).await,
        (_, _, ["quotas", rest @ ..]) if rest.len() < 2 => {
            quotas(request, verb, rest.first().copied()).await
        }
        _ => Err(Fault::unsupported(&format!("{verb} lbaas/{}", path.join("/")))),
    }
}

//! The routes under /lbaas.

use std::collections::HashMap;

use hyper::StatusCode;
use serde_json::{Value, json};
use uuid::Uuid;

use super::collection::Collection::{
    self, Listeners, LoadBalancers, Members, Monitors, Policies, Pools, Rules,
};
use super::{Answer, Exchange, Fault, Result, batch, found, items, text};

const STATS: [&str; 5] =
    ["bytes_in", "bytes_out", "active_connections", "total_connections", "request_errors"];
const QUOTAS: [&str; 7] =
    ["loadbalancer", "listener", "pool", "member", "healthmonitor", "l7policy", "l7rule"];

fn pick(view: &Value, fields: &[&str]) -> Value {
    fields.iter().map(|field| (*field, view[field].clone())).collect()
}

impl Exchange {
    /// Our view. Clients try a name as an id first, and count on a 404.
    pub(super) async fn get(&self, collection: Collection, id: &str) -> Result<Value> {
        id.parse::<Uuid>().map_err(|_| Fault::missing(collection.words().1, id))?;
        self.call(&format!("{}.get", collection.noun()), json!({"id": id})).await
    }

    async fn show_all(&self, collection: Collection, mut views: Vec<Value>) -> Result<Vec<Value>> {
        views.sort_by(|a, b| text(&a["created_at"]).cmp(text(&b["created_at"])));
        let link = format!("{}_id", collection.noun());
        let filter =
            if let [only] = views.as_slice() { json!({&link: only["id"]}) } else { json!({}) };
        for child in collection.children() {
            let mut families = HashMap::<String, Vec<_>>::new();
            for row in self.list(child.noun(), filter.clone()).await? {
                families.entry(text(&row[&link]).into()).or_default().push(row["id"].clone());
            }
            views.iter_mut().for_each(|view| {
                view[child.words().0] =
                    families.remove(text(&view["id"])).unwrap_or_default().into()
            });
        }
        let networks = match collection {
            LoadBalancers => self.list("network", json!({})).await?,
            _ => Vec::new(),
        };
        let show = |view| {
            let mut row = collection.show(view, &networks);
            collection.children().iter().map(|child| child.words().0).for_each(|name| {
                row[name] =
                    items(view[name].clone()).into_iter().map(|id| json!({"id": id})).collect()
            });
            row
        };
        Ok(views.iter().map(show).collect())
    }

    pub(super) async fn show(&self, collection: Collection, view: Value) -> Result<Value> {
        Ok(self.show_all(collection, vec![view]).await?.pop().unwrap_or_default())
    }
}

/// `parent` is what the path names before the collection, as a filter.
async fn crud(
    exchange: &Exchange,
    verb: &str,
    collection: Collection,
    parent: Value,
    id: Option<&str>,
) -> Answer {
    let ((plural, singular, noun), query) = (collection.words(), &exchange.query);
    let parentage = || parent.as_object().into_iter().flatten();
    let Some(id) = id else {
        return match verb {
            "GET" => found(query.page(
                plural,
                exchange.show_all(collection, exchange.list(noun, parent).await?).await?,
                &collection.columns(),
            )?),
            "POST" => {
                let mut given = exchange.wrapped(singular)?;
                parentage().for_each(|(field, id)| given[field] = id.clone());
                Ok((
                    StatusCode::CREATED,
                    json!({singular: batch::create(exchange, collection, given).await?}),
                ))
            }
            _ => Err(Fault::new(
                StatusCode::METHOD_NOT_ALLOWED,
                format!("use GET or POST on {plural}"),
            )),
        };
    };
    let view = exchange.get(collection, id).await?;
    if parentage().any(|(field, id)| view[field] != *id) {
        return Err(Fault::missing(singular, id));
    }
    match verb {
        "GET" => found(json!({singular: query.select(exchange.show(collection, view).await?)})),
        "PUT" => {
            let mut params = collection.read(exchange.wrapped(singular)?, false)?;
            params["id"] = id.into();
            let updated = exchange.change(&format!("{noun}.update"), params).await?;
            found(json!({singular: exchange.show(collection, updated).await?}))
        }
        "DELETE" => {
            let cascade = collection == LoadBalancers && query.is_set("cascade");
            match exchange
                .change(&format!("{noun}.delete"), json!({"id": id, "cascade": cascade}))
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

async fn status(exchange: &Exchange, id: &str) -> Answer {
    let brief = |view: &Value, more: &[&str]| {
        pick(view, &[&["id", "name", "provisioning_status", "operating_status"], more].concat())
    };
    let mut tree =
        brief(&exchange.show(LoadBalancers, exchange.get(LoadBalancers, id).await?).await?, &[]);
    let all = async |collection: Collection| {
        exchange.list(collection.noun(), json!({"loadbalancer_id": id})).await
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

async fn stats(exchange: &Exchange, collection: Collection, id: &str) -> Answer {
    let view = exchange.get(collection, id).await?;
    let whole = exchange
        .call(
            "loadbalancer.stats",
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

/// On a network it goes to another host. Where it cannot, it gets a new proxy in place.
async fn failover(exchange: &Exchange, id: &str) -> Answer {
    let lb = exchange.get(LoadBalancers, id).await?;
    let may_move =
        !lb["network"].is_null() && lb["agents"].as_array().is_some_and(|hosts| hosts.len() == 1);
    if !may_move || exchange.change("loadbalancer.move", json!({"id": id})).await.is_err() {
        exchange.change("loadbalancer.reload", json!({"id": id})).await?;
    }
    Ok((StatusCode::ACCEPTED, Value::Null))
}

async fn quotas(exchange: &Exchange, verb: &str, project: Option<&str>) -> Answer {
    let spellings = [("load_balancer", "loadbalancer"), ("health_monitor", "healthmonitor")];
    let show = |view: &Value| {
        let mut quota = pick(view, &[&QUOTAS[..], &["project_id"]].concat());
        spellings.iter().for_each(|(old, new)| quota[old] = view[new].clone());
        quota
    };
    match (verb, project) {
        ("GET", None) => found(exchange.query.page(
            "quotas",
            exchange.list("quota", json!({})).await?.iter().map(show).collect(),
            &["project_id"],
        )?),
        ("GET", Some("defaults")) => {
            found(json!({"quota": show(&json!(lbctl_api::model::Quota::default()))}))
        }
        (_, Some("defaults")) => Err(Fault::unsupported("changing the default quota")),
        ("GET", _) => found(
            json!({"quota": show(&exchange.call("quota.get", json!({"project_id": project})).await?)}),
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
                exchange.wrapped("quota")?.as_object().into_iter().flatten().map(respell).collect();
            params["project_id"] = project.into();
            Ok((
                StatusCode::ACCEPTED,
                json!({"quota": show(&exchange.change("quota.update", params).await?)}),
            ))
        }
        ("DELETE", Some(_)) => exchange
            .change("quota.delete", json!({"project_id": project}))
            .await
            .map(|_| (StatusCode::ACCEPTED, Value::Null)),
        _ => Err(Fault::new(
            StatusCode::METHOD_NOT_ALLOWED,
            "use GET, PUT or DELETE on a project's quota".into(),
        )),
    }
}

pub async fn route(exchange: &Exchange, verb: &str, path: &[&str]) -> Answer {
    let top = [LoadBalancers, Listeners, Pools, Monitors, Policies]
        .into_iter()
        .find(|it| path.first() == Some(&it.words().0));
    match (verb, top, path) {
        ("GET", Some(LoadBalancers), [_, id, "status" | "statuses"]) => status(exchange, id).await,
        ("GET", Some(top @ (LoadBalancers | Listeners)), [_, id, "stats"]) => {
            stats(exchange, top, id).await
        }
        ("PUT", Some(LoadBalancers), [_, id, "failover"]) => failover(exchange, id).await,
        ("PUT", Some(Pools), [_, id, "members"]) => batch::set_members(exchange, id).await,
        (_, Some(top), [_, rest @ ..]) if rest.len() < 2 => {
            crud(exchange, verb, top, json!({}), rest.first().copied()).await
        }
        (_, Some(top @ Pools), [_, id, "members", rest @ ..])
        | (_, Some(top @ Policies), [_, id, "rules", rest @ ..])
            if rest.len() < 2 =>
        {
            let parent = json!({format!("{}_id", top.noun()): exchange.get(top, id).await?["id"]});
            crud(
                exchange,
                verb,
                if top == Pools { Members } else { Rules },
                parent,
                rest.first().copied(),
            )
            .await
        }
        ("GET", _, ["providers"]) => {
            let providers = exchange
                .list("provider", json!({}))
                .await?
                .iter()
                .map(|it| pick(it, &["name", "description"]))
                .collect();
            found(exchange.query.page("providers", providers, &["name", "description"])?)
        }
        ("GET", _, ["quotas", _, "default"]) => quotas(exchange, verb, Some("defaults")).await,
        (_, _, ["quotas", rest @ ..]) if rest.len() < 2 => {
            quotas(exchange, verb, rest.first().copied()).await
        }
        _ => Err(Fault::unsupported(&format!("{verb} lbaas/{}", path.join("/")))),
    }
}

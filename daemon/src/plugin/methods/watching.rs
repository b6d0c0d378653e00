//! Methods for watching: events, rates and subscriptions.

use lbctl_api::model::LoadBalancer;
use lbctl_api::rpc::*;

use super::registry::{Call, Methods, params};
use crate::plugin::events::Scope;
use crate::plugin::feed::Subscription;
use crate::plugin::lookup::find;
use crate::sync::lock;

pub fn register(methods: &mut Methods) {
    methods.add(
        "event.list",
        "The event log, oldest first.",
        &[params::<EventFilter>()],
        async |call: Call| {
            let (state, filter) = (call.state(), call.params.clone().parse()?);
            Ok(Scope::new(&state, &filter)?.select(&state, &filter))
        },
    );

    let summary = "The last few minutes of rates of a load balancer, or of one part of it.";
    methods.add("loadbalancer.rates", summary, &[params::<RatesOf>()], async |call: Call| {
        let RatesOf { loadbalancer_id, resource_id } = call.params.clone().parse()?;
        let lb = find::<LoadBalancer>(&call.state(), &loadbalancer_id)?.id;
        Ok(call.plugin.live().known(lb).rates.series(lb, resource_id.unwrap_or(lb.uuid())))
    });

    let summary =
        "Reply with the present state, then push `update` notifications on this connection.";
    methods.add(
        "subscribe",
        summary,
        &[params::<Subscribe>(), params::<EventFilter>()],
        async |mut call: Call| {
            let Subscribe { topics } = call.params.split()?;
            let (subscription, first) = Subscription::open(
                call.plugin,
                call.peer.caller.clone(),
                topics,
                call.params.clone().parse()?,
            )?;
            *lock(&call.peer.opened) = Some(subscription);
            Ok(first)
        },
    );
}

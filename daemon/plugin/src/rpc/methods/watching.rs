//! Methods for watching: events, problems, rates and subscriptions.

use lbctl_api::Error;
use lbctl_api::model::{Listener, LoadBalancer};
use lbctl_api::rpc::methods::{self, EventList, LbRates, ListenerRoute, ProblemList};
use lbctl_api::rpc::*;
use tokio::task::block_in_place;

use crate::rpc::call::Call;
use crate::rpc::registry::Registry;
use crate::rpc::share::Share;
use crate::rpc::subscription::Subscription;
use crate::state::{EventScope, find};

pub fn register(registry: &mut Registry) {
    registry.add(EventList, async |call: Call, filter| {
        let state = call.state();
        Ok(EventScope::new(&state, &filter)?.select(&state, &filter))
    });
    registry.add(ListenerRoute, async |call: Call, (Target { id }, trial)| {
        let state = call.state();
        let listener = find::<Listener>(&state, &id)?;
        let tree = state
            .tree(listener.spec.loadbalancer_id)
            .ok_or_else(|| Error::internal("the listener has no load balancer"))?;
        block_in_place(|| lbctl_api::route::trace(&tree, &listener, &trial))
    });
    registry.add(ProblemList, async |call: Call, ()| {
        Ok(call.observed().shared_problems(&call.state()))
    });
    registry.add(LbRates, async |call: Call, RatesOf { loadbalancer_id, resource_id }| {
        let lb = find::<LoadBalancer>(&call.state(), &loadbalancer_id)?.id;
        Ok(call.observed().get(lb).rates.series(lb, resource_id.unwrap_or(lb.uuid())))
    });
    registry.add(methods::Subscribe, async |call: Call, (Subscribe { topics }, filter)| {
        let (source, caller) = (call.handles.subscriptions.clone(), call.peer.caller.clone());
        let slot = call.peer.share.as_ref().map(Share::subscribe).transpose()?;
        let _turn = source.turn(&topics).await;
        let (mut subscription, first) = Subscription::open(source, caller, topics, filter)?;
        subscription.slot = slot;
        *call.peer.opened.lock() = Some(subscription);
        Ok(first)
    });
}

//! The load balancers that a takeover makes, until they have the traffic.

use std::collections::HashSet;
use std::io;
use std::net::{Ipv4Addr, TcpListener};

use lbctl_api::fields::Fields;
use lbctl_api::model::{LbId, LoadBalancer};
use lbctl_api::rpc::{Condition, Params, WaitFor, methods};
use lbctl_api::{Error, ErrorKind, Result};
use serde_json::{Value, json};

use crate::session::Session;

/// They are told apart by id, since another project may have the same names.
pub struct Staged {
    names: Vec<String>,
    earlier: HashSet<LbId>,
}

/// The same apply file, listening on loopback ports that are free.
pub fn on_spare_ports(mut file: Value) -> io::Result<Value> {
    let mut held = Vec::new();
    for lb in file["loadbalancers"].as_array_mut().into_iter().flatten() {
        (lb["vip_address"], lb["additional_vips"]) = (json!(Ipv4Addr::LOCALHOST), json!([]));
        for listener in lb["listeners"].as_array_mut().into_iter().flatten() {
            let spare = held.push_mut(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?);
            listener["protocol_port"] = spare.local_addr()?.port().into();
        }
    }
    Ok(file)
}

impl Staged {
    pub fn new(names: Vec<String>, session: &mut Session) -> Result<Self> {
        let staged = Self { names, earlier: HashSet::new() };
        Ok(Self { earlier: staged.made(session)?.into_iter().collect(), ..staged })
    }

    fn made(&self, session: &mut Session) -> Result<Vec<LbId>> {
        let all = session.call_typed::<methods::List<LoadBalancer>>(Fields::default())?;
        let named = all.iter().filter(|it| self.names.contains(&it.label()));
        Ok(named.map(|it| it.id).filter(|id| !self.earlier.contains(id)).collect())
    }

    pub fn apply(&self, params: Fields, session: &mut Session) -> Result<()> {
        // Its hint would be about a change that is undone next.
        session
            .call_typed::<methods::Apply>(params)
            .map(drop)
            .map_err(|error| Error { hint: None, ..error })
    }

    pub fn wait_for_checks(&self, session: &mut Session) -> Result<()> {
        for id in self.made(session)? {
            let timeout = Some(session.timeout());
            let mut params = WaitFor {
                condition: Condition::Online,
                min: None,
                timeout,
                skip_dead_agents: false,
            }
            .into_fields()?;
            params.set("id", id)?;
            session.call_typed::<methods::Wait<LoadBalancer>>(params).map_err(|error| {
                Error { kind: ErrorKind::DeployFailed, ..error }
                    .hint("if those members are down for the old HAProxy too, add --skip-checks")
            })?;
        }
        Ok(())
    }

    pub fn undo(&self, session: &mut Session) {
        let mut delete = || {
            self.made(session)?.into_iter().try_for_each(|id| {
                let params = Fields::of(&json!({"id": id, "cascade": true}))?;
                session.call_with_flags::<methods::Delete<LoadBalancer>>(params).map(drop)
            })
        };
        if let Err(error) = delete() {
            let hint =
                format!("run `lbctl lb delete NAME --cascade` for {}", self.names.join(", "));
            session.out.warn("warning", &error.hint(hint));
        }
    }
}

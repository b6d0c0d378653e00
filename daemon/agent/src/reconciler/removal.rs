//! Giving up ports, and the whole load balancer.

use std::io;
use std::ops::ControlFlow::{self, Break};
use std::time::Duration;

use lbctl_api::link::*;
use lbctl_api::model::Tree;
use tokio::time::sleep;

use super::task::{HANDOVER_GRACE, Reconciler};
use crate::process::{OpenPort, copy_ports};

impl Reconciler {
    /// Tells the device which of the ports that `tree` no longer has are to go to a proxy of this host.
    pub(super) async fn find_moving_ports(&mut self, tree: Option<&Tree>) {
        let (Some(device), Some(driver)) = (&mut self.device, &self.driver) else { return };
        let mut moving = Vec::new();
        for port in device
            .ports()
            .into_iter()
            .filter(|port| tree.is_none_or(|tree| !tree.tcp_ports().any(|own| own == *port)))
        {
            let owner = self
                .agent
                .link
                .port_owner(&self.agent.options.host, driver.provider().driver, port)
                .await;
            moving.extend(owner.ok().flatten().map(|_| port));
        }
        device.hand_over(moving);
    }

    async fn tear_down(&mut self, grace: Duration) -> io::Result<()> {
        self.open().await?;
        self.port.adopt(self.pids().first().copied()).await?;
        self.port.withdraw_routes().await?;
        let is_handing_over = grace == HANDOVER_GRACE
            && self.desired.as_ref().is_some_and(|desired| desired.plug.is_some());
        let mut closed_ports =
            copy_ports(if is_handing_over { self.pids() } else { Vec::new() }).await;
        // A client whose connection is ignored tries again, and by then the address has moved.
        closed_ports.retain(OpenPort::ignore_new_clients);
        self.find_moving_ports(None).await;
        if let Some(device) = &mut self.device {
            if !closed_ports.is_empty() {
                // Lets the handshakes that had begun finish.
                sleep(HANDOVER_GRACE / 10).await;
            }
            device.stop(grace).await?;
            let observation = device.observe().await;
            self.port.flush(grace).await;
            self.port.release_addresses().await?;
            let report = StateReport {
                loadbalancer: self.id,
                ticket: Ticket::default(),
                outcome: None,
                observation,
                config: None,
                logs: Vec::new(),
            };
            self.send(Report::State(Box::new(report))).await;
        }
        self.port.remove().await?;
        if let Some(saved_state) = &self.agent.options.saved_state {
            saved_state.forget(self.id).await;
        }
        match &mut self.device {
            Some(device) => device.remove().await,
            None => Ok(()),
        }
    }

    pub(super) async fn remove(&mut self, grace: Duration) -> ControlFlow<()> {
        if let Err(error) = self.tear_down(grace).await {
            self.log_result(0, Effect::Nothing, Some(&format!("cannot remove the proxy: {error}")));
            return ControlFlow::Continue(());
        }
        tracing::info!("removed");
        self.send(Report::Removed(self.id)).await;
        Break(())
    }
}

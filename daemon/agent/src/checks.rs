//! Runs the health checks that a proxy cannot run itself. In the tree that the driver gets, those
//! pools have no monitor and their failing members are disabled.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use lbctl_api::link::*;
use lbctl_api::model::*;
use lbctl_api::value::{Ip, MonitorType, PoolProtocol, Weight};
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::task::AbortHandle;
use tokio::time::sleep;

use crate::driver::{Resolved, locate};
use crate::probes;

/// How long to wait for the first results after adopting a proxy, whose members may be down.
const FIRST_ROUND: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Default)]
struct CheckState {
    health: Health,
    /// The number of consecutive results that contradict `health`.
    streak: u16,
    last_check: Option<String>,
    failures: u64,
}

impl CheckState {
    fn record(&mut self, monitor: &Monitor, finding: probes::ProbeResult) {
        let (passed, is_up) = (finding.is_ok(), self.health.is_usable());
        self.failures += u64::from(!passed && is_up);
        self.streak = if passed == is_up { 0 } else { self.streak + 1 };
        let has_turned =
            self.streak >= if is_up { monitor.max_retries_down } else { monitor.max_retries }.get();
        if has_turned || self.health == Health::Presumed || self.health == Health::Held && !passed {
            (self.health, self.streak) = (if passed { Health::Up } else { Health::Down }, 0);
        }
        self.last_check = Some(finding.unwrap_or_else(|failure| failure));
    }
}

struct Check {
    monitor: Monitor,
    /// The member's own address, and the one that is checked.
    addresses: (Ip, SocketAddr),
    check_state: Arc<Mutex<CheckState>>,
    task: AbortHandle,
}

impl Drop for Check {
    fn drop(&mut self) {
        self.task.abort();
    }
}

#[derive(Default)]
pub struct Checks {
    running: BTreeMap<MemberId, Check>,
    /// The monitors that the driver cannot run.
    kinds: Vec<MonitorType>,
    /// A thread in the load balancer's namespace, which ends when the sender is dropped.
    thread: Option<(tokio::runtime::Handle, oneshot::Sender<()>)>,
    /// Signalled when a member's health changes.
    pub changed: Arc<Notify>,
}

async fn start_thread(
    namespace: Option<Arc<OwnedFd>>,
) -> io::Result<(tokio::runtime::Handle, oneshot::Sender<()>)> {
    let ((give, started), (keep, dropped)) = (oneshot::channel(), oneshot::channel::<()>());
    std::thread::Builder::new().name("checks".into()).spawn(move || {
        namespace
            .map_or(Ok(()), |fd| rustix::thread::move_into_link_name_space(fd.as_fd(), None))?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let _ = give.send(runtime.handle().clone());
        let _ = runtime.block_on(dropped);
        io::Result::Ok(())
    })?;
    Ok((started.await.map_err(|_| io::Error::other("cannot start its health checks"))?, keep))
}

impl Checks {
    pub fn is_empty(&self) -> bool {
        self.running.is_empty()
    }

    /// Whether the pool's monitor is one that runs here.
    pub fn is_own(&self, PoolTree { pool, monitor, .. }: &PoolTree) -> bool {
        monitor.as_ref().is_some_and(|it| {
            self.kinds.contains(&it.spec.kind) || pool.spec.protocol == PoolProtocol::Udp
        })
    }

    /// Runs the monitors of these `kinds` and of UDP pools, and removes those monitors from `tree`.
    pub async fn sync(
        &mut self,
        tree: &mut Tree,
        kinds: &[MonitorType],
        resolved: &Resolved,
        namespace: Option<Arc<OwnedFd>>,
        is_adopted: bool,
    ) -> io::Result<()> {
        let mut before = std::mem::take(&mut self.running);
        self.kinds = kinds.into();
        for branch in tree.pools.iter().filter(|branch| {
            branch.pool.spec.admin_state_up && tree.loadbalancer.spec.admin_state_up
        }) {
            let Some(monitor) = branch
                .monitor
                .as_ref()
                .filter(|it| self.is_own(branch) && it.spec.admin_state_up)
                .map(|it| it.spec.effective())
            else {
                continue;
            };
            if monitor.kind == MonitorType::Ping {
                probes::ping_socket(true)?;
            }
            let enabled = || branch.members.iter().filter(|member| member.spec.admin_state_up);
            let serves = |member: &Arc<Record<Member>>| {
                member.spec.effective_weight() > Weight::ZERO
                    && before
                        .get(&member.id)
                        .is_some_and(|it| it.check_state.lock().health.is_usable())
            };
            // If no other member can serve, a new member gets traffic before its checks pass.
            let others_serve = enabled().any(serves);
            for Record { id, spec, .. } in enabled().map(AsRef::as_ref) {
                let earlier = before.remove(id);
                let Ok(ip) =
                    locate(tree, spec, resolved, earlier.as_ref().map(|it| it.addresses.0))
                else {
                    continue;
                };
                let addresses = (
                    ip,
                    spec.monitor_address
                        .unwrap_or(ip)
                        .with_port(spec.monitor_port.unwrap_or(spec.protocol_port)),
                );
                let check = match earlier {
                    Some(same) if (&same.monitor, same.addresses) == (&monitor, addresses) => same,
                    other => {
                        let fresh = CheckState {
                            health: if others_serve { Health::Held } else { Health::Presumed },
                            ..CheckState::default()
                        };
                        let check_state = other.map_or(fresh, |it| it.check_state.lock().clone());
                        self.start(monitor.clone(), addresses, check_state, namespace.clone())
                            .await?
                    }
                };
                let mut check_state = check.check_state.lock();
                if check_state.health == Health::Held && !others_serve {
                    check_state.health = Health::Presumed;
                }
                drop(check_state);
                self.running.insert(*id, check);
            }
        }
        self.thread.take_if(|_| self.running.is_empty());
        let give_up = Instant::now() + FIRST_ROUND;
        while is_adopted
            && Instant::now() < give_up
            && self.running.values().any(|check| check.check_state.lock().last_check.is_none())
        {
            sleep(Duration::from_millis(10)).await;
        }
        for branch in &mut tree.pools {
            if self.is_own(branch) {
                branch.monitor = None;
            }
            let is_out = |member: &&mut Arc<Record<Member>>| {
                self.running
                    .get(&member.id)
                    .is_some_and(|check| !check.check_state.lock().health.is_usable())
            };
            branch
                .members
                .iter_mut()
                .filter(is_out)
                .for_each(|member| Arc::make_mut(member).spec.admin_state_up = false);
        }
        Ok(())
    }

    async fn start(
        &mut self,
        monitor: Monitor,
        addresses: (Ip, SocketAddr),
        check_state: CheckState,
        namespace: Option<Arc<OwnedFd>>,
    ) -> io::Result<Check> {
        let (runtime, _) = match &mut self.thread {
            Some(thread) => thread,
            none => none.insert(start_thread(namespace).await?),
        };
        let check_state = Arc::new(Mutex::new(check_state));
        let (own, shared, changed) = (monitor.clone(), check_state.clone(), self.changed.clone());
        let task = runtime.spawn(async move {
            let mut ticks = tokio::time::interval(own.delay.get());
            ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
            loop {
                ticks.tick().await;
                let finding = probes::run(&own, addresses.1).await;
                let mut check_state = shared.lock();
                let before = check_state.health;
                check_state.record(&own, finding);
                if check_state.health != before {
                    changed.notify_one();
                }
            }
        });
        Ok(Check { monitor, addresses, check_state, task: task.abort_handle() })
    }

    /// Adds the check results to `observation`. A change of health shows only once the proxy has
    /// applied it.
    pub fn annotate(&self, observation: &mut Observation) {
        for (id, check) in &self.running {
            let (Some(sample), check_state) =
                (observation.members.get_mut(id), check.check_state.lock().clone())
            else {
                continue;
            };
            sample.health = match (sample.health, check_state.health.is_usable()) {
                (Health::Unmonitored, false) => Health::Up,
                (Health::Disabled, true) => Health::Held,
                (Health::Absent, _) => Health::Absent,
                _ => check_state.health,
            };
            (sample.last_check, sample.traffic.counters.failed_checks) =
                (check_state.last_check, check_state.failures);
        }
    }
}

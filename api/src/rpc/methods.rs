//! Every RPC method: its name, who may call it, its parameters and its reply.

use std::marker::PhantomData;

use serde_json::Value;

use super::cluster::*;
use super::feed::{self, EventFilter, Point, RatesOf};
use super::front::*;
use super::logs::*;
use super::method::*;
use super::params::*;
use super::release::{self, *};
use super::rollout::*;
use crate::model::*;

/// The methods that every kind of resource has, for callers that know the kind only at run time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Create,
    Get,
    List,
    Update,
    Delete,
    Wait,
}

impl Verb {
    pub fn method(self, kind: Kind) -> String {
        format!("{}.{}", kind.noun(), format!("{self:?}").to_lowercase())
    }
}

macro_rules! resource_methods {
    ($($verb:ident: $summary:literal, $access:ident, $mode:ident, $params:ty => $reply:ty;)+) => {$(
        #[doc = $summary]
        pub struct $verb<S>(PhantomData<S>);

        impl<S> Default for $verb<S> {
            fn default() -> Self {
                Self(PhantomData)
            }
        }

        impl<S: Spec> Method for $verb<S> {
            const ACCESS: Access = Access::$access;
            const MODE: Mode = Mode::$mode;
            type Params = $params;
            type Reply = $reply;

            fn name() -> String {
                Verb::$verb.method(S::KIND)
            }

            fn summary() -> String {
                format!($summary, S::KIND)
            }
        }
    )+};
}

resource_methods! {
    Create: "Create a {}.", Project, Change, (CreateOptions, NewFields<S>) => Changed<View<S>>;
    Get: "Show one {}.", Read, Direct, Locator<S> => View<S>;
    List: "List {}s, oldest first.", Read, Direct, ListFilter => Vec<View<S>>;
    Update: "Change the named fields of a {}; null restores a default.",
        Project, Change, (Locator<S>, ChangedFields<S>) => Changed<View<S>>;
    Delete: "Delete a {}.", Project, Change, (Locator<S>, DeleteOptions) => Changed<Option<View<S>>>;
    Wait: "Reply once a {} meets a condition.", Read, Direct, (Locator<S>, WaitFor) => View<S>;
}

macro_rules! methods {
    ($(#[doc = $summary:literal] $method:ident = $name:literal, $access:ident, $mode:ident, $params:ty => $reply:ty;)+) => {
        $(
            #[doc = $summary]
            pub struct $method;

            impl Method for $method {
                const ACCESS: Access = Access::$access;
                const MODE: Mode = Mode::$mode;
                type Params = $params;
                type Reply = $reply;

                fn name() -> String {
                    $name.into()
                }

                fn summary() -> String {
                    $summary.trim().into()
                }
            }
        )+

        /// The name of each method that is not one of a [`Verb`].
        pub const NAMES: &[&str] = &[$($name),+];
    };
}

methods! {
    /// The statuses of a load balancer and everything in it.
    LbStatus = "loadbalancer.status", Read, Direct, OptionalTarget => OneOrAll<StatusTree>;
    /// Traffic figures, read from the proxy now.
    LbTraffic = "loadbalancer.stats", Read, Direct, OptionalTarget => OneOrAll<LbStats>;
    /// The last few minutes of rates of a load balancer, or of one part of it.
    LbRates = "loadbalancer.rates", Read, Direct, RatesOf => Vec<Point>;
    /// The configuration that the proxy runs.
    LbConfig = "loadbalancer.config", Read, Direct, Target => RenderedConfig;
    /// A haproxy.cfg that runs the load balancer without lbd, and the files that it names.
    LbExportHaproxy = "loadbalancer.export_haproxy", Read, Direct, (Target, WithKeys) => HaproxyExport;
    /// The newest lines of a load balancer's access log, oldest first.
    LbLogs = "loadbalancer.logs", Read, Direct, (Target, LogFilter) => Vec<LogLine>;
    /// Search a load balancer's access log, on all of its hosts.
    LbSearchLogs = "loadbalancer.search_logs", Read, Direct, (Target, (LogMatch, LogPaging)) => LogPage;
    /// All that one revision of a load balancer changed.
    LbRevision = "loadbalancer.revision", Read, Direct, (Target, OfRevision) => RevisionDiff;
    /// A load balancer's recent revisions, oldest first. A deleted one keeps them for a day.
    LbHistory = "loadbalancer.history", Read, Direct, Target => Vec<Revision>;
    /// Restore an earlier revision, even of a deleted load balancer. The result is stored as a new revision.
    LbRollback = "loadbalancer.rollback", Project, Plan, (Target, RollbackTo) => Changed<Plan>;
    /// Reload the proxy, even if nothing has changed.
    LbReload = "loadbalancer.reload", Project, Change, Target => Changed<View<LoadBalancer>>;
    /// Move a load balancer to other agents. By default, old connections get 15 s to end.
    LbMove = "loadbalancer.move", Project, Change, (Target, (Hosts, Departure)) => Changed<View<LoadBalancer>>;
    /// Stop running a load balancer on any agent, until it is moved to one.
    LbUnbind = "loadbalancer.unbind", Project, Change, (Target, Departure) => Changed<View<LoadBalancer>>;
    /// Bring back what a certificate was before its last update.
    CertificateRollback = "certificate.rollback", Project, Change, Target => Changed<View<Certificate>>;
    /// Where a listener would send a request, and why.
    ListenerRoute = "listener.route", Read, Direct, (Target, Trial) => Trace;
    /// Make a monitor check a pool's members.
    MonitorAttach = "monitor.attach", Project, Change, Attachment => Changed<View<Monitor>>;
    /// Stop a monitor checking a pool's members.
    MonitorDetach = "monitor.detach", Project, Change, Attachment => Changed<View<Monitor>>;
    /// Replace a pool's members with the given list.
    MemberSync = "member.sync", Project, Plan, SyncMembers => Changed<Plan>;
    /// Drain, disable or enable one address in every pool.
    MemberSwitch = "member.switch", Project, Change, SwitchAddress => Changed<Members>;
    /// Close the connections of a draining or disabled member.
    MemberCut = "member.cut", Project, Direct, Locator<Member> => View<Member>;

    /// Make load balancers match a file, in one transaction.
    Apply = "apply", Project, Plan, release::Apply => Changed<Plan>;
    /// Create and update several resources, in one transaction.
    Batch = "batch", Project, Change, release::Batch => Changed<BatchIds>;
    /// One load balancer, or everything, as an apply file.
    Export = "export", Read, Direct, OptionalTarget => Value;
    /// Everything that `lbd restore` needs.
    Backup = "backup", Admin, Direct, () => Value;
    /// Check the agents, their hosts and proxies, and the plugin's background tasks.
    Doctor = "doctor", ReadAll, Direct, () => Vec<Finding>;
    /// The event log, oldest first.
    EventList = "event.list", Read, Direct, EventFilter => Vec<Event>;
    /// Reply with the present state, then push `update` notifications on this connection.
    Subscribe = "subscribe", Read, Direct, (feed::Subscribe, EventFilter) => feed::Update;
    /// The providers that a load balancer can name.
    ProviderList = "provider.list", Read, Direct, () => Vec<Provider>;
    /// The plugin that answers, and where it listens.
    PluginGet = "plugin.get", Read, Direct, () => PluginInfo;
    /// The plugins that share etcd, dead ones included.
    PluginList = "plugin.list", ReadAll, Direct, () => Vec<PluginView>;
    /// Forget a dead plugin.
    PluginDelete = "plugin.delete", Admin, Direct, PluginTarget => PluginView;
    /// The problems of the store, the plugins and the agents.
    ProblemList = "problem.list", Read, Direct, () => Vec<Problem>;

    /// Start a rollout that the daemon paces and judges, or join the same one.
    RolloutStart = "rollout.start", Project, Change, (BeginRollout, RolloutPlan) => Changed<RolloutView>;
    /// A rollout's progress, or the last one's outcome. An attended rollout goes on while this is called every second.
    RolloutFollow = "rollout.follow", Project, Direct, OfRollout => RolloutView;
    /// Let a rollout go on from its present step, and past its gate.
    RolloutPromote = "rollout.promote", Project, Change, (OfRollout, RolloutSequel) => Changed<RolloutView>;
    /// Have the daemon roll a rollout back.
    RolloutAbort = "rollout.abort", Project, Change, (OfRollout, RolloutSequel) => Changed<RolloutView>;
    /// Start or resume a rollout whose steps the caller takes. The new members get no traffic yet.
    RolloutBegin = "rollout.begin", Project, Change, BeginRollout => Changed<RolloutView>;
    /// A rollout's stage, and its members' health and traffic now.
    RolloutGet = "rollout.get", Read, Direct, OfRollout => RolloutView;
    /// Send a share of the traffic to the new members.
    RolloutShift = "rollout.shift", Project, Change, (OfRollout, Shift) => Changed<RolloutView>;
    /// Disable the old members.
    RolloutRetire = "rollout.retire", Project, Change, OfRollout => Changed<RolloutView>;
    /// Put the old members back as they were, and disable the added ones.
    RolloutRevert = "rollout.revert", Project, Change, OfRollout => Changed<RolloutView>;
    /// Remove the members that retire or revert disabled.
    RolloutEnd = "rollout.end", Project, Change, OfRollout => Changed<RolloutView>;

    /// List agents, with their liveness and load.
    AgentList = "agent.list", Read, Direct, () => Vec<AgentView>;
    /// Show one agent.
    AgentGet = "agent.get", Read, Direct, AgentTarget => AgentView;
    /// Enable, disable or describe an agent.
    AgentUpdate = "agent.update", Admin, Change, (AgentTarget, Patch<AgentSettings>) => Changed<AgentView>;
    /// Delete an agent that runs no load balancers, and revoke its credential.
    AgentDelete = "agent.delete", Admin, Change, (AgentTarget, Eviction) => Changed<AgentView>;
    /// Disable an agent, and move its load balancers to other agents where possible.
    AgentDrain = "agent.drain", Admin, Change, (AgentTarget, Departure) => Changed<Drained>;
    /// Stop the proxies on an agent's host that the store has no record of.
    AgentPrune = "agent.prune", Admin, Direct, AgentTarget => Pruned;

    /// List networks.
    NetworkList = "network.list", Read, Direct, () => Vec<NetworkView>;
    /// Show one network.
    NetworkGet = "network.get", Read, Direct, Target => NetworkView;
    /// Create a network.
    NetworkCreate = "network.create", Admin, Change, (CreateOptions, Network) => Changed<NetworkView>;
    /// Change the named fields of a network.
    NetworkUpdate = "network.update", Admin, Change, (Target, Patch<Network>) => Changed<NetworkView>;
    /// Delete a network that nothing uses.
    NetworkDelete = "network.delete", Admin, Change, (Target, DeleteOptions) => Changed<Option<NetworkView>>;

    /// Create a token for the TLS listener. The secret cannot be shown again.
    TokenCreate = "token.create", Admin, Secret, NewToken => Changed<IssuedToken>;
    /// List tokens, oldest first.
    TokenList = "token.list", Admin, Direct, () => Vec<TokenView>;
    /// Revoke a token, by its name, PROJECT/NAME or id.
    TokenDelete = "token.delete", Admin, Change, Target => Changed<TokenView>;
    /// The certificate authority that signs the TLS listener's certificate.
    TokenAuthority = "token.authority", Read, Direct, () => Authority;

    /// List projects, with their bounds and quotas.
    ProjectList = "project.list", Read, Direct, () => Vec<ProjectView>;
    /// Show one project.
    ProjectGet = "project.get", Read, Direct, OfProject => ProjectView;
    /// Change the named bounds of a project; null lifts one.
    ProjectUpdate = "project.update", Admin, Change, (OfProject, Patch<Bounds>) => Changed<ProjectView>;
    /// Forget the bounds and the quota of a project that has no resource and no token.
    ProjectDelete = "project.delete", Admin, Change, OfProject => Changed<ProjectView>;
    /// The bounds and the quota that new projects get.
    ProjectGetDefaults = "project.get_defaults", Read, Direct, () => ProjectDefaults;
    /// Change the named bounds that new projects get.
    ProjectUpdateDefaults = "project.update_defaults", Admin, Change, Patch<Bounds> => Changed<ProjectDefaults>;

    /// Change the named limits that new projects get.
    QuotaUpdateDefaults = "quota.update_defaults", Admin, Change, Patch<Quota> => Changed<ProjectDefaults>;
    /// List the projects that have a quota.
    QuotaList = "quota.list", Read, Direct, () => Vec<QuotaView>;
    /// A project's quota, and what it uses.
    QuotaGet = "quota.get", Read, Direct, OfProject => QuotaView;
    /// Change the named limits of a project.
    QuotaUpdate = "quota.update", Admin, Change, (OfProject, Patch<Quota>) => Changed<QuotaView>;
    /// Remove every limit of a project.
    QuotaDelete = "quota.delete", Admin, Change, OfProject => Changed<QuotaView>;
}

macro_rules! param_structs {
    ($($type:ty),+) => {
        $(impl ParamStruct for $type {})+
    };
}

param_structs! {
    WithKeys, AgentTarget, Attachment, release::Batch, BeginRollout, ChangeOptions, CreateOptions, DeleteOptions, Departure,
    EventFilter, Eviction, Hosts, ListFilter, LogFilter, LogMatch, LogPaging, OfRevision, PluginTarget, Network, NewToken, OfProject, OfRollout,
    OptionalTarget, RatesOf, RollbackTo, RolloutPlan, RolloutSequel, Shift, feed::Subscribe, SwitchAddress, SyncMembers, Target,
    Trial, WaitFor
}

//! The screens, and the tabs that lead to them.

use lbctl_api::model::*;
use lbctl_api::rpc::LogMatch;
use lbctl_api::value::HostName;

use crate::data::Data;
use crate::item::Item;

#[derive(Clone, Debug, PartialEq)]
pub enum Screen {
    /// All load balancers, or those of one agent.
    Balancers(Option<HostName>),
    Balancer(LbId),
    /// All members, or those of one pool.
    Members(Option<PoolId>),
    Monitors,
    PoolsOf(MonitorId),
    Agents,
    Events,
    Certificates,
    Config(LbId),
    Problems,
    /// The lines that match, and a name for them.
    Log(LbId, Box<LogMatch>, String),
}

pub const TABS: [(&str, Screen); 6] = [
    ("Overview", Screen::Balancers(None)),
    ("Members", Screen::Members(None)),
    ("Monitors", Screen::Monitors),
    ("Agents", Screen::Agents),
    ("Events", Screen::Events),
    ("Certs", Screen::Certificates),
];

impl Screen {
    pub fn title(&self, data: &Data) -> String {
        match self {
            Self::Balancers(None) => "Load balancers".into(),
            Self::Balancers(Some(host)) => host.to_string(),
            Self::Balancer(id) => Item::Lb(*id).name(data).into(),
            Self::Members(None) => "Members".into(),
            Self::Members(Some(id)) => Item::Pool(*id).title(data),
            Self::Monitors => "Monitors".into(),
            Self::PoolsOf(id) => Item::Monitor(*id).name(data).into(),
            Self::Agents => "Agents".into(),
            Self::Events => "Events".into(),
            Self::Certificates => "Certificates".into(),
            Self::Problems => "Problems".into(),
            Self::Log(.., name) => format!("log of {name}"),
            Self::Config(id) => format!("config of {}", Item::Lb(*id).name(data)),
        }
    }

    pub fn exists(&self, data: &Data) -> bool {
        match self {
            Self::Balancer(id) | Self::Config(id) | Self::Log(id, ..) => {
                data.mirror.loadbalancers.contains_key(id)
            }
            Self::Members(Some(id)) => data.mirror.pools.contains_key(id),
            Self::PoolsOf(id) => data.mirror.monitors.contains_key(id),
            _ => true,
        }
    }

    /// The log with the requests of `item`.
    pub fn log_of(item: &Item, data: &Data) -> Option<Self> {
        let (lb, mut matching) = (item.loadbalancer(data)?, LogMatch::default());
        let subject = item.subject(data).unwrap_or(item.clone());
        let name = subject.name(data).parse().ok();
        match &subject {
            Item::Listener(_) => matching.listener = name,
            Item::Route(_) => matching.route = name,
            Item::Pool(_) => matching.pool = name,
            Item::Member(_) => {
                (matching.pool, matching.member) = (subject.pool(data)?.label().parse().ok(), name)
            }
            _ => return Some(Self::Log(lb.id, matching.into(), lb.label())),
        }
        Some(Self::Log(lb.id, matching.into(), subject.title(data)))
    }

    /// Whether the newest row comes first.
    pub fn is_log(&self) -> bool {
        matches!(self, Self::Events | Self::Log(..))
    }

    /// Where Enter leads from `item`.
    pub fn behind(item: &Item, data: &Data) -> Option<Self> {
        match item {
            Item::Lb(_) | Item::Event(_) => Some(Self::Balancer(item.loadbalancer(data)?.id)),
            Item::Problem(..) => match item.subject(data)? {
                Item::Agent(_) => Some(Self::Agents),
                Item::Certificate(_) => Some(Self::Certificates),
                subject => Some(Self::Balancer(subject.loadbalancer(data)?.id)),
            },
            Item::Certificate(_) | Item::Line(_) => None,
            Item::Listener(_) | Item::Route(_) | Item::Pool(_) | Item::Member(_) => {
                Some(Self::Members(Some(item.pool(data)?.id)))
            }
            Item::Monitor(id) => Some(Self::PoolsOf(*id)),
            Item::Agent(host) => Some(Self::Balancers(Some(host.clone()))),
        }
    }
}

//! The columns of each list.

use lbctl_api::model::*;
use lbctl_api::value::{OperatingStatus, Project, ProvisioningStatus, Timestamp, Whole};

use super::style;
use super::table::{Cell, Table};

/// A resource that has a table. Its name leads each row; status, id and reason end it.
pub trait Listed: Spec {
    const HEADINGS: &[&str];
    fn cells(view: &View<Self>) -> Vec<Cell>;

    fn note(view: &View<Self>) -> Option<&str> {
        view.status_reason.as_deref()
    }
}

/// The operating status, unless the resource is not deployed as it is stored, or a problem belies it.
pub fn status_cell<S: Spec>(view: &View<S>) -> Cell {
    let seems_well =
        matches!(view.operating_status, OperatingStatus::Online | OperatingStatus::NoMonitor);
    match view.provisioning_status {
        _ if view.stale && S::KIND != Kind::LoadBalancer => Cell::status("STALE"),
        ProvisioningStatus::Active if seems_well && let Some(worst) = view.worst_problem() => {
            Cell::status(if worst.severity == Severity::Critical { "FAILING" } else { "WARNING" })
        }
        ProvisioningStatus::Active => Cell::status(view.operating_status.as_str()),
        other => Cell::status(other.as_str()),
    }
}

pub fn table<S: Listed>(views: &[View<S>]) -> Table {
    let has_projects =
        S::KIND == Kind::LoadBalancer || views.iter().any(|it| it.project_id != Project::default());
    let project = has_projects.then_some("PROJECT");
    let mut table = Table::new(
        &[&["NAME"], S::HEADINGS, project.as_slice(), &["STATUS", "ID", "NOTE"]].concat(),
    );
    for view in views {
        let mut row = vec![Cell::plain(view.spec.name())];
        row.extend(S::cells(view));
        row.extend(project.map(|_| Cell::plain(&view.project_id)));
        row.extend([
            status_cell(view),
            Cell::new(view.id.short(), style::FAINT),
            Cell::plain(
                view.worst_problem()
                    .filter(|_| view.status_reason.is_none())
                    .map(|it| it.message.as_str())
                    .or(S::note(view))
                    .unwrap_or_default(),
            ),
        ]);
        table.push(row);
    }
    table
}

impl Listed for LoadBalancer {
    const HEADINGS: &[&str] = &["VIP", "NETWORK", "AGENT"];

    fn cells(View { spec, detail, .. }: &View<Self>) -> Vec<Cell> {
        vec![Cell::joined(spec.vips()), Cell::joined(&spec.network), Cell::joined(&detail.agents)]
    }
}

impl Listed for Listener {
    const HEADINGS: &[&str] = &["LB", "PROTOCOL", "LISTEN", "POOL"];

    fn cells(View { spec, detail, .. }: &View<Self>) -> Vec<Cell> {
        let (lb, pool) =
            (Cell::plain(&detail.loadbalancer_name), Cell::joined(&detail.default_pool_name));
        vec![lb, Cell::plain(spec.protocol), Cell::joined(&detail.listen), pool]
    }
}

impl Listed for Pool {
    const HEADINGS: &[&str] = &["LB", "LISTEN", "PROTOCOL", "ONLINE"];

    fn cells(View { spec, detail, .. }: &View<Self>) -> Vec<Cell> {
        // A new pool serves before its first checks pass, so 0/2 would contradict its status.
        let online = match detail {
            PoolDetail { online_count: 0, checking_count: 1.., .. } => Cell::number("checking"),
            _ => Cell::number(format!("{}/{}", detail.online_count, detail.member_count)),
        };
        vec![
            Cell::plain(&detail.loadbalancer_name),
            Cell::joined(&detail.listen),
            Cell::plain(spec.protocol),
            online,
        ]
    }
}

impl Listed for Member {
    const HEADINGS: &[&str] = &["POOL", "ADDRESS", "WEIGHT", "ROLE"];

    fn cells(View { spec, detail, .. }: &View<Self>) -> Vec<Cell> {
        let origin = spec.source.as_ref().map(|it| format!(", from {it}")).unwrap_or_default();
        let role =
            Cell::plain(format!("{}{origin}", if spec.backup { "backup" } else { "primary" }));
        vec![
            Cell::plain(&detail.pool_name),
            Cell::plain(spec.endpoint()),
            detail.own_weight.map_or(Cell::number(spec.weight), |own| {
                Cell::number(format!("{} (own {own})", spec.weight))
            }),
            role,
        ]
    }

    fn note(view: &View<Self>) -> Option<&str> {
        view.status_reason.as_deref().or(view.detail.last_check.as_deref())
    }
}

impl Listed for Monitor {
    const HEADINGS: &[&str] = &["TYPE", "PATH", "DELAY", "RISE", "FALL", "POOLS"];

    fn cells(View { spec, detail, .. }: &View<Self>) -> Vec<Cell> {
        let (rise, fall) = (Cell::number(spec.max_retries), Cell::number(spec.max_retries_down));
        vec![
            Cell::plain(spec.kind),
            Cell::joined(&spec.url_path),
            Cell::number(spec.delay),
            rise,
            fall,
            Cell::joined(&detail.pool_names),
        ]
    }
}

impl Listed for Policy {
    const HEADINGS: &[&str] = &["LISTENER", "POSITION", "IF", "THEN"];

    fn cells(View { spec, detail, .. }: &View<Self>) -> Vec<Cell> {
        let position = Cell::number(spec.position.map_or(0, |Whole(position)| position));
        vec![
            Cell::plain(&detail.listener_name),
            position,
            Cell::plain(&detail.condition),
            Cell::plain(
                [std::slice::from_ref(&detail.target), &detail.filters].concat().join("; "),
            ),
        ]
    }
}

impl Listed for Rule {
    const HEADINGS: &[&str] = &["ROUTE", "IF"];

    fn cells(View { detail, .. }: &View<Self>) -> Vec<Cell> {
        vec![Cell::plain(&detail.l7policy_name), Cell::plain(&detail.summary)]
    }
}

impl Listed for Certificate {
    const HEADINGS: &[&str] = &["TYPE", "FOR", "EXPIRES", "USED BY"];

    fn cells(View { spec, detail, .. }: &View<Self>) -> Vec<Cell> {
        let names = if spec.names.is_empty() {
            Cell::plain(&spec.subject)
        } else {
            Cell::joined(&spec.names)
        };
        vec![
            if spec.acme.is_empty() { Cell::plain(spec.kind) } else { Cell::plain("ACME") },
            names,
            Cell::joined(spec.expires_at.map(Timestamp::local)),
            Cell::joined(&detail.used_by),
        ]
    }
}

//! Turns statuses and totals into Prometheus metrics.

use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::sync::Arc;

use lbctl_api::mirror::Mirror;
use lbctl_api::model::*;
use lbctl_api::value::{OperatingStatus, ProvisioningStatus};
use lbctl_api::{Error, Result};
use lbctl_plugin::Telemetry;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;
use uuid::Uuid;

/// Shared, because each resource has about twenty samples.
type Labels = Arc<[(&'static str, String)]>;

/// `times` has the latency of each resource so far.
pub fn render(
    mirror: &Mirror,
    times: &HashMap<Uuid, Histogram>,
    telemetry: Telemetry,
) -> Result<String> {
    let mut registry = Registry::default();
    telemetry.register(&mut registry);
    MetricSet::of(mirror, times).with_process(true).into_text(registry)
}

/// Leaves out the series that belong to no project.
pub fn render_project(mirror: &Mirror, times: &HashMap<Uuid, Histogram>) -> Result<String> {
    let mut set = MetricSet::of(mirror, times);
    let is_own =
        |it: &Sample| it.labels.iter().any(|(name, value)| *name == "project" && !value.is_empty());
    set.metrics.iter_mut().for_each(|metric| metric.samples.retain(is_own));
    set.metrics.retain(|metric| !metric.samples.is_empty());
    set.into_text(Registry::default())
}

pub fn render_standby() -> Result<String> {
    MetricSet::default().with_process(false).into_text(Registry::default())
}

fn labels(pairs: &[(&'static str, &str)]) -> Labels {
    pairs.iter().map(|(name, value)| (*name, (*value).to_owned())).collect()
}

/// The labels in `owners`, the resource's name and id, then its project. The id tells apart
/// resources with the same name.
fn labels_of<S: Spec>(view: &View<S>, owners: &[(&'static str, &str)]) -> Labels {
    let project = [("project", view.project_id.as_str())];
    labels(
        &[owners, &[(S::KIND.noun(), &view.label()), ("id", &view.id.to_string())], &project]
            .concat(),
    )
}

fn problem_labels(mirror: &Mirror, lb: Option<&View<LoadBalancer>>, problem: &Problem) -> Labels {
    let certificate =
        problem.resource_id.and_then(|id| mirror.certificates.get(&CertificateId::from(id)));
    let project = lb.map(|it| &it.project_id).or(certificate.map(|it| &it.project_id));
    labels(&[
        ("kind", problem.kind.as_str()),
        ("severity", problem.severity.as_str()),
        ("loadbalancer", &lb.map(View::label).unwrap_or_default()),
        ("id", &problem.resource_id.map(|id| id.to_string()).unwrap_or_default()),
        ("host", problem.host.as_ref().map_or("", |host| host.as_str())),
        ("project", project.map_or("", |it| it.as_str())),
    ])
}

#[derive(Debug)]
struct Sample {
    labels: Labels,
    /// Tells apart the samples that one resource has in one metric.
    variant: Option<(&'static str, &'static str)>,
    value: f64,
}

impl Sample {
    fn new(labels: &Labels, variant: Option<(&'static str, &'static str)>, value: f64) -> Self {
        Self { labels: labels.clone(), variant, value }
    }
}

#[derive(Debug)]
struct Metric {
    name: String,
    help: &'static str,
    is_counter: bool,
    samples: Vec<Sample>,
}

#[derive(Debug, Default)]
struct MetricSet {
    metrics: Vec<Metric>,
    /// Each histogram of latency, by name.
    latencies: Vec<(String, Vec<(Labels, Histogram)>)>,
}

impl Collector for MetricSet {
    fn encode(&self, mut out: DescriptorEncoder) -> fmt::Result {
        for Metric { name, help, is_counter, samples } in &self.metrics {
            let kind = if *is_counter { MetricType::Counter } else { MetricType::Gauge };
            let mut metric = out.encode_descriptor(name, help, None, kind)?;
            for Sample { labels, variant, value } in samples {
                let labels = &(&**labels, variant.as_slice());
                match (labels.0.is_empty(), is_counter) {
                    (true, _) => metric.encode_gauge(value)?,
                    (_, false) => metric.encode_family(labels)?.encode_gauge(value)?,
                    (_, true) => metric
                        .encode_family(labels)?
                        .encode_counter::<NoLabelSet, _, f64>(value, None)?,
                }
            }
        }
        for (name, rows) in &self.latencies {
            let help = "Time until a member's response began. A busy pool's counts are estimated from a sample.";
            let mut metric = out.encode_descriptor(name, help, None, MetricType::Histogram)?;
            for (labels, times) in rows {
                let bounds =
                    Histogram::BOUNDS_MS.map(|ms| (f64::from(ms) / 1000.0, times.count_up_to(ms)));
                let buckets = bounds.into_iter().chain([(f64::INFINITY, times.count())]);
                let buckets = buckets.scan(0, |below, (bound, up_to)| {
                    Some((bound, up_to - std::mem::replace(below, up_to)))
                });
                let (sum, buckets) = (times.sum_ms as f64 / 1000.0, Vec::from_iter(buckets));
                metric.encode_family(&&**labels)?.encode_histogram::<NoLabelSet>(
                    sum,
                    times.count(),
                    &buckets,
                    None,
                )?;
            }
        }
        Ok(())
    }
}

/// The metrics of one kind of resource. They share a name prefix, and one set of labels per row.
struct Group<'a, T> {
    sheet: &'a mut MetricSet,
    prefix: &'static str,
    rows: Vec<(Labels, T)>,
}

impl<T> Group<'_, T> {
    fn add(
        &mut self,
        name: &str,
        help: &'static str,
        is_counter: bool,
        samples: Vec<Sample>,
    ) -> &mut Self {
        self.sheet.metrics.push(Metric {
            name: format!("{}_{name}", self.prefix),
            help,
            is_counter,
            samples,
        });
        self
    }

    fn values(&self, value: impl Fn(&T) -> f64) -> Vec<Sample> {
        self.rows.iter().map(|(labels, row)| Sample::new(labels, None, value(row))).collect()
    }

    fn gauge(&mut self, name: &str, help: &'static str, value: impl Fn(&T) -> f64) -> &mut Self {
        self.add(name, help, false, self.values(value))
    }
}

impl<S: Spec> Group<'_, (&View<S>, Traffic)> {
    fn counter(
        &mut self,
        name: &str,
        help: &'static str,
        value: fn(&Counters) -> u64,
    ) -> &mut Self {
        self.add(name, help, true, self.values(|(_, traffic)| value(&traffic.counters) as f64))
    }

    fn latency(&mut self, times: &HashMap<Uuid, Histogram>) -> &mut Self {
        let timed = |(labels, (view, _)): &(Labels, (&View<S>, _))| {
            Some((labels.clone(), times.get(&view.id.uuid())?.clone()))
        };
        self.sheet.latencies.push((
            format!("{}_latency_seconds", self.prefix),
            self.rows.iter().filter_map(timed).collect(),
        ));
        self
    }

    fn with_status_and_traffic(&mut self) -> &mut Self {
        let statuses = self.rows.iter().map(|(labels, (view, _))| {
            Sample::new(labels, Some(("status", view.operating_status.as_str())), 1.0)
        });
        let statuses = statuses.collect();
        let classes =
            self.rows.iter().flat_map(|(labels, (_, Traffic { counters: total, .. }))| {
                let counts = [
                    ("2xx", total.responses_2xx),
                    ("3xx", total.responses_3xx),
                    ("4xx", total.responses_4xx),
                    ("5xx", total.responses_5xx),
                ];
                counts.map(|(code, count)| Sample::new(labels, Some(("code", code)), count as f64))
            });
        let classes = classes.collect();
        self.add("status", "1, with the operating status as a label.", false, statuses)
            .add("responses", "HTTP responses, by class.", true, classes)
            .gauge("active_connections", "Connections open now.", |(_, traffic)| {
                traffic.active_connections as f64
            })
            .counter("connections", "Connections.", |total| total.total_connections)
            .counter("requests", "HTTP requests.", |total| total.total_requests)
            .counter("received_bytes", "Bytes from clients.", |total| total.bytes_in)
            .counter("sent_bytes", "Bytes to clients.", |total| total.bytes_out)
            .counter("errors", "Failed requests, connections and responses.", Counters::errors)
    }
}

impl MetricSet {
    fn resources<'a, 'm, S: Spec>(
        &'a mut self,
        prefix: &'static str,
        mirror: &'m Mirror,
        views: impl Iterator<Item = (&'m View<S>, Labels)>,
    ) -> Group<'a, (&'m View<S>, Traffic)> {
        let rows = views
            .map(|(view, labels)| (labels, (view, mirror.reading(view.id.uuid()).traffic)))
            .collect();
        let mut group = Group { sheet: self, prefix, rows };
        group.with_status_and_traffic();
        group
    }

    fn of(mirror: &Mirror, times: &HashMap<Uuid, Histogram>) -> Self {
        let mut sheet = Self::default();
        let lbs = mirror.loadbalancers.values().map(|lb| (lb, labels_of(lb, &[])));
        sheet
            .resources("lbctl_loadbalancer", mirror, lbs)
            .latency(times)
            .gauge("stale", "1 while no agent reports on it.", |(lb, _)| lb.stale.into())
            .gauge("deploy_failed", "1 while a change cannot be deployed.", |(lb, _)| {
                (lb.provisioning_status == ProvisioningStatus::Error).into()
            })
            .gauge("revisions_behind", "Stored revisions that do not run yet.", |(lb, _)| {
                lb.detail.revision.saturating_sub(lb.detail.applied_revision) as f64
            })
            .gauge("old_workers", "Workers from before a reload.", |(lb, _)| {
                lb.detail.old_workers as f64
            });

        let listeners = mirror
            .listeners
            .values()
            .map(|it| (it, labels_of(it, &[("loadbalancer", &it.detail.loadbalancer_name)])));
        sheet.resources("lbctl_listener", mirror, listeners).gauge(
            "connection_limit",
            "The most connections at once.",
            |(it, _)| it.spec.connection_limit.connections().into(),
        );

        let pools = mirror.pools.values().map(|pool| {
            (pool, labels_of(pool, &[("loadbalancer", &pool.detail.loadbalancer_name)]))
        });
        sheet
            .resources("lbctl_pool", mirror, pools)
            .latency(times)
            .gauge("members", "Members.", |(pool, _)| pool.detail.member_count as f64)
            .gauge("members_online", "Members that take traffic.", |(pool, _)| {
                pool.detail.online_count as f64
            })
            .gauge("rollout_active", "1 while a rollout is under way.", |(pool, _)| {
                pool.detail.rollout.is_some().into()
            })
            .gauge(
                "rollout_percent",
                "The new members' percentage of traffic in a rollout.",
                |(pool, _)| pool.detail.rollout.as_ref().map_or(0, |it| it.percent).into(),
            )
            .gauge("queued", "Connections that wait for a member.", |(_, traffic)| {
                traffic.queued as f64
            });

        let members = mirror.members.values().map(|member| {
            let lb = mirror
                .pools
                .get(&member.spec.pool_id)
                .map_or("", |pool| &pool.detail.loadbalancer_name);
            let owners =
                labels_of(member, &[("loadbalancer", lb), ("pool", &member.detail.pool_name)]);
            let address = ("address", member.spec.endpoint().to_string());
            (member, owners.iter().cloned().chain([address]).collect())
        });
        sheet
            .resources("lbctl_member", mirror, members)
            .latency(times)
            .gauge("up", "1 while it takes traffic.", |(member, _)| member.detail.online.into())
            .gauge("down", "1 while it fails its checks.", |(member, _)| {
                (member.operating_status == OperatingStatus::Error).into()
            })
            .gauge("weight", "Its weight; 0 while it drains.", |(member, _)| {
                member.spec.effective_weight().get().into()
            })
            .gauge(
                "response_time_seconds",
                "The mean over its last 1,024 requests.",
                |(_, traffic)| traffic.response_time_ms as f64 / 1000.0,
            )
            .counter("failed_checks", "Failed health checks.", |total| total.failed_checks);

        let dated = mirror
            .certificates
            .values()
            .filter_map(|it| Some((labels_of(it, &[]), it.spec.expires_at?)));
        Group { sheet: &mut sheet, prefix: "lbctl_certificate", rows: dated.collect() }.gauge(
            "expiry_timestamp_seconds",
            "When it runs out.",
            |at| (at.unix_millis() / 1000) as f64,
        );

        let agents = mirror
            .agents
            .iter()
            .map(|agent| (labels(&[("host", agent.host.as_str())]), agent))
            .collect();
        Group { sheet: &mut sheet, prefix: "lbctl_agent", rows: agents }
            .gauge("alive", "1 while it sends heartbeats.", |agent| agent.alive.into())
            .gauge("enabled", "1 while it takes new load balancers.", |agent| {
                agent.admin_state_up.into()
            })
            .gauge("heartbeat_age_seconds", "Time since its last heartbeat.", |agent| {
                mirror.time.since(agent.heartbeat_timestamp).as_secs_f64()
            })
            .gauge("loadbalancers", "Load balancers bound to it.", |agent| {
                agent.loadbalancers.len() as f64
            })
            .gauge("orphans", "Its proxies that the store has no record of.", |agent| {
                agent.state.orphans.len() as f64
            });

        let sessions = mirror.agents.iter().filter(|agent| agent.alive).flat_map(|agent| {
            let of = |it: &BgpSession| {
                labels(&[("host", agent.host.as_str()), ("peer", &it.peer.to_string())])
            };
            agent.state.bgp_sessions.iter().map(move |it| (of(it), it))
        });
        Group { sheet: &mut sheet, prefix: "lbctl_bgp_session", rows: sessions.collect() }
            .gauge("up", "1 while it is established.", |it| it.is_established().into())
            .gauge("bfd_up", "1 while BFD watches it.", |it| (it.bfd == Some(true)).into());

        let problems: BTreeSet<_> =
            mirror.all_problems().map(|(lb, it)| problem_labels(mirror, lb, it)).collect();
        Group {
            sheet: &mut sheet,
            prefix: "lbctl",
            rows: problems.into_iter().map(|it| (it, ())).collect(),
        }
        .gauge("problem", "1 for each problem that `lbctl status` shows.", |()| 1.0);
        sheet
    }

    fn into_text(self, mut registry: Registry) -> Result<String> {
        registry.register_collector(Box::new(self));
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &registry).map_err(Error::internal)?;
        Ok(text)
    }

    fn with_process(self, is_leader: bool) -> Self {
        let mut sheet = self;
        Group { sheet: &mut sheet, prefix: "lbd", rows: vec![(labels(&[]), ())] }.gauge(
            "leader",
            "1 for the plugin that leads, which alone has the other metrics.",
            |()| is_leader.into(),
        );
        let build = vec![(labels(&[("version", env!("CARGO_PKG_VERSION"))]), ())];
        Group { sheet: &mut sheet, prefix: "lbd", rows: build }.gauge(
            "build",
            "1, with the version as a label.",
            |()| 1.0,
        );
        let own = resident_bytes().map(|bytes| (labels(&[]), bytes)).into_iter().collect();
        Group { sheet: &mut sheet, prefix: "process", rows: own }.gauge(
            "resident_memory_bytes",
            "The daemon's memory.",
            |bytes| *bytes,
        );
        sheet
    }
}

fn resident_bytes() -> Option<f64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes =
        status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?.split_whitespace().next()?;
    Some(kibibytes.parse::<f64>().ok()? * 1024.0)
}

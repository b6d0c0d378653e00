//! Deletes removed servers once they have no connections. Never closes a connection.

use std::collections::HashMap;
use std::time::Duration;

use lbctl_api::model::MemberId;
use tokio::time::Instant;

use super::model::Proxy;
use super::runtime::Session;
use super::server::server_name;
use super::stats::{self, Row, Subject};

/// HAProxy before 2.9 can crash deleting a server that a request has only just been given.
const DELETE_DELAY: Duration = Duration::from_secs(1);

#[derive(Clone, PartialEq, Eq, Hash)]
struct Listed {
    backend: String,
    id: MemberId,
    is_twin: bool,
    number: u32,
}

/// The removed servers that HAProxy still lists, each with the time when that was first seen.
#[derive(Default)]
pub struct Removed(HashMap<Listed, Instant>);

impl Removed {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `rows` are all that the worker has.
    pub fn find(&mut self, rows: &[Row], running: &Proxy) {
        let listed = |row: &Row| {
            let Subject::Member(id) = row.subject else { return None };
            let Row { is_twin, number, .. } = *row;
            (!running.has_server(id, is_twin)).then(|| Listed {
                backend: row.proxy_name.clone(),
                id,
                is_twin,
                number,
            })
        };
        let dated =
            |it: Listed| (it.clone(), self.0.get(&it).copied().unwrap_or_else(Instant::now));
        self.0 = rows.iter().filter_map(listed).map(dated).collect();
    }

    pub fn add(&mut self, [before, after]: [&Proxy; 2]) {
        for (id, server) in before.servers.iter().filter(|(id, _)| !after.servers.contains_key(id))
        {
            let names = before
                .shape
                .backends
                .get(&server.pool)
                .into_iter()
                .flat_map(|it| it.names(server.pool));
            let listed = |backend| Listed {
                backend,
                id: *id,
                is_twin: server.is_twin,
                number: server.number,
            };
            self.0.extend(names.map(|name| (listed(name), Instant::now())));
        }
    }

    pub async fn delete_idle(&mut self, session: &mut Session, running: &Proxy) {
        self.0.retain(|it, _| !running.has_server(it.id, it.is_twin));
        let due: Vec<_> = self.0.extract_if(|_, since| since.elapsed() > DELETE_DELAY).collect();
        for (server, since) in due {
            let Listed { backend, id, is_twin, number } = &server;
            let stays = match session.ask(&stats::of_server(backend, *number)).await {
                Err(_) => true,
                Ok(reply) => match stats::parse(&reply).unwrap_or_default().first() {
                    None => false,
                    Some(row) if row.traffic.active_connections > 0 => true,
                    // Refused while an idle connection remains.
                    Some(_) => {
                        let line = format!("del server {backend}/{}", server_name(*id, *is_twin));
                        !session.ask(&line).await.is_ok_and(|it| it.contains("Server deleted"))
                    }
                },
            };
            self.0.extend(stays.then_some((server, since)));
        }
    }
}

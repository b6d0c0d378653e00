//! lbctl beside Caddy, Traefik and nginx, in a table and a chart of their own.

mod caddy;
mod clients;
mod config;
mod lbctl;
mod measure;
mod nginx;
mod origin;
mod product;
mod table;
mod traefik;

use config::Config;
use product::{Product, Proxy};

/// The table has a column for each, in this order.
const PRODUCTS: usize = 4;

fn start_all(config: &Config) -> [Proxy; PRODUCTS] {
    [
        Proxy::start::<lbctl::Lbctl>(config),
        Proxy::start::<caddy::Caddy>(config),
        Proxy::start::<traefik::Traefik>(config),
        Proxy::start::<nginx::Nginx>(config),
    ]
}

pub fn run(draws_chart: bool) {
    let mut table = table::Table::new([
        lbctl::Lbctl::title(),
        caddy::Caddy::title(),
        traefik::Traefik::title(),
        nginx::Nginx::title(),
    ]);
    measure::all(&mut table);
    if draws_chart {
        std::fs::write("docs/peers.svg", table.chart()).unwrap();
    }
}

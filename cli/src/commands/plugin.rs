//! The verbs of `plugin`.

use clap::Subcommand;
use lbctl_api::Result;
use lbctl_api::rpc::{PluginTarget, methods};
use lbctl_api::value::Text;

use crate::output::plugin_table;
use crate::session::Session;

#[derive(Subcommand)]
pub enum Verb {
    /// List the leader, the standbys and the dead plugins, with their versions
    #[command(visible_alias = "ls")]
    List,
    /// Forget a dead plugin, so that it no longer counts as a problem
    #[command(visible_alias = "rm")]
    Delete {
        /// The plugin's name in `lbctl plugin list`
        name: Text,
    },
}

impl Verb {
    pub fn run(self, session: &mut Session) -> Result<()> {
        match self {
            Self::List => {
                let reply = session.call::<methods::PluginList>(())?;
                session.out.table(&reply, || Ok(plugin_table(&reply.typed()?)))
            }
            Self::Delete { name } => {
                let reply =
                    session.call::<methods::PluginDelete>(PluginTarget { name: name.clone() })?;
                session.out.note(&format!("plugin {name} deleted"));
                session.out.data(&reply, || Ok(String::new()))
            }
        }
    }
}

//! The resources that users create, and what is reported about them.

macro_rules! resource {
    ($(#[$meta:meta])* $name:ident { $($fields:tt)* }) => {
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
        pub struct $name {
            /// Unique among its siblings, or empty.
            #[serde(default)]
            pub name: Text,
            $($fields)*
            /// False takes this, and all that it owns, out of service.
            #[serde(default = "crate::model::yes")]
            pub admin_state_up: bool,
            #[serde(default)]
            pub description: Text,
            #[serde(default)]
            pub tags: Vec<Tag>,
        }

        impl $crate::model::Common for $name {
            fn name(&self) -> &Text {
                &self.name
            }

            fn tags(&self) -> &[Tag] {
                &self.tags
            }

            fn admin_state_up(&self) -> bool {
                self.admin_state_up
            }
        }
    };
}

fn yes() -> bool {
    true
}

mod access;
mod agent;
mod event;
mod id;
mod network;
mod record;
mod resources;
mod routing;
mod stats;
mod tls;
mod tree;
mod view;

pub use access::*;
pub use agent::*;
pub use event::*;
pub use id::*;
pub use network::*;
pub use record::*;
pub use resources::*;
pub use routing::*;
pub use stats::*;
pub use tls::*;
pub use tree::*;
pub use view::*;

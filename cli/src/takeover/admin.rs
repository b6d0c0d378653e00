//! Asks the old HAProxy what has been changed through its admin socket.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

const TIMEOUT: Duration = Duration::from_secs(2);
const LARGEST_ANSWER: u64 = 32 << 20;
/// The bits of a server's admin state.
const IN_MAINTENANCE: u32 = 0x01;
const DISABLED_BY_CONFIG: u32 = 0x04;
const DRAINING: u32 = 0x08;

/// The servers whose state or weight is not that of the config, as `BACKEND/SERVER`.
pub fn changed_servers(socket: &Path) -> io::Result<Vec<String>> {
    let (mut stream, mut answer) = (UnixStream::connect(socket)?, String::new());
    stream.set_read_timeout(Some(TIMEOUT))?;
    stream.write_all(b"show servers state\n")?;
    stream.take(LARGEST_ANSWER).read_to_string(&mut answer)?;
    let changed = |line: &str| {
        let columns: Vec<_> = line.split(' ').collect();
        let [_, backend, _, server, _, _, state, weight, first_weight, ..] = columns.as_slice()
        else {
            return None;
        };
        let state: u32 = state.parse().ok()?;
        let has = |bit| state & bit != 0;
        (has(IN_MAINTENANCE) != has(DISABLED_BY_CONFIG) || has(DRAINING) || weight != first_weight)
            .then(|| format!("{backend}/{server}"))
    };
    Ok(answer.lines().filter_map(changed).collect())
}

//! What HAProxy's two letters for the end of a request mean.

/// Whether the request ended in the normal way, whatever its status.
pub fn is_normal(termination: &str) -> bool {
    termination.starts_with(['-', 'L'])
}

/// Whether a member or the proxy let the client down. Refusing a client on purpose is no fault.
pub fn is_fault(termination: &str, status: Option<u16>) -> bool {
    match (termination.as_bytes(), status) {
        ([b'-', ..], status) => status >= Some(500),
        (b"PH", _) | ([b'P', ..], Some(500)) | ([b'R' | b'I', ..], _) => true,
        // Many protocols end a connection by resetting it, or by falling silent.
        ([_, b'D' | b'L'], None | Some(101)) => false,
        ([b'S' | b's', ..], _) => true,
        _ => false,
    }
}

pub fn reason(termination: &str, status: Option<u16>, has_member: bool) -> String {
    let words = match (termination, status) {
        ("--", Some(status @ 500..)) => return format!("the member answered {status}"),
        ("--", _) => "completed",
        ("SC", _) if has_member => "the member refused the connection, or its TLS handshake failed",
        ("SC", _) => "no member was available",
        ("sC", _) => "connecting to the member timed out",
        ("sQ", _) => "no member became free within the queue timeout",
        ("sH", _) => "the member did not answer within the member timeout",
        ("SH", _) => "the member closed the connection without answering",
        ("SD" | "SL", _) => "the member broke off the transfer",
        ("sD" | "sL", _) => "the member fell silent for longer than the member timeout",
        ("PH", _) => "the member's response was not valid HTTP, or its headers were too large",
        ("CR", _) => "the client left before it had sent its request",
        ("cR", _) => "the client was too slow to send its request",
        ("CQ" | "CC" | "CH", _) => "the client left before the member answered",
        ("cH", _) => "the client was too slow to send its body",
        ("CD" | "CL", _) => "the client broke off the transfer",
        ("cD" | "cL", _) => "the client fell silent for longer than the client timeout",
        ("PR", Some(400)) => "the request was not valid, or its headers were too large",
        ("PR" | "LR", Some(401)) => "the client gave no valid password",
        ("PR", Some(429)) => "the client was over the rate limit",
        ("PR", Some(500)) => "the proxy could not rewrite the request",
        ("PR" | "LR", Some(503)) => "the proxy answered by itself, as it does in maintenance",
        _ => match termination.as_bytes().first() {
            Some(b'L') => "the proxy answered by itself",
            Some(b'P') => "a rule of the listener or of a route refused it",
            Some(b'R') => "the proxy ran out of memory, open files or source ports",
            Some(b'I') => "the proxy had an internal error",
            Some(b'D') => "it was closed because the member went down",
            Some(b'K') => "it was closed by a forced drain",
            Some(b'C' | b'c') => "the client left",
            Some(b'S' | b's') => "the member failed",
            _ => "the proxy closed it",
        },
    };
    words.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_lets_a_client_down_is_a_fault() {
        let faults = [("--", 500), ("SC", 503), ("sH", 504), ("SD", 200), ("PH", 502), ("RC", 503)];
        let others = [("--", 404), ("PR", 503), ("LR", 500), ("PR", 429), ("CD", 200), ("sD", 101)];
        assert!(faults.iter().all(|(letters, status)| is_fault(letters, Some(*status))));
        assert!(!others.iter().any(|(letters, status)| is_fault(letters, Some(*status))));
        assert_eq!(["SC", "SD", "sD"].map(|letters| is_fault(letters, None)), [true, false, false]);
    }
}

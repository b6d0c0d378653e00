//! Reads a userlist into the lines of a password file.

use std::hash::{DefaultHasher, Hash, Hasher};

use lbctl_api::value::Credential;

use crate::import::read::words::checked;
use crate::import::read::{Config, Line};

/// What `htpasswd -B` uses.
const COST: u32 = 5;
const MOST_USERS: usize = 1000;

/// The salt follows from the names, so that a second import gives the same file.
fn hashed(list: &str, user: &str, password: &str) -> Result<String, String> {
    let half = |index: u8| {
        let mut hasher = DefaultHasher::new();
        (index, list, user).hash(&mut hasher);
        hasher.finish()
    };
    let salt = (u128::from(half(0)) << 64 | u128::from(half(1))).to_be_bytes();
    let hash = bcrypt::non_truncating_hash_with_salt(password, COST, salt);
    hash.map(|it| it.to_string())
        .map_err(|_| format!("the password of {user} is too long for bcrypt"))
}

pub fn read(list: &str, config: &Config) -> Result<Vec<Credential>, String> {
    let section = config.find("userlist", list).ok_or(format!("no userlist is named {list}"))?;
    let users: Vec<_> = section.own.iter().filter(|line| line.word(0) == "user").collect();
    if !(1..=MOST_USERS).contains(&users.len()) {
        return Err(format!("basic auth takes 1 to {MOST_USERS} users"));
    }
    let credential = |line: &&Line| {
        let (words, user) = (line.parts()?, line.word(1));
        let after = |key| words.iter().skip(2).skip_while(|it| **it != key).nth(1);
        let hash = match (after("password"), after("insecure-password")) {
            (Some(hash), _) => hash.to_string(),
            (None, Some(password)) => hashed(list, user, password)?,
            (None, None) => return Err(format!("{user} has no password")),
        };
        checked(&format!("{user}:{hash}"))
    };
    users.iter().map(credential).collect()
}

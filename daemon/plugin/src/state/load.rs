//! Builds the state from the records of a store, and the records from the state.

use std::fmt::Display;

use lbctl_api::model::Kind;
use lbctl_api::{Result, for_kind};
use lbctl_store::{Records, StoreError};
use serde::Serialize;
use serde::de::DeserializeOwned;
use uuid::Uuid;

use crate::state::{State, Stored, prefix};

impl State {
    pub fn from_records(records: Records) -> Result<Self, StoreError> {
        let mut state = Self::default();
        for (key, value) in records {
            state
                .load(&key, &value)
                .map_err(|cause| StoreError::Damaged(format!("record {key}: {cause}")))?;
        }
        Ok(state)
    }

    /// The records that [`Self::from_records`] would build this state from.
    pub fn to_records(&self) -> serde_json::Result<Records> {
        fn add<T: Serialize>(
            records: &mut Records,
            prefix: &str,
            all: impl IntoIterator<Item = (impl Display, T)>,
        ) -> serde_json::Result<()> {
            for (name, value) in all {
                records.insert(format!("{prefix}/{name}"), serde_json::to_vec(&value)?);
            }
            Ok(())
        }
        let mut records = Records::new();
        for kind in Kind::ALL {
            for_kind!(kind, S => add(&mut records, kind.noun(), S::table(self).iter().map(|row| (row.id, row))))?;
        }
        add(&mut records, prefix::PEM, &self.pems)?;
        add(&mut records, prefix::PREVIOUS_PEM, &self.previous_pems)?;
        add(&mut records, prefix::ORDER, &self.orders)?;
        let accounts = Some(("all", &self.acme_accounts)).filter(|(_, all)| !all.is_empty());
        add(&mut records, prefix::ACME_ACCOUNTS, accounts)?;
        add(&mut records, prefix::DELETED, &self.deleted)?;
        add(&mut records, prefix::LAST_ROLLOUT, &self.last_rollouts)?;
        add(&mut records, prefix::DEPLOYMENT, &self.deployments)?;
        add(&mut records, prefix::CHECKPOINT, &self.checkpoints)?;
        add(&mut records, prefix::AGENT, &self.agents)?;
        add(&mut records, prefix::TOKEN, &self.tokens)?;
        add(&mut records, prefix::AUTHORITY, self.authority.iter().map(|it| ("tls", it)))?;
        add(&mut records, prefix::NETWORK, &self.networks)?;
        add(&mut records, prefix::QUOTA, &self.quotas)?;
        add(&mut records, prefix::REQUEST, self.requests.iter().map(|it| (it.key(), it)))?;
        add(&mut records, prefix::BOUNDS, &self.bounds)?;
        let defaults = Some(&self.project_defaults).filter(|it| ***it != Default::default());
        add(&mut records, prefix::DEFAULTS, defaults.map(|it| ("project", it)))?;
        add(&mut records, prefix::EVENT, &self.events)?;
        let history =
            self.history.iter().map(|((lb, revision), it)| (format!("{lb}/{revision}"), it));
        add(&mut records, prefix::HISTORY, history)?;
        add(&mut records, prefix::COUNTER, [("serial", self.last_serial)])?;
        Ok(records)
    }

    fn load(&mut self, key: &str, value: &[u8]) -> Result<(), Box<dyn std::error::Error>> {
        fn read<T: DeserializeOwned>(value: &[u8]) -> serde_json::Result<T> {
            serde_json::from_slice(value)
        }

        let (kind, name) = key.split_once('/').unwrap_or((key, ""));
        if let Some(kind) = Kind::ALL.iter().find(|resource| resource.noun() == kind) {
            for_kind!(kind, S => S::table_mut(self).insert(read(value)?));
            return Ok(());
        }
        match kind {
            prefix::PEM => drop(self.pems.insert(name.parse::<Uuid>()?.into(), read(value)?)),
            prefix::PREVIOUS_PEM => {
                drop(self.previous_pems.insert(name.parse::<Uuid>()?.into(), read(value)?))
            }
            prefix::ORDER => drop(self.orders.insert(name.parse::<Uuid>()?.into(), read(value)?)),
            prefix::ACME_ACCOUNTS => self.acme_accounts = read(value)?,
            prefix::DELETED => {
                drop(self.deleted.insert(name.parse::<Uuid>()?.into(), read(value)?))
            }
            prefix::LAST_ROLLOUT => {
                drop(self.last_rollouts.insert(name.parse::<Uuid>()?.into(), read(value)?))
            }
            prefix::DEPLOYMENT => {
                self.set_deployment(name.parse::<Uuid>()?.into(), Some(read(value)?))
            }
            prefix::CHECKPOINT => {
                drop(self.checkpoints.insert(name.parse::<Uuid>()?.into(), read(value)?))
            }
            prefix::AGENT => self.set_agent(&name.parse()?, Some(read(value)?)),
            prefix::TOKEN => drop(self.tokens.insert(name.into(), read(value)?)),
            prefix::AUTHORITY => self.authority = Some(read(value)?),
            prefix::NETWORK => drop(self.networks.insert(name.parse()?, read(value)?)),
            prefix::QUOTA => drop(self.quotas.insert(name.parse()?, read(value)?)),
            prefix::BOUNDS => drop(self.bounds.insert(name.parse()?, read(value)?)),
            prefix::DEFAULTS => self.project_defaults = read(value)?,
            prefix::REQUEST => self.requests.insert(read(value)?),
            prefix::EVENT => drop(self.events.insert(name.parse()?, read(value)?)),
            prefix::HISTORY => {
                let (lb, revision) = name.split_once('/').ok_or("it names no revision")?;
                self.history.insert((lb.parse::<Uuid>()?.into(), revision.parse()?), read(value)?);
            }
            prefix::COUNTER => self.last_serial = read(value)?,
            _ => return Err("its kind is unknown".into()),
        }
        Ok(())
    }
}

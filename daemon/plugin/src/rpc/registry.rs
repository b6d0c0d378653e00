//! The table that gives each method of the contract its handler.

use std::collections::BTreeMap;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use lbctl_api::fields::Fields;
use lbctl_api::rpc::{Access, Method, Mode, ParamGroup, Params};
use lbctl_api::{Error, Result};
use schemars::{Schema, SchemaGenerator};
use serde_json::value::{RawValue, to_raw_value};

use super::call::Call;

/// As text, since a tree of values takes ten times the memory.
pub type Reply = Box<RawValue>;

type Handler = Box<dyn Fn(Call, Fields) -> Result<BoxFuture<'static, Result<Reply>>> + Send + Sync>;

pub struct Entry {
    pub summary: String,
    pub access: Access,
    pub mode: Mode,
    pub params: Vec<ParamGroup>,
    pub reply: fn(&mut SchemaGenerator) -> Schema,
    pub handler: Handler,
}

/// By method name.
#[derive(Default)]
pub struct Registry(pub BTreeMap<String, Entry>);

impl Registry {
    pub fn add<M: Method, Answer>(
        &mut self,
        _: M,
        handler: impl Fn(Call, M::Params) -> Answer + Send + Sync + 'static,
    ) where
        Answer: Future<Output = Result<M::Reply>> + Send + 'static,
    {
        let handler: Handler = Box::new(move |call, mut params| {
            let answer = handler(call, M::Params::take(&mut params)?);
            Ok(answer.map(|reply| to_raw_value(&reply?).map_err(Error::internal)).boxed())
        });
        let (params, reply) = (M::param_groups(), SchemaGenerator::subschema_for::<M::Reply>);
        self.0.insert(
            M::name(),
            Entry {
                summary: M::summary(),
                access: M::ACCESS,
                mode: M::MODE,
                params,
                reply,
                handler,
            },
        );
    }
}

//! The GraphQL schema: one module for each noun, and resolvers that only call the service.

mod agent;
mod approval;
mod audit;
mod bundle;
mod catalogue;
mod connection;
mod conversation;
mod desk;
mod evaluation;
mod event;
mod evidence;
mod folder;
mod gate;
mod issuer;
mod key;
mod knowledge;
mod limits;
mod memory;
mod omitted;
mod organization;
mod outside;
mod plumbing;
mod run;
mod share;
mod user;
mod version;
mod wakeup;

use std::sync::Arc;

use ambit_service::Service;
use ambit_service::access::Caller;
use async_graphql::{MergedObject, MergedSubscription, Request, Response, Schema};
use futures::StreamExt;
use futures::stream::BoxStream;
pub use plumbing::{describe_error, error_response};

/// Reads. Something that the caller may not see is null, as if it did not exist.
#[derive(Default, MergedObject)]
struct Query(Reading, Knowing);

#[derive(Default, MergedObject)]
struct Reading(
    conversation::Queries,
    agent::Queries,
    version::Queries,
    knowledge::Queries,
    gate::Queries,
    organization::Queries,
    connection::Queries,
    approval::Queries,
);

#[derive(Default, MergedObject)]
struct Knowing(
    memory::Queries,
    audit::Queries,
    catalogue::Queries,
    desk::Queries,
    evaluation::Queries,
    evidence::Queries,
    outside::Queries,
    wakeup::Queries,
);

/// Changes. A mistake that the caller can mend comes back in the payload's `userErrors`.
#[derive(Default, MergedObject)]
struct Mutation(Extending, Building, Administering, Running);

#[derive(Default, MergedObject)]
struct Extending(desk::Mutations, evaluation::Mutations, evidence::Mutations, outside::Mutations, wakeup::Mutations);

// Merged in groups, since one long list nests deeper than the compiler follows.
#[derive(Default, MergedObject)]
struct Running(approval::Mutations, memory::Mutations, conversation::Mutations);

#[derive(Default, MergedObject)]
struct Building(
    agent::Mutations,
    version::Mutations,
    knowledge::Mutations,
    bundle::Mutations,
    folder::Mutations,
    share::Mutations,
);

#[derive(Default, MergedObject)]
struct Administering(
    organization::Mutations,
    user::Mutations,
    key::Mutations,
    issuer::Mutations,
    connection::Mutations,
);

/// Streams, over WebSocket or SSE. Each ends with an error once its credential or its share is revoked.
#[derive(Default, MergedSubscription)]
struct Subscription(event::Subscriptions, approval::Subscriptions, knowledge::Subscriptions, evaluation::Subscriptions);

/// Cheap to clone.
#[derive(Clone)]
pub struct Api(Schema<Query, Mutation, Subscription>);

fn builder() -> async_graphql::SchemaBuilder<Query, Mutation, Subscription> {
    limits::apply(Schema::build(Query::default(), Mutation::default(), Subscription::default()))
}

pub fn schema_text() -> String {
    builder().finish().sdl()
}

impl Api {
    pub fn new(service: Service) -> Self {
        Self(builder().data(service).finish())
    }

    pub async fn execute(&self, caller: Arc<Caller>, mut request: Request) -> Response {
        plumbing::finish(match limits::check(&mut request).and_then(|()| omitted::drop_variables(&mut request)) {
            Ok(()) => self.0.execute(request.data(caller)).await,
            Err(error) => Response::from_errors(vec![error]),
        })
    }

    /// Runs any operation. One that is no subscription gives one response.
    pub fn stream(&self, caller: Arc<Caller>, mut request: Request) -> BoxStream<'static, Response> {
        match limits::check(&mut request).and_then(|()| omitted::drop_variables(&mut request)) {
            Ok(()) => self.0.execute_stream(request.data(caller)).map(plumbing::finish).boxed(),
            Err(error) => futures::stream::iter([plumbing::finish(Response::from_errors(vec![error]))]).boxed(),
        }
    }
}

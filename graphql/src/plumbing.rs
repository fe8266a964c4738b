//! What every resolver shares: its caller, errors, payloads and pages.

use std::sync::Arc;

use ambit_service::access::{Caller, Member, Need, Permit, Rank};
use ambit_service::versions::Version;
use ambit_service::{Error, Fault, FaultCode, Page, Service};
use async_graphql::{Context, ErrorExtensions, Pos, Response, SimpleObject};

/// Only a service's error converts into it, and that hides internal text. So a bare `?` leaks nothing.
#[derive(Clone)]
pub(crate) struct Failure(async_graphql::Error);

pub(crate) type Result<T> = std::result::Result<T, Failure>;

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self(hidden(error))
    }
}

impl From<Failure> for async_graphql::Error {
    fn from(failure: Failure) -> Self {
        failure.0
    }
}

pub(crate) fn hidden(error: Error) -> async_graphql::Error {
    let (code, message, request_id) = describe_error(&error);
    async_graphql::Error::new(message).extend_with(|_, extensions| {
        extensions.set("code", code);
        extensions.set("requestId", request_id);
        if let Error::Overloaded(_, seconds) = error {
            extensions.set("retryAfter", seconds);
        }
    })
}

/// The code, message and request id that a caller is given. An internal error goes to the log under that id.
pub fn describe_error(error: &Error) -> (&'static str, String, String) {
    let request_id = ambit_service::request_id();
    let code = match error {
        Error::Unauthenticated => "UNAUTHENTICATED",
        Error::Overloaded(..) => "RATE_LIMITED",
        Error::Rejected(faults) => match faults.first().map_or(FaultCode::Invalid, |fault| fault.code) {
            FaultCode::Invalid => "INVALID",
            FaultCode::NotFound => "NOT_FOUND",
            FaultCode::Forbidden => "FORBIDDEN",
            FaultCode::Conflict => "CONFLICT",
            FaultCode::LimitReached => "LIMIT_REACHED",
        },
        Error::LeaseLost | Error::Internal(_) => {
            tracing::error!("{request_id} failed: {error}");
            return ("INTERNAL", "The server failed. Its log has the cause under this request id.".into(), request_id);
        }
    };
    (code, error.to_string(), request_id)
}

pub fn error_response(error: Error) -> Response {
    Response::from_errors(vec![hidden(error).into_server_error(Pos::default())])
}

/// Gives the library's own errors, of syntax and validation, a code too.
pub(crate) fn finish(mut response: Response) -> Response {
    for error in response.errors.iter_mut().filter(|error| error.extensions.is_none()) {
        let extensions = error.extensions.get_or_insert_default();
        extensions.set("code", "BAD_REQUEST");
        extensions.set("requestId", ambit_service::request_id());
    }
    response
}

pub(crate) trait Called {
    fn service(&self) -> &Service;
    fn caller(&self) -> &Arc<Caller>;

    fn member<R: Rank>(&self) -> ambit_service::Result<Member<R>> {
        Member::of(self.caller())
    }

    async fn permit<N: Need>(&self, agent_id: &str) -> ambit_service::Result<Permit<N>> {
        self.service().permit(self.caller(), agent_id).await
    }

    async fn version<N: Need>(&self, id: &str) -> ambit_service::Result<(Permit<N>, Arc<Version>)> {
        self.service().version(self.caller(), id).await
    }
}

impl Called for Context<'_> {
    fn service(&self) -> &Service {
        self.data_unchecked()
    }

    fn caller(&self) -> &Arc<Caller> {
        self.data_unchecked()
    }
}

/// What does not exist, or may not be seen, is null.
pub(crate) fn found<T>(result: ambit_service::Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.is_not_found() => Ok(None),
        other => Ok(Some(other?)),
    }
}

/// The events of a subscription.
pub(crate) fn told<T, U>(
    events: impl futures::Stream<Item = ambit_service::Result<T>>,
    convert: fn(T) -> U,
) -> impl futures::Stream<Item = async_graphql::Result<U>> {
    futures::StreamExt::map(events, move |event| event.map(convert).map_err(hidden))
}

pub(crate) fn page(first: Option<i32>, after: Option<String>) -> Page {
    Page { first, after }
}

/// An uploaded file's name and bytes.
pub(crate) fn uploaded(
    ctx: &Context<'_>,
    upload: &async_graphql::Upload,
) -> ambit_service::Result<(String, std::fs::File)> {
    // The library indexes its list of files with a number that the caller can write.
    let is_sent = upload.0 < ctx.query_env.uploads.len();
    let value = is_sent
        .then(|| upload.value(ctx))
        .ok_or_else(|| FaultCode::Invalid.at("file", "Send the file as a multipart request."))??;
    let mut content = value.content;
    std::io::Seek::rewind(&mut content)?;
    Ok((value.filename, content))
}

pub(crate) trait Payload {
    fn rejected(faults: Vec<Fault>) -> Self;
}

/// Runs a mutation, and puts what the caller can mend into its payload.
pub(crate) fn attempt<'a, P: Payload>(
    work: impl Future<Output = ambit_service::Result<P>> + Send + 'a,
) -> futures::future::BoxFuture<'a, Result<P>> {
    Box::pin(async move {
        match work.await {
            Err(Error::Rejected(faults)) => Ok(P::rejected(faults)),
            other => Ok(other?),
        }
    })
}

macro_rules! payload {
    ($($(#[doc = $doc:literal])* $name:ident { $($(#[doc = $note:literal])* $field:ident: $kind:ty,)* })*) => {$(
        $(#[doc = $doc])*
        #[derive(async_graphql::SimpleObject)]
        pub(crate) struct $name {
            $($(#[doc = $note])* $field: Option<$kind>,)*
            /// Every mistake that the caller can mend. With any, nothing was changed.
            user_errors: Vec<ambit_service::Fault>,
        }

        impl $name {
            pub(crate) fn new($($field: impl Into<Option<$kind>>),*) -> Self {
                Self { $($field: $field.into(),)* user_errors: Vec::new() }
            }
        }

        impl $crate::plumbing::Payload for $name {
            fn rejected(user_errors: Vec<ambit_service::Fault>) -> Self {
                Self { $($field: None,)* user_errors }
            }
        }
    )*};
}
pub(crate) use payload;

macro_rules! connection {
    ($name:ident of $node:ty) => {
        /// One page of a list.
        #[derive(async_graphql::SimpleObject)]
        pub(crate) struct $name {
            /// Its items.
            nodes: Vec<$node>,
            /// How to get the next page.
            page_info: $crate::plumbing::PageInfo,
        }

        impl From<ambit_service::Paged<$node>> for $name {
            fn from(ambit_service::Paged { nodes, has_next_page, end_cursor }: ambit_service::Paged<$node>) -> Self {
                Self { nodes, page_info: $crate::plumbing::PageInfo { has_next_page, end_cursor } }
            }
        }
    };
}
pub(crate) use connection;

/// Declares an object whose fields are each one expression over a stored row.
macro_rules! record {
    ($(#[doc = $doc:literal])* $name:ident($row:ident: $source:ty) { $($(#[doc = $note:literal])* $field:ident: $kind:ty = $value:expr,)* }) => {
        $(#[doc = $doc])*
        #[derive(async_graphql::SimpleObject)]
        pub(crate) struct $name { $($(#[doc = $note])* $field: $kind,)* }

        impl $name {
            pub(crate) fn of($row: $source) -> Self {
                Self { $($field: $value,)* }
            }
        }
    };
}
pub(crate) use record;

/// Where a page ends. `first` takes up to 100 items, and 50 if it is omitted.
#[derive(SimpleObject)]
pub(crate) struct PageInfo {
    /// Whether more items follow.
    pub has_next_page: bool,
    /// The value for `after`.
    pub end_cursor: Option<String>,
}

/// Whether the caller may do something, and if not, why.
#[derive(SimpleObject)]
pub(crate) struct Ability {
    /// Whether they may.
    allowed: bool,
    /// Why not, for a person to read.
    reason: Option<String>,
}

impl Ability {
    pub fn unless(reason: Option<&str>) -> Self {
        Self { allowed: reason.is_none(), reason: reason.map(str::to_owned) }
    }

    pub fn of<T>(check: ambit_service::Result<T>) -> Result<Self> {
        match check {
            Err(error @ Error::Rejected(_)) => Ok(Self::unless(Some(&error.to_string()))),
            other => Ok(other.map(|_| Self::unless(None))?),
        }
    }
}

payload! {
    /// The result of a deletion.
    DeletePayload {
        /// The id of what is gone.
        deleted_id: async_graphql::ID,
    }
}

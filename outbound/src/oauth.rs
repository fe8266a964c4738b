//! Sends the `oauth2` crate's requests through the checked client.

use std::pin::Pin;

use oauth2::{AsyncHttpClient, HttpRequest, HttpResponse};
use url::Url;

use crate::{Error, Outbound, read_body};

const LARGEST_REPLY: usize = 1 << 20;

pub struct TokenEndpoint {
    pub outbound: Outbound,
    pub url: Url,
}

impl<'c> AsyncHttpClient<'c> for TokenEndpoint {
    type Error = Error;
    type Future = Pin<Box<dyn Future<Output = Result<HttpResponse, Error>> + Send + 'c>>;

    fn call(&'c self, request: HttpRequest) -> Self::Future {
        Box::pin(async move {
            let (head, body) = request.into_parts();
            let response =
                self.outbound.request(head.method, self.url.clone())?.headers(head.headers).body(body).send().await?;
            let status = response.status();
            let mut reply = HttpResponse::new(read_body(response, LARGEST_REPLY).await?);
            *reply.status_mut() = status;
            Ok(reply)
        })
    }
}

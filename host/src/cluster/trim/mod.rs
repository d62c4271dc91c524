//! Trims the API server's replies while they arrive. kube would hold each one whole, and then parse all of it: a page
//! of claims can be most of a gigabyte of JSON.

mod copy;
mod document;
mod kinds;
mod shape;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use futures::{Stream, TryStreamExt, stream};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Bytes, Frame};
use hyper::http::request::Parts;
use hyper::{Request, Response, Uri, header};
use kube::Client;
use kube::client::Body;
use tokio::sync::Semaphore;

use self::copy::Trimmed;
use self::document::Document;
use self::shape::Shape;

/// How many large replies are parsed at once. Each may take a page's memory, and twice its longest string.
const LARGE_AT_ONCE: usize = 4;

/// An extension of a request whose reply is not read, unless it tells of a failure.
#[derive(Clone)]
pub struct Unread;

/// Keeps only what a running host reads.
pub fn for_host(client: Client) -> Client {
    trimming(client, |resource, _| kinds::for_host(resource))
}

/// Keeps all that a command may show or write back.
pub fn for_command(client: Client) -> Client {
    trimming(client, |resource, is_page| Some(kinds::for_command(resource, is_page)))
}

#[derive(Clone)]
struct Trimmer {
    client: Client,
    /// By resource, and by whether the reply is a page. `None` leaves the reply as it is.
    shape_of: fn(&str, bool) -> Option<&'static Shape>,
    large: Arc<Semaphore>,
}

fn trimming(client: Client, shape_of: fn(&str, bool) -> Option<&'static Shape>) -> Client {
    let (namespace, valid_until) = (client.default_namespace().to_string(), *client.valid_until());
    let trimmer = Trimmer { client, shape_of, large: Arc::new(Semaphore::new(LARGE_AT_ONCE)) };
    let service = tower::service_fn(move |request| trimmer.clone().send(request));
    Client::new(service, namespace).with_valid_until(valid_until)
}

impl Trimmer {
    async fn send(self, request: Request<Body>) -> kube::Result<Response<UnsyncBoxBody<Bytes, kube::Error>>> {
        let is_watch = parameter(request.uri(), "watch") == Some("true");
        let is_unread = request.extensions().get::<Unread>().is_some();
        let limit = parameter(request.uri(), "limit").and_then(|limit| limit.parse().ok()).filter(|_| !is_watch);
        let shape = resource(request.uri().path()).and_then(|resource| (self.shape_of)(resource, limit.is_some()));
        let Some(shape) = shape else { return Ok(self.client.send(request).await?.map(BodyExt::boxed_unsync)) };
        let mut response = match limit {
            Some(limit) => self.page(request.into_parts().0, limit, shape).await?.map(BodyExt::boxed_unsync),
            None => {
                let (head, body) = self.client.send(request).await?.into_parts();
                let body = if is_watch && head.status.is_success() {
                    StreamBody::new(lines(body, Shape::Reply(shape)).map_ok(Frame::data)).boxed_unsync()
                } else if is_unread && head.status.is_success() {
                    // To its end, so that the connection can be used again.
                    body.into_data_stream().try_for_each(|_| std::future::ready(Ok(()))).await?;
                    Body::empty().boxed_unsync()
                } else {
                    Body::from(self.whole(body, Shape::Reply(shape)).await?.text).boxed_unsync()
                };
                Response::from_parts(head, body)
            }
        };
        response.headers_mut().remove(header::CONTENT_LENGTH);
        Ok(response)
    }

    /// Asks again for fewer, if the page is too large. Only the API server can say where the next page starts.
    async fn page(&self, mut head: Parts, mut limit: usize, shape: &'static Shape) -> kube::Result<Response<Body>> {
        loop {
            let (reply, body) = self.client.send(Request::from_parts(head.clone(), Body::empty())).await?.into_parts();
            let trimmed = self.whole(body, Shape::Page(shape)).await?;
            let Some(fewer) = trimmed.only_room_for else {
                return Ok(Response::from_parts(reply, trimmed.text.into()));
            };
            if fewer >= limit {
                return Err(kube::Error::Service("the API server sends more objects than were asked for".into()));
            }
            // Any other `=` in the query is escaped.
            let uri = head.uri.to_string().replace(&format!("limit={limit}"), &format!("limit={fewer}"));
            head.uri = uri.parse::<Uri>().map_err(|error| kube::Error::Service(error.into()))?;
            limit = fewer;
        }
    }

    async fn whole(&self, body: Body, shape: Shape) -> kube::Result<Trimmed> {
        let (mut chunks, mut document) = (body.into_data_stream(), Document::new(shape, Some(self.large.clone())));
        while let Some(chunk) = chunks.try_next().await? {
            document.push(chunk).await;
        }
        document.finish().await
    }
}

fn parameter<'a>(uri: &'a Uri, name: &str) -> Option<&'a str> {
    uri.query()?.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
}

/// The plural of the kind that a request is for.
fn resource(path: &str) -> Option<&str> {
    let steps: Vec<&str> = path.split('/').collect();
    let (["", "api", _, rest @ ..] | ["", "apis", _, _, rest @ ..]) = steps.as_slice() else { return None };
    match rest {
        ["namespaces", _, resource, ..] | [resource, ..] => Some(resource),
        [] => None,
    }
}

/// A watch has no deadline, so it takes none of the turns for large replies. A line that is cut short is dropped.
fn lines(body: Body, shape: Shape) -> impl Stream<Item = kube::Result<Bytes>> {
    stream::try_unfold((body.into_data_stream(), Bytes::new()), move |(mut chunks, mut chunk)| async move {
        let mut document = Document::new(shape, None);
        loop {
            if let Some(end) = memchr::memchr(b'\n', &chunk) {
                document.push(chunk.split_to(end)).await;
                let mut line = document.finish().await?.text;
                line.push(b'\n');
                return Ok(Some((line.into(), (chunks, chunk.slice(1..)))));
            }
            document.push(chunk).await;
            let Some(next) = chunks.try_next().await? else { return Ok(None) };
            chunk = next;
        }
    })
}

use std::io;
use std::path::Path;
use std::task::{Context, Poll};
use std::time::Duration;

use hyper::body::Incoming;
use hyper::client::conn::http2::{self, SendRequest};
use hyper::http::uri::PathAndQuery;
use hyper::{Request, Response, Uri};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::UnixStream;
use tonic::body::Body;
use tonic::client::Grpc;
use tonic::codegen::{BoxFuture, Service};
use tonic::{Code, Status};
use tonic_prost::ProstCodec;

/// A request, with the method that takes it.
pub trait Rpc: prost::Message + Default + 'static {
    const PATH: &'static str;
    type Reply: prost::Message + Default + 'static;
}

/// One connection. Unlike tonic's channel it never reconnects, so what a driver has said of itself
/// holds for as long as this works.
#[derive(Clone)]
pub struct Client(SendRequest<Body>);

impl Client {
    pub async fn connect(socket: &Path) -> io::Result<Self> {
        let stream = TokioIo::new(UnixStream::connect(socket).await?);
        let (sender, connection) = http2::handshake(TokioExecutor::new(), stream).await.map_err(io::Error::other)?;
        tokio::spawn(connection);
        Ok(Self(sender))
    }

    pub fn is_closed(&self) -> bool {
        self.0.is_closed()
    }

    /// Whatever keeps the driver's own answer from arriving is `Unavailable` or `DeadlineExceeded`.
    pub async fn call<R: Rpc>(&self, message: R, patience: Duration) -> Result<R::Reply, Status> {
        let mut request = tonic::Request::new(message);
        request.set_timeout(patience);
        let mut grpc = Grpc::with_origin(self.clone(), Uri::from_static("http://localhost"));
        // As a stream, so that a failure before the reply's headers can be told from one after them.
        let reply = async {
            let started =
                grpc.server_streaming(request, PathAndQuery::from_static(R::PATH), ProstCodec::default()).await;
            let started = started.map_err(|status| unless_local(status.metadata().is_empty(), status))?;
            match started.into_inner().message().await {
                Ok(reply) => reply.ok_or_else(|| Status::unavailable("the reply was empty")),
                Err(status) => Err(unless_local(
                    matches!(status.code(), Code::Internal | Code::Unknown | Code::OutOfRange),
                    status,
                )),
            }
        };
        let late = |_| Status::deadline_exceeded("the driver did not answer in time");
        tokio::time::timeout(patience, reply).await.map_err(late)?
    }
}

/// tonic gives a broken connection or an unreadable reply codes that would pass for final.
fn unless_local(may_be_local: bool, status: Status) -> Status {
    match may_be_local || std::error::Error::source(&status).is_some() {
        true => Status::unavailable(format!("the reply was lost: {}", status.message())),
        false => status,
    }
}

impl Service<Request<Body>> for Client {
    type Response = Response<Incoming>;
    type Error = hyper::Error;
    type Future = BoxFuture<Self::Response, Self::Error>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        self.0.poll_ready(context)
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        Box::pin(self.0.send_request(request))
    }
}

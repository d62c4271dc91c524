//! Answers calls on a socket.

use std::collections::HashMap;
use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;

use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::UnixStream;
use tonic::Status;
use tonic::body::Body;
use tonic::server::Grpc;
use tonic_prost::ProstCodec;

use crate::client::Rpc;

/// A Secret, which a call may carry, has at most 1 MiB.
const MAX_REQUEST_BYTES: usize = 2 << 20;

type Reply = Pin<Box<dyn Future<Output = Response<Body>> + Send>>;
type Method<S> = Box<dyn Fn(Arc<S>, Request<Incoming>) -> Reply + Send + Sync>;

/// The methods of a service whose state is `S`.
pub struct Server<S> {
    state: Arc<S>,
    methods: HashMap<&'static str, Method<S>>,
}

impl<S: Send + Sync + 'static> Server<S> {
    pub fn new(state: Arc<S>) -> Self {
        Self { state, methods: HashMap::new() }
    }

    pub fn with<R: Rpc, F>(mut self, answer: fn(Arc<S>, R) -> F) -> Self
    where
        F: Future<Output = Result<R::Reply, Status>> + Send + 'static,
    {
        let method = move |state: Arc<S>, request| -> Reply {
            let service = tower::service_fn(move |request: tonic::Request<R>| {
                let answered = answer(state.clone(), request.into_inner());
                async { answered.await.map(tonic::Response::new) }
            });
            let mut grpc = Grpc::new(ProstCodec::default()).max_decoding_message_size(MAX_REQUEST_BYTES);
            Box::pin(async move { grpc.unary(service, request).await })
        };
        self.methods.insert(R::PATH, Box::new(method));
        self
    }

    /// Returns when the caller hangs up.
    pub async fn serve(self: Arc<Self>, connection: UnixStream) -> hyper::Result<()> {
        let route = service_fn(move |request: Request<Incoming>| {
            let reply = self.methods.get(request.uri().path()).map(|method| method(self.state.clone(), request));
            async {
                Ok::<_, Infallible>(match reply {
                    Some(reply) => reply.await,
                    None => Status::unimplemented("no such method").into_http(),
                })
            }
        });
        http2::Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(connection), route).await
    }
}

//! A CSI driver that speaks real gRPC on a socket, keeps its volumes in memory, and fails on request.

mod messages;
mod state;

use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll};
use std::time::Duration;

use anyhow::Result;
pub use messages::*;
pub use state::{Fault, State};
use tokio::net::UnixListener;
use tokio::runtime::{Builder, Runtime};
use tonic::body::Body;
use tonic::codegen::tokio_stream::wrappers::UnixListenerStream;
use tonic::codegen::{BoxFuture, Service, http};
use tonic::server::{Grpc, UnaryService};
use tonic::transport::Server;
use tonic_prost::ProstCodec;
use wharfinger_csi::{
    Client, ControllerGetCapabilities, GetPluginCapabilities, GetPluginInfo, NodeGetCapabilities, NodeGetInfo,
    NodeInfo, PluginInfo, Probe, Readiness, Rpc, Status, Topology, VolumeEntry, service,
};

pub struct Driver {
    pub socket: PathBuf,
    shared: Shared,
    server: Option<Runtime>,
}

#[derive(Clone)]
struct Shared(Arc<Mutex<State>>);

impl Driver {
    /// Not yet started.
    pub fn new(socket: &Path, name: &str) -> Self {
        Self { socket: socket.into(), shared: Shared(Arc::new(Mutex::new(State::new(name)))), server: None }
    }

    pub fn start(&mut self) -> Result<()> {
        self.stop();
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let listener = runtime.block_on(async { UnixListener::bind(&self.socket) })?;
        runtime.spawn(Server::builder().serve_with_incoming(self.shared.clone(), UnixListenerStream::new(listener)));
        self.server = Some(runtime);
        Ok(())
    }

    /// Breaks every connection, and keeps the volumes.
    pub fn stop(&mut self) {
        self.server = None;
        let _ = std::fs::remove_file(&self.socket);
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.shared.state()
    }

    /// For the next calls of this method, in turn.
    pub fn fail(&self, method: &'static str, faults: &[Fault]) {
        self.state().next_faults.insert(method, faults.iter().copied().collect());
    }

    pub fn keep_failing(&self, method: &'static str, fault: Fault) {
        self.state().lasting_faults.insert(method, fault);
    }

    pub fn recover(&self) {
        self.state().lasting_faults.clear();
    }

    pub fn count(&self, method: &str) -> usize {
        self.state().calls.iter().filter(|call| *call == method).count()
    }
}

/// Calls any driver.
pub fn call<R: Rpc>(socket: &Path, request: R) -> Result<R::Reply> {
    Builder::new_current_thread()
        .enable_all()
        .build()?
        .block_on(async { Ok(Client::connect(socket).await?.call(request, Duration::from_secs(60)).await?) })
}

type Answer<R> = fn(&mut State, R, Option<Fault>) -> Result<<R as Rpc>::Reply, Status>;

struct Method<R: Rpc>(Shared, Answer<R>);

impl<R: Rpc> UnaryService<R> for Method<R> {
    type Response = R::Reply;
    type Future = BoxFuture<tonic::Response<R::Reply>, Status>;

    fn call(&mut self, request: tonic::Request<R>) -> Self::Future {
        let mut state = self.0.state();
        let fault = state.fault_for(R::PATH.rsplit('/').next().unwrap_or_default());
        let answer = self.1(&mut state, request.into_inner(), fault);
        Box::pin(async move {
            match fault {
                Some(Fault::Hang) => std::future::pending().await,
                Some(Fault::FailAfter(code)) => Err(Status::new(code, "failed by the test")),
                _ => answer.map(tonic::Response::new),
            }
        })
    }
}

type Response = BoxFuture<http::Response<Body>, Infallible>;

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Hands the request back if it is for another method.
    fn offer<R: Rpc>(&self, request: &mut Option<http::Request<Body>>, answer: Answer<R>) -> Option<Response> {
        let (request, method) =
            (request.take_if(|request| request.uri().path() == R::PATH)?, Method(self.clone(), answer));
        Some(Box::pin(async move { Ok(Grpc::new(ProstCodec::default()).unary(method, request).await) }))
    }
}

impl Service<http::Request<Body>> for Shared {
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = Response;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> Response {
        let request = &mut Some(request);
        let answers = [
            self.offer(request, State::create),
            self.offer(request, State::expand),
            self.offer(request, State::delete),
            self.offer(request, State::snapshot),
            self.offer(request, State::capacity),
            self.offer(request, |_, Probe {}, _| Ok(Readiness { ready: Some(true) })),
            self.offer(request, |state, GetPluginInfo {}, _| {
                Ok(PluginInfo { name: state.name.clone(), vendor_version: "1".into(), ..Default::default() })
            }),
            self.offer(request, |state, GetPluginCapabilities {}, _| {
                let services = [service::CONTROLLER, service::ACCESSIBILITY_CONSTRAINTS];
                Ok(state::list(&services[..=usize::from(state.segment.is_some())]))
            }),
            self.offer(request, |state, ControllerGetCapabilities {}, _| Ok(state::list(&state.capabilities))),
            self.offer(request, |state, NodeGetCapabilities {}, _| Ok(state::list(&state.node_capabilities))),
            self.offer(request, |state, NodeGetInfo {}, _| {
                let accessible_topology = state.segment.clone().map(|segments| Topology { segments });
                Ok(NodeInfo { accessible_topology, ..Default::default() })
            }),
            self.offer(request, |state, ListVolumes {}, _| {
                let volumes = state.volumes.values().map(|(_, volume)| VolumeEntry { volume: Some(volume.clone()) });
                Ok(VolumeList { entries: volumes.collect() })
            }),
        ];
        let unknown = || Box::pin(async { Ok(Status::unimplemented("no such method").into_http()) }) as Response;
        answers.into_iter().flatten().next().unwrap_or_else(unknown)
    }
}

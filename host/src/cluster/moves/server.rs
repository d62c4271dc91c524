//! Serves volumes to the hosts that they are moving to. It listens only while it has one, and serves each to one key.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use tokio::net::TcpListener;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::{debug, warn};
use wharfinger_storage::model::error::{IoResult, Kind, Result};
use wharfinger_storage::transfer::tls::{self, Identity};
use wharfinger_storage::transfer::{Request, Source};

use crate::cluster::objects::{Move, Mover};

/// Callers that have yet to show their key and name their volume. Any more are turned away.
const MAX_STRANGERS: usize = 32;
const GREETING_PATIENCE: Duration = Duration::from_secs(10);

struct Offer {
    backend: String,
    ticket: String,
    source: Source,
    terms: Mutex<Terms>,
    withdrawn: CancellationToken,
}

struct Terms {
    /// `None` while the other host is down.
    key: Option<String>,
    bandwidth: Option<u64>,
    last_heard: Instant,
    /// Ends the one connection that is being served.
    session: CancellationToken,
}

type Offers = Arc<Mutex<HashMap<String, Arc<Offer>>>>;

#[derive(Default)]
pub struct Server {
    identity: OnceLock<Result<Arc<Identity>>>,
    /// By volume.
    offers: Offers,
    listener: Mutex<Option<(SocketAddr, AbortOnDropHandle<()>)>>,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Ends the connection once `end` has come, unless the handle is dropped first.
pub fn hang_up_after(end: impl Future<Output = ()> + Send + 'static, socket: TcpStream) -> AbortOnDropHandle<()> {
    AbortOnDropHandle::new(tokio::spawn(async move {
        end.await;
        let _ = socket.shutdown(Shutdown::Both);
    }))
}

impl Server {
    pub fn identity(&self) -> Result<Arc<Identity>> {
        self.identity.get_or_init(|| Identity::generate().map(Arc::new)).clone()
    }

    pub fn advert(&self) -> Option<Mover> {
        let address = locked(&self.listener).as_ref().map(|(address, _)| *address);
        Some(Mover { key: self.identity().ok()?.fingerprint.clone(), address })
    }

    fn offer_for(&self, found: &Move) -> Option<Arc<Offer>> {
        locked(&self.offers).get(&found.volume).filter(|offer| offer.ticket == found.ticket()).cloned()
    }

    pub fn serves(&self, found: &Move) -> bool {
        self.offer_for(found).is_some()
    }

    pub fn has(&self, backend: &str, volume: &str) -> bool {
        locked(&self.offers).get(volume).is_some_and(|offer| offer.backend == backend)
    }

    /// Takes the place of any earlier offer of the volume. Nobody is served until [`Self::admit`].
    pub fn offer(&self, address: SocketAddr, found: &Move, source: Source) -> Result<()> {
        let mut listener = locked(&self.listener);
        if listener.is_none() {
            let bind = || {
                let bound = std::net::TcpListener::bind(address)?;
                bound.set_nonblocking(true)?;
                io::Result::Ok((bound.local_addr()?, TcpListener::from_std(bound)?))
            };
            let (address, bound) = bind().during(format_args!("listen on {address}, as the config's `moves` says"))?;
            let task = tokio::spawn(listen(bound, self.identity()?, self.offers.clone()));
            *listener = Some((address, AbortOnDropHandle::new(task)));
        }
        let terms = Terms { key: None, bandwidth: None, last_heard: Instant::now(), session: CancellationToken::new() };
        let (backend, ticket) = (found.backend.clone(), found.ticket());
        let offer = Offer { backend, ticket, source, terms: terms.into(), withdrawn: CancellationToken::new() };
        if let Some(old) = locked(&self.offers).insert(found.volume.clone(), offer.into()) {
            old.withdrawn.cancel();
        }
        Ok(())
    }

    /// Lets only this key have the volume. Returns how long the other host has been silent.
    pub fn admit(&self, found: &Move, key: Option<String>) -> Duration {
        let Some(offer) = self.offer_for(found) else { return Duration::ZERO };
        let mut terms = locked(&offer.terms);
        terms.key = key;
        terms.bandwidth = found.options.bandwidth;
        terms.last_heard.elapsed()
    }

    pub fn withdraw(&self, backend: &str, volume: &str) {
        self.retain(|its_backend, its_volume| (its_backend, its_volume) != (backend, volume));
    }

    /// `is_kept` takes a backend's key and a volume.
    pub fn retain(&self, is_kept: impl Fn(&str, &str) -> bool) {
        let mut listener = locked(&self.listener);
        let mut offers = locked(&self.offers);
        for (_, offer) in offers.extract_if(|volume, offer| !is_kept(&offer.backend, volume)) {
            offer.withdrawn.cancel();
        }
        if offers.is_empty() {
            *listener = None;
        }
    }
}

async fn listen(listener: TcpListener, identity: Arc<Identity>, offers: Offers) {
    let strangers = Arc::new(Semaphore::new(MAX_STRANGERS));
    loop {
        let accepted = listener.accept().await.and_then(|(socket, caller)| Ok((socket.into_std()?, caller)));
        let Ok((socket, caller)) = accepted.inspect_err(|error| warn!("cannot accept a connection: {error}")) else {
            tokio::time::sleep(Duration::from_secs(1)).await;
            continue;
        };
        let Ok(permit) = strangers.clone().try_acquire_owned() else { continue };
        let (identity, offers) = (identity.clone(), offers.clone());
        tokio::task::spawn_blocking(move || {
            // The other host reports what concerns a move, and a stranger must not fill the log.
            if let Err(error) = answer(socket, permit, &identity, &offers) {
                debug!(%caller, "{error}");
            }
        });
    }
}

fn answer(socket: TcpStream, stranger: OwnedSemaphorePermit, identity: &Identity, offers: &Offers) -> Result<()> {
    let duplicate = || socket.try_clone().during("keep the connection");
    let deadline = hang_up_after(tokio::time::sleep(GREETING_PATIENCE), duplicate()?);
    let keys = locked(offers).values().filter_map(|offer| locked(&offer.terms).key.clone()).collect();
    let (stream, key) = identity.accept(duplicate()?, keys, tls::PATIENCE)?;
    let chosen = OnceLock::new();
    let mut paced = Paced { stream, offer: &chosen, due: Instant::now() };
    let request = Request::read(&mut paced)?;
    let is_for_caller =
        |offer: &&Arc<Offer>| offer.ticket == request.ticket && locked(&offer.terms).key.as_ref() == Some(&key);
    let Some(offer) = locked(offers).get(&request.volume).filter(is_for_caller).cloned() else {
        return Err(request.refuse(Kind::Retry.error("it does not serve that volume to this host")));
    };
    drop((deadline, stranger));
    let session = offer.withdrawn.child_token();
    std::mem::replace(&mut locked(&offer.terms).session, session.clone()).cancel();
    let _end = hang_up_after(session.cancelled_owned(), socket);
    request.serve(&chosen.get_or_init(|| offer).source)
}

/// Holds what is sent to the move's bandwidth, and notes that the other host still takes it.
struct Paced<'a> {
    stream: tls::Server,
    offer: &'a OnceLock<Arc<Offer>>,
    /// When what has been sent so far is paid for.
    due: Instant,
}

impl Read for Paced<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.stream.read(buffer)
    }
}

impl Write for Paced<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        /// A pause earns no more than this.
        const BURST: Duration = Duration::from_millis(100);
        let bandwidth = self.offer.get().and_then(|offer| {
            let mut terms = locked(&offer.terms);
            terms.last_heard = Instant::now();
            terms.bandwidth
        });
        let Some(rate) = bandwidth.map(|rate| rate.max(1)) else { return self.stream.write(bytes) };
        std::thread::sleep(self.due.saturating_duration_since(Instant::now() + BURST));
        let written = self.stream.write(&bytes[..bytes.len().min(rate.div_ceil(10) as usize)])?;
        self.due = self.due.max(Instant::now()) + Duration::from_secs_f64(written as f64 / rate as f64);
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.stream.flush()
    }
}

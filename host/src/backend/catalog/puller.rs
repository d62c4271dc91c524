//! Keeps one backend's plugin up to date from its registry. A version is put to use only once it is known to work.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};
use tracing::{error, info};
use wharfinger_storage::StoreHandle;
use wharfinger_storage::cluster::Cluster;
use wharfinger_storage::config::templates::Credential;
use wharfinger_storage::config::{self, Authorities, BackendConfig, Backoff, Config, Pull, RuntimeConfig};
use wharfinger_storage::model::error::{Error, IoResult, Kind, Result};
use wharfinger_storage::system::credential::Keys;

use super::pulled_versions::{self, Draft};
use crate::backend::loaded::Backend;
use crate::registry::{Connection, Login, Order, Pulled, artifact, child};
use crate::runtime::{Engine, Plugin};

const BACKOFF: Backoff = Backoff { initial: Duration::from_secs(2), max: Duration::from_mins(5) };
const SECRET_KEY: &str = ".dockerconfigjson";

/// What a pull needs of the host.
#[derive(Clone)]
pub struct PullContext {
    pub engine: Engine,
    pub cluster: Arc<dyn Cluster>,
    pub config_file: PathBuf,
    /// Of the config in force.
    pub config_text: Arc<[u8]>,
}

enum Outcome {
    UpToDate,
    /// The version in use has been signed by more keys than was known.
    Endorsed(Pulled),
    Ready(Draft, Pulled),
    Refused(Refusal),
}

/// A version that cannot serve under this config, and need not be fetched again.
#[derive(Clone)]
struct Refusal {
    digest: String,
    cause: Error,
}

/// For one entry. A changed entry gets a new one.
pub struct Puller {
    entry: BackendConfig,
    pull: Pull,
    runtime: RuntimeConfig,
    running: Option<(JoinHandle<Result<Outcome>>, DropGuard)>,
    pub due: Instant,
    failures: u32,
    refusal: Option<Refusal>,
    /// Of the last attempt.
    pub problem: Option<Error>,
}

impl Puller {
    pub fn new(entry: &BackendConfig, pull: &Pull, runtime: &RuntimeConfig) -> Self {
        Self {
            entry: entry.clone(),
            pull: pull.clone(),
            runtime: runtime.clone(),
            running: None,
            due: Instant::now(),
            failures: 0,
            refusal: None,
            problem: None,
        }
    }

    pub fn is_for(&self, entry: &BackendConfig, runtime: &RuntimeConfig) -> bool {
        self.entry == *entry && self.runtime == *runtime
    }

    pub fn registry(&self) -> &str {
        &self.pull.reference.registry
    }

    pub fn is_running(&self) -> bool {
        self.running.is_some()
    }

    /// Why the backend has no plugin, if it has none.
    pub fn absence(&self) -> Option<Error> {
        let cause = self.problem.as_ref().map(|problem| Kind::Invalid.error(&problem.message));
        (!self.entry.plugin().exists())
            .then(|| cause.unwrap_or_else(|| Kind::Pending.error("the plugin is being pulled")))
    }

    pub fn is_due(&self) -> bool {
        !self.is_running() && self.due <= Instant::now()
    }

    pub fn start(&mut self, context: &PullContext) {
        let unwanted = CancellationToken::new();
        let attempt = Attempt {
            context: context.clone(),
            entry: self.entry.clone(),
            pull: self.pull.clone(),
            refusal: self.refusal.clone(),
            unwanted: unwanted.clone(),
        };
        self.running = Some((tokio::task::spawn_blocking(move || attempt.run()), unwanted.drop_guard()));
    }

    pub fn finish(&mut self) {
        let Some(ended) = self.running.as_mut().and_then(|(task, _)| task.now_or_never()) else { return };
        self.running = None;
        let backend = &self.entry.name;
        let result = match ended.unwrap_or_else(|crash| Err(Kind::Retry.error(format!("a pull crashed: {crash}")))) {
            Ok(Outcome::UpToDate) => Ok(()),
            Ok(Outcome::Endorsed(pulled)) => pulled_versions::link(&self.pull, &pulled),
            Ok(Outcome::Ready(draft, pulled)) => draft.put_to_use(&self.pull, &pulled).inspect(|()| {
                info!(backend, reference = %self.pull.reference, digest = pulled.digest, "pulled a plugin");
            }),
            Ok(Outcome::Refused(refusal)) => Err(self.refusal.insert(refusal).cause.clone()),
            Err(error) => Err(error),
        };
        let Err(problem) = result else {
            self.failures = 0;
            self.problem = None;
            self.due = Instant::now() + self.pull.refresh;
            return;
        };
        self.failures += 1;
        self.due = Instant::now() + BACKOFF.after(self.failures).min(self.pull.refresh);
        if self.problem.as_ref() != Some(&problem) {
            let rest = if self.entry.plugin().exists() { ". The last good version keeps serving" } else { "" };
            error!(backend, "{problem}{rest}");
        }
        self.problem = Some(problem);
    }
}

struct Attempt {
    context: PullContext,
    entry: BackendConfig,
    pull: Pull,
    refusal: Option<Refusal>,
    unwanted: CancellationToken,
}

impl Attempt {
    /// Blocks.
    fn run(self) -> Result<Outcome> {
        let current = pulled_versions::intact_current(&self.pull);
        let refused = self.refusal.as_ref().map(|refusal| refusal.digest.clone());
        let known: Vec<String> = current.clone().into_iter().chain(refused).collect();
        let signers = self.pull.signers.clone();
        // So that the version stays in use when the key that it was pulled for is removed.
        let wants_signers_of_known = signers.iter().any(|key| !self.pull.link(Some(key)).exists());
        let pinned = self.pull.reference.digest.as_ref().filter(|digest| known.contains(digest));
        if let Some(digest) = pinned.filter(|_| !wants_signers_of_known) {
            return Ok(self.outcome_of_known(digest));
        }
        let draft = Draft::new(&self.pull, &self.entry.name)?;
        let order = Order { connection: self.connection()?, signers, known, wants_signers_of_known };
        let pulled = child::pull(&order, &draft.folder, &self.unwanted)?;
        let digest = pulled.digest.clone();
        if !pulled.is_fetched {
            let is_endorsed = current.as_ref() == Some(&digest) && !pulled.signers.is_empty();
            return Ok(if is_endorsed { Outcome::Endorsed(pulled) } else { self.outcome_of_known(&digest) });
        }
        let Err(error) = self.try_out(&draft, &digest) else { return Ok(Outcome::Ready(draft, pulled)) };
        let cause = error.kind.error(format!("cannot use {}: {error}", self.pull.reference));
        if cause.kind.is_final() { Ok(Outcome::Refused(Refusal { digest, cause })) } else { Err(cause) }
    }

    fn outcome_of_known(&self, digest: &str) -> Outcome {
        self.refusal.clone().filter(|refusal| refusal.digest == digest).map_or(Outcome::UpToDate, Outcome::Refused)
    }

    fn connection(&self) -> Result<Connection> {
        let Pull { reference, credential, ca, is_plain_http, .. } = &self.pull;
        let ca = match ca {
            Some(Authorities::Pem(text)) => Some(text.clone()),
            Some(Authorities::File(path)) => Some(String::from_utf8_lossy(&read(path)?).into_owned()),
            None => None,
        };
        let login = credential.as_ref().map(|credential| self.login(credential)).transpose()?;
        Ok(Connection { reference: reference.clone(), login, ca, is_plain_http: *is_plain_http })
    }

    fn login(&self, credential: &Credential) -> Result<Login> {
        let values = match credential {
            Credential::Secret(name) => self.context.cluster.secret(name)?,
            Credential::File(path) | Credential::Folder(path) => [(SECRET_KEY.into(), read(path)?)].into(),
        };
        let keys = Keys::new(credential.to_string(), values);
        Login::in_config(keys.text(SECRET_KEY)?, &self.pull.reference.registry, keys.place())
    }

    /// Passes if the backend could serve with the draft's plugin and templates.
    fn try_out(&self, draft: &Draft, digest: &str) -> Result<()> {
        let PullContext { engine, config_file, config_text, .. } = &self.context;
        let in_config = |problem: config::Problem| Kind::Invalid.error(problem.in_file(config_file));
        let config = Config::parse_with(config_text, config_file, draft.folder.parent()).map_err(in_config)?;
        let entry = config.backends.into_iter().find(|entry| entry.name == self.entry.name);
        let entry = entry.ok_or_else(|| Kind::Retry.error("the backend has left the config"))?;
        artifact::check_whole(&draft.folder, digest)?;
        let file = draft.folder.join(Pull::PLUGIN_FILE);
        let plugin = Plugin::load_unnamed(engine, &file, &entry.pins, entry.limits)?;
        entry.check_defaults(&plugin.description).map_err(in_config)?;
        let store = StoreHandle::without_cluster(&entry.grants);
        let backend = Backend { config: Arc::new(entry), settings: config.settings, plugin: Ok(plugin.into()), store };
        backend.equipped().map(drop)
    }
}

fn read(file: &Path) -> Result<Vec<u8>> {
    config::read_capped(file, config::MAX_BYTES).during(format_args!("read {}", file.display()))
}

//! Runs one command or sends one request, whatever it is for.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::Value;
use tokio_util::sync::CancellationToken;
use tracing::debug;

use super::answer::{Answer, Failure};
use super::execution::{self, Handover};
use super::link::Link;
use crate::config::grants::Grants;
use crate::config::templates::{Action, Effect, Filled, Jobs, Step, Templates, Values, Via, is_harmless, text_of};
use crate::model::error::{Error, Kind, Result};
use crate::model::fence::Fence;
use crate::model::reply::Reply;
use crate::model::text::clip;
use crate::store::Reader;
use crate::system::api::{Response, Unanswered};
use crate::system::command::{self, Terms};
use crate::system::credential::Keys;
use crate::system::lock::Lock;
use crate::threads::wait;

const FIRST_POLL: Duration = Duration::from_millis(100);
const SLOWEST_POLL: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Runner {
    pub templates: Arc<Templates>,
    pub link: Arc<Link>,
    keys: Keys,
    pub fence: Fence,
    /// A command holds it too.
    pub lock: Option<Arc<Lock>>,
    pub deadline: Instant,
    /// Ends a command, or the wait for a job, before the deadline.
    pub stop: CancellationToken,
}

pub enum JobState {
    Running,
    /// With its failure, if it had one.
    Ended(Box<Answer>),
    /// The server has forgotten it.
    Absent,
    /// The server did not say, for this reason.
    Unknown(Error),
}

impl Runner {
    /// Reads the credential.
    pub fn new(grants: &Grants, link: &Arc<Link>, deadline: Instant) -> Result<Self> {
        let ungranted = || Kind::Denied.error("the backend has no `commands` or `api` grant any more: put that back");
        let templates = grants.templates().ok_or_else(ungranted)?;
        Ok(Self {
            keys: link.keys(templates.credential())?.only(&templates.credential_keys()),
            templates: templates.clone(),
            link: link.clone(),
            fence: Fence::always_open(),
            lock: None,
            deadline,
            stop: CancellationToken::new(),
        })
    }

    pub fn denial(&self, name: &str, problem: &str) -> Error {
        Kind::Denied.error(format!("{} {name}: {problem}", self.templates.noun()))
    }

    /// What tells the pool from any other.
    pub fn pool(&self) -> Result<String> {
        let gone = |cause: Error| {
            Kind::Retry
                .error(format!("the pool is not there, so bring it back, or correct the grant's `store`: {cause}"))
        };
        let answer = self.perform("store", &self.templates.store, &Values::new()).map_err(|lost| lost.error)?;
        let is_forbidden = self.templates.endpoint().is_some() && answer.status == 403;
        let forbidden = |cause| Kind::Retry.error(format!("{cause}: give the credential the right to use the pool"));
        answer.check().map_err(|cause| if is_forbidden { forbidden(cause) } else { gone(cause) })?;
        let part = |pointer: &String| {
            let found = answer.body.pointer(pointer).filter(|found| !found.is_null());
            found.map(text_of).ok_or_else(|| gone(Kind::Retry.error(format!("the reply to `store` has no {pointer}"))))
        };
        let parts: Vec<String> = self.templates.store_id.iter().map(part).collect::<Result<_>>()?;
        let pool = if parts.is_empty() { answer.stdout.trim().into() } else { parts.join(" ") };
        let noun = self.templates.noun();
        if answer.holds_secret(&pool) {
            return Err(Kind::Retry.error(format!(
                "what the `store` {noun} gives holds the credential: if that key is no secret, name it `username`"
            )));
        }
        (1..=256).contains(&pool.len()).then_some(pool).ok_or_else(|| {
            Kind::Retry.error(format!("the `store` {noun} must print 1 to 256 bytes that name the pool: correct it"))
        })
    }

    /// `name` is for messages.
    pub fn perform(&self, name: &str, action: &Action, values: &Values) -> Result<Answer, Unanswered> {
        let noun = self.templates.noun();
        let credential = if let Via::Commands(credential) = &self.templates.via { credential.as_ref() } else { None };
        let handover = Handover::of(credential, &self.keys)?;
        let values = values.clone().into_iter().chain(handover.paths.clone()).collect();
        let filled = action.fill(&values).map_err(|problem| self.denial(name, &problem))?;
        debug!("running {noun} `{name}`");
        let Filled::Command(argv) = &filled else { return self.send(name, filled) };
        self.fence.check()?;
        let terms = Terms {
            lock: self.lock.as_deref(),
            variables: &handover.variables,
            deadline: self.deadline,
            stop: &self.stop,
        };
        let output = command::attempt_until(&argv.iter().map(String::as_str).collect::<Vec<_>>(), &terms)?;
        let late = || {
            Unanswered::lost(format!("command `{name}` was stopped at its deadline (its `timeout`, or limits.timeout)"))
        };
        let answer = execution::answer(name, argv, &output.ok_or_else(late)?, self.keys.secrets());
        answer.map_err(|error| Unanswered { error, is_in_doubt: true })
    }

    fn send(&self, name: &str, request: Filled) -> Result<Answer, Unanswered> {
        let endpoint = self.templates.endpoint().ok_or_else(|| Unanswered::unsent("the grant has no server"))?;
        let client = self.link.client(endpoint, &self.keys)?;
        let (sender, fence, deadline) = (client.clone(), self.fence.clone(), self.deadline);
        let sent = wait(async move { sender.send(&request, &fence, deadline).await });
        let secrets = client.secrets();
        let Response { status, is_success, body } =
            sent.map_err(|error| Unanswered { error, is_in_doubt: true })?.map_err(|mut lost| {
                let cause = secrets.hide(&lost.error.message);
                lost.error.message = format!("request `{name}` to {} got no answer: {cause}", endpoint.url);
                lost
            })?;
        let failure = (!is_success).then(|| {
            let words = endpoint.message.as_ref().and_then(|pointer| body.pointer(pointer));
            let words = words.map(|words| clip(secrets.hide(&text_of(words)).trim(), 400));
            let complaint = secrets.hide(&text_of(&body));
            Failure {
                log_line: words.is_none().then(|| format!("request `{name}` got: {}", clip(&complaint, 500))),
                error: Kind::Failed.error(format!(
                    "request `{name}` failed with status {status}: {}",
                    words.as_deref().unwrap_or("the host's log has the reply")
                )),
                complaint,
            }
        });
        Ok(Answer { status, body, stdout: String::new(), failure, secrets })
    }

    /// Waits for the job that it starts, if any, and first tells `on_job` of that.
    pub fn perform_step(
        &self,
        name: &str,
        step: &Step,
        values: &Values,
        on_job: impl FnOnce(&Value) -> Result<()>,
    ) -> Result<Answer, Unanswered> {
        let mut answer = self.perform(name, &step.action, values)?;
        let job = step.job.as_ref().and_then(|pointer| answer.body.pointer(pointer));
        if let Some(job) = job.filter(|job| answer.failure.is_none() && !job.is_null()).cloned() {
            if !is_id(&job, &answer) {
                return Err(Unanswered::lost(format!("the `job` of request `{name}` points at no ID: correct it")));
            }
            on_job(&job).map_err(|error| Unanswered { error, is_in_doubt: true })?;
            answer = self.wait_for_job(name, &job)?;
        }
        if step.tolerated.iter().any(|test| answer.fits(test)) {
            answer.failure = None;
        }
        Ok(answer)
    }

    fn wait_for_job(&self, name: &str, job: &Value) -> Result<Answer, Unanswered> {
        let mut pause = FIRST_POLL;
        loop {
            let last_seen = match self.job_state(name, job) {
                JobState::Ended(answer) => return Ok(*answer),
                JobState::Running => "it still runs: raise its `timeout`, or limits.timeout".into(),
                JobState::Absent => "the reply to `jobs` has no state for it: check `jobs.state`".into(),
                JobState::Unknown(cause) => cause.message,
            };
            self.fence.check().map_err(|error| Unanswered { error, is_in_doubt: true })?;
            if Instant::now() + pause > self.deadline || self.stop.is_cancelled() {
                return Err(Unanswered::lost(format!(
                    "the job of request `{name}` was not seen to end by its deadline, since {last_seen}"
                )));
            }
            std::thread::sleep(pause);
            pause = SLOWEST_POLL.min(pause * 2);
        }
    }

    pub fn job_state(&self, name: &str, job: &Value) -> JobState {
        let jobs = self.templates.endpoint().and_then(|endpoint| endpoint.jobs.as_ref());
        let Some(Jobs { action, state, running, succeeded, failed, message, absent }) = jobs else {
            return JobState::Absent;
        };
        let mut answer = match self.perform("jobs", action, &[("job".into(), job.clone())].into()) {
            Ok(answer) => answer,
            Err(lost) => return JobState::Unknown(lost.error),
        };
        let state = answer.body.pointer(state).map(text_of).unwrap_or_default();
        if failed.contains(&state) {
            let words = message.as_ref().and_then(|pointer| answer.body.pointer(pointer)).map_or(state, text_of);
            let complaint = answer.secrets.hide(&words);
            let error = Kind::Failed.error(format!("the job of request `{name}` failed: {}", clip(&complaint, 400)));
            answer.failure = Some(Failure { error, complaint, log_line: None });
            return JobState::Ended(answer.into());
        }
        match &answer.failure {
            _ if answer.fits(absent) => JobState::Absent,
            Some(failure) => JobState::Unknown(failure.error.clone()),
            None if succeeded.contains(&state) => JobState::Ended(answer.into()),
            None if running.contains(&state) => JobState::Running,
            None if state.is_empty() => JobState::Absent,
            None => {
                let state = clip(&answer.secrets.hide(&state), 100);
                JobState::Unknown(Kind::Retry.error(format!("its state is {state:?}: add that to the grant's `jobs`")))
            }
        }
    }
}

impl Reader for Runner {
    fn read(&self, name: &str, given: &[(String, String)]) -> Result<Reply> {
        let template = self.templates.named(name).map_err(|problem| Kind::Denied.error(problem))?;
        let values = template.admit(given).map_err(|problem| self.denial(name, &problem))?;
        if template.effect != Effect::Read {
            return Err(self.denial(name, "a call with no volume may run only templates with the effect `read`"));
        }
        let mut reply = Reply::default();
        for step in &template.steps {
            reply = self.perform_step(name, step, &values, |_| Ok(())).map_err(|lost| lost.error)?.for_plugin(template);
            if reply.error.is_some() {
                break;
            }
        }
        Ok(reply)
    }
}

/// Whether a part of a reply may go into a request, an argument, a mark or a PV.
pub fn is_id(found: &Value, answer: &Answer) -> bool {
    let text = text_of(found);
    // A template may hand it to ssh, and so to a shell.
    let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "/._-:@+=,%".contains(c));
    (found.is_string() || found.is_u64()) && is_harmless(&text) && is_plain && !answer.holds_secret(&text)
}

//! The imports for the operator's commands and requests.

use wasmtime::component::Resource;
use wharfinger_storage::model::error::Error;
use wharfinger_storage::model::reply::Reply;
use wharfinger_storage::system::ownership::Ownership;
use wharfinger_storage::{Device, Directory};

use super::answer::Answer;
use super::bindings::wit;
use crate::capabilities::{commands, templates};
use crate::runtime::audit::HostCall::{Changes, Reads};
use crate::runtime::guest::Guest;

type Values = Vec<(String, String)>;

/// One of the calls that run a template.
#[derive(Clone, Copy)]
struct Run {
    grant: &'static str,
    host_call: &'static str,
    /// Whether a template that fails gives a reply, and not an error.
    is_attempt: bool,
}

impl Guest {
    fn run_template(&mut self, run: Run, name: &str, values: Values) -> Answer<Reply> {
        let judge = |reply: Reply| if run.is_attempt { Ok(reply) } else { reply.or_error() };
        if self.trace.is_some() {
            let pairs: String = values.iter().map(|(name, value)| format!(" {name}={value}")).collect();
            self.note_arguments(format_args!("{name}{pairs}"));
        }
        if let Some(call) = &mut self.store_call {
            let result = templates::attempt_on_store(call, run.grant, name, &values).and_then(judge);
            self.trace_call(run.host_call, result.as_ref().err());
            return self.pass_on(result);
        }
        self.audit.name_command(name, &values);
        let attempt = |call: &mut _| templates::attempt(call, run.grant, name, values).and_then(judge);
        self.audited(Changes(run.host_call), attempt, |reply| reply.error.clone())
    }

    fn reply_of(&mut self, run: Run, name: &str, values: Values) -> Answer<Resource<Reply>> {
        let reply = self.run_template(run, name, values)?;
        self.count_bytes(reply.as_ref().map_or(0, Reply::bytes))?;
        self.hand_over(reply)
    }
}

impl wit::commands::Host for Guest {
    fn probe(&mut self) -> Answer<bool> {
        self.answer(Reads("commands.probe"), |call| templates::probe(call, "commands"))
    }

    fn find(&mut self, lookup: String) -> Answer<bool> {
        self.note_arguments(format_args!("{lookup}"));
        self.answer(Reads("commands.find"), |call| templates::find(call, "commands", &lookup))
    }

    fn run(&mut self, name: String, values: Values) -> Answer<String> {
        let run = Run { grant: "commands", host_call: "commands.run", is_attempt: false };
        Ok(self.run_template(run, &name, values)?.map(|reply| reply.stdout))
    }

    fn attempt(&mut self, name: String, values: Values) -> Answer<Resource<Reply>> {
        self.reply_of(Run { grant: "commands", host_call: "commands.attempt", is_attempt: true }, &name, values)
    }

    fn makes_device(&mut self) -> Answer<bool> {
        self.answer(Reads("commands.makes-device"), |call| commands::makes_device(call))
    }

    fn open_directory(&mut self, ownership: Resource<Ownership>) -> Answer<Resource<Directory>> {
        let ownership = *self.table.get(&ownership)?;
        self.issue(Changes("commands.open-directory"), |call| commands::open_directory(call, ownership))
    }

    fn open_device(&mut self) -> Answer<Resource<Device>> {
        self.issue(Reads("commands.open-device"), commands::open_device)
    }
}

impl wit::api::Host for Guest {
    fn probe(&mut self) -> Answer<bool> {
        self.answer(Reads("api.probe"), |call| templates::probe(call, "api"))
    }

    fn find(&mut self, lookup: String) -> Answer<bool> {
        self.note_arguments(format_args!("{lookup}"));
        self.answer(Reads("api.find"), |call| templates::find(call, "api", &lookup))
    }

    fn run(&mut self, name: String, values: Values) -> Answer<Resource<Reply>> {
        self.reply_of(Run { grant: "api", host_call: "api.run", is_attempt: false }, &name, values)
    }

    fn attempt(&mut self, name: String, values: Values) -> Answer<Resource<Reply>> {
        self.reply_of(Run { grant: "api", host_call: "api.attempt", is_attempt: true }, &name, values)
    }
}

impl wit::types::HostReply for Guest {
    fn status(&mut self, reply: Resource<Reply>) -> wasmtime::Result<i32> {
        Ok(self.table.get(&reply)?.status)
    }

    fn failure(&mut self, reply: Resource<Reply>) -> wasmtime::Result<Option<Resource<Error>>> {
        let error = self.table.get(&reply)?.error.clone();
        Ok(error.map(|error| self.table.push(error)).transpose()?)
    }

    fn field(&mut self, reply: Resource<Reply>, name: String) -> wasmtime::Result<Option<String>> {
        Ok(self.table.get(&reply)?.fields.get(&name).cloned())
    }

    fn stdout(&mut self, reply: Resource<Reply>) -> wasmtime::Result<String> {
        Ok(self.table.get(&reply)?.stdout.clone())
    }

    fn stderr(&mut self, reply: Resource<Reply>) -> wasmtime::Result<String> {
        Ok(self.table.get(&reply)?.stderr.clone())
    }

    fn drop(&mut self, reply: Resource<Reply>) -> wasmtime::Result<()> {
        self.discard(reply)
    }
}

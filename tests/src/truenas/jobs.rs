//! `filesystem.setperm`, which answers with a job's ID and reports its outcome through `core.get_jobs`.

use serde_json::{Value, json};

use super::errors::{ENOENT, failed, require};
use super::{Reply, State, query, text};

pub struct Job {
    entry: Value,
    was_polled: bool,
}

impl State {
    pub(super) fn start_setperm(&mut self, data: &Value) -> Value {
        let id = self.jobs.len() + 1;
        let entry = json!({
            "id": id, "method": "filesystem.setperm", "arguments": [data],
            "state": "RUNNING", "result": null, "error": null, "exc_info": null,
        });
        self.jobs.push(Job { entry, was_polled: false });
        json!(id)
    }

    /// A job does its work at its second poll, so that a client that does not wait for it is found out.
    pub(super) fn poll_jobs(&mut self, filters: &Value, options: &Value) -> Reply {
        let mut jobs = std::mem::take(&mut self.jobs);
        for job in jobs.iter_mut().filter(|job| query::matches(&job.entry, filters)) {
            if job.was_polled && job.entry["state"] == "RUNNING" {
                self.finish_job(&mut job.entry);
            }
            job.was_polled = true;
        }
        self.jobs = jobs;
        query::run(self.jobs.iter().map(|job| job.entry.clone()), filters, options)
    }

    fn finish_job(&mut self, entry: &mut Value) {
        let Err(error) = self.setperm(&entry["arguments"][0]) else {
            entry["state"] = json!("SUCCESS");
            return;
        };
        entry["state"] = json!("FAILED");
        entry["error"] = error["data"]["reason"].clone();
        let (kind, errno) = match &error["data"]["extra"] {
            Value::Null => ("CallError", &error["data"]["error"]),
            _ => ("VALIDATION", &Value::Null),
        };
        entry["exc_info"] = json!({"type": kind, "errno": errno, "extra": error["data"]["extra"]});
    }

    fn setperm(&mut self, data: &Value) -> Reply<()> {
        let path = text(&data["path"]);
        let dataset = self.mounted_at(path).ok_or_else(|| failed(ENOENT, &format!("Path {path} not found")))?;
        require(path != "/mnt/tank", "filesystem.setperm.path", "this is the mountpoint of a pool")?;
        if let Some(mode) = data["mode"].as_str() {
            require(mode.contains(|digit| digit != '0'), "filesystem.setperm.mode", "the mode allows nothing")?;
            dataset.mode = Some(mode.into());
        }
        Ok(())
    }
}

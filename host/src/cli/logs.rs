//! The host's log, on stderr.

use std::io::{self, IsTerminal, Write};

use serde_json::Value;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;
use wharfinger_storage::model::text::clip;

const MAX_LINE_BYTES: usize = 8192;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

#[derive(clap::Args)]
#[group(id = "logs")]
pub struct Args {
    /// How log lines are written
    #[arg(long, value_enum, ignore_case = true, default_value = "text")]
    log_format: Format,
    /// One of error, warn, info, debug and trace
    #[arg(long, default_value = "info", value_name = "LEVEL")]
    log_level: LevelFilter,
}

impl Args {
    /// For a command that runs backends, whose errors point at the log.
    pub const WARNINGS: Self = Self { log_format: Format::Text, log_level: LevelFilter::WARN };

    pub fn install(&self) {
        // Libraries log only their errors: their other lines may hold whole API objects.
        let filter = Targets::new()
            .with_default(self.log_level.min(LevelFilter::ERROR))
            .with_target("wharfinger", self.log_level);
        let format = self.log_format;
        let layer = tracing_subscriber::fmt::layer().with_writer(move || Stderr(format)).with_target(false);
        let layer = match format {
            Format::Text => layer.with_ansi(io::stderr().is_terminal()).boxed(),
            Format::Json => layer.json().flatten_event(true).with_span_list(false).boxed(),
        };
        tracing_subscriber::registry().with(layer).with(filter).init();
    }
}

/// Gets each event in one write.
struct Stderr(Format);

impl Write for Stderr {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let line = self.0.one_line(String::from_utf8_lossy(event).trim_end()) + "\n";
        io::stderr().write_all(line.as_bytes()).map(|()| event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Format {
    /// An event may quote a stranger, who must neither flood the log nor forge a line in it.
    fn one_line(self, event: &str) -> String {
        match self {
            Self::Text if event.len() > MAX_LINE_BYTES => clip(event, MAX_LINE_BYTES),
            Self::Text => event.replace(['\n', '\r'], " "),
            Self::Json if event.len() > MAX_LINE_BYTES => shorten_json(event),
            Self::Json => event.into(),
        }
    }
}

/// Cuts the longest texts, so that it stays JSON and keeps its other fields.
fn shorten_json(event: &str) -> String {
    fn clip_texts(value: &mut Value, most: usize) {
        match value {
            Value::String(text) => *text = clip(text, most),
            Value::Object(fields) => fields.values_mut().for_each(|value| clip_texts(value, most)),
            Value::Array(items) => items.iter_mut().for_each(|value| clip_texts(value, most)),
            Value::Null | Value::Bool(_) | Value::Number(_) => {}
        }
    }
    let mut event: Value = serde_json::from_str(event).unwrap_or_default();
    let mut most = MAX_LINE_BYTES;
    while most > 0 && event.to_string().len() > MAX_LINE_BYTES {
        most /= 2;
        clip_texts(&mut event, most);
    }
    event.to_string()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_event_is_one_line_of_bounded_length() {
        assert_eq!(Format::Text.one_line("WARN a\nINFO forged"), "WARN a INFO forged");
        let long = "é\"\n".repeat(100_000);
        let text = Format::Text.one_line(&long);
        assert!(text.len() <= MAX_LINE_BYTES && !text.contains('\n'));

        let line =
            Format::Json.one_line(&json!({ "level": "WARN", "message": long, "span": { "a": long } }).to_string());
        assert!(line.len() <= MAX_LINE_BYTES);
        let event: Value = serde_json::from_str(&line).unwrap();
        assert_eq!(event["level"], "WARN");
        assert!(event["message"].as_str().unwrap().starts_with("é\""));
    }
}

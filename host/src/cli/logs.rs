//! The host's log, on stderr.

use std::io::IsTerminal;

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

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
    pub fn install(&self) {
        // Libraries log only their errors: their other lines may hold whole API objects.
        let filter = Targets::new()
            .with_default(self.log_level.min(LevelFilter::ERROR))
            .with_target("wharfinger", self.log_level);
        let layer = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
        let layer = match self.log_format {
            Format::Text => layer.with_ansi(std::io::stderr().is_terminal()).boxed(),
            Format::Json => layer.json().flatten_event(true).with_span_list(false).boxed(),
        };
        tracing_subscriber::registry().with(layer).with(filter).init();
    }
}

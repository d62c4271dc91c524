//! A plugin's log lines, stdout and stderr, up to a cap.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll};

use bytes::Bytes;
use tokio::io::AsyncWrite;
use wasmtime_wasi::cli::{IsTerminal, StdoutStream};
use wasmtime_wasi::p2::{OutputStream, Pollable, StreamResult};
use wharfinger_storage::model::text::clip;

const MAX_BYTES: usize = 16 * 1024;
const MAX_LINES: usize = 200;
const MAX_LINE_BYTES: usize = 2048;

#[derive(Clone, Default)]
pub struct Output(Arc<Mutex<Vec<u8>>>);

impl Output {
    pub fn append(&self, bytes: &[u8]) {
        let mut kept = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        // One byte more shows that something was dropped.
        let room = MAX_BYTES + 1 - kept.len();
        kept.extend(bytes.iter().take(room));
    }

    /// And whether any were dropped.
    pub fn lines(&self) -> (Vec<String>, bool) {
        let kept = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let text = String::from_utf8_lossy(&kept);
        let mut lines = text.lines().filter(|line| !line.trim().is_empty());
        let first = lines.by_ref().take(MAX_LINES).map(|line| clip(line, MAX_LINE_BYTES)).collect();
        (first, lines.next().is_some() || kept.len() > MAX_BYTES)
    }

    /// The lines before a Rust plugin's panic, and that, as its SDK logs it.
    pub fn lines_and_panic(&self) -> (Vec<String>, Option<String>) {
        let (mut lines, _) = self.lines();
        let start = lines.iter().rposition(|line| line.starts_with("panicked at "));
        let panic = start.map(|start| lines.split_off(start).join(" "));
        (lines, panic)
    }

    pub fn log(&self, plugin: &str) {
        let (lines, has_dropped) = self.lines();
        for line in lines {
            if line.starts_with("warning: ") {
                tracing::warn!(plugin, "plugin says: {line}");
            } else {
                tracing::info!(plugin, "plugin says: {line}");
            }
        }
        if has_dropped {
            tracing::warn!(plugin, "dropped the plugin's output past {MAX_BYTES} bytes or {MAX_LINES} lines");
        }
    }
}

impl IsTerminal for Output {
    fn is_terminal(&self) -> bool {
        false
    }
}

impl StdoutStream for Output {
    fn async_stream(&self) -> Box<dyn AsyncWrite + Send + Sync> {
        Box::new(self.clone())
    }

    /// The default gives each handle a task and a buffer.
    fn p2_stream(&self) -> Box<dyn OutputStream> {
        Box::new(self.clone())
    }
}

impl OutputStream for Output {
    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        self.append(&bytes);
        Ok(())
    }

    fn flush(&mut self) -> StreamResult<()> {
        Ok(())
    }

    fn check_write(&mut self) -> StreamResult<usize> {
        Ok(MAX_BYTES)
    }
}

#[wasmtime_wasi::async_trait]
impl Pollable for Output {
    async fn ready(&mut self) {}
}

impl AsyncWrite for Output {
    fn poll_write(self: Pin<&mut Self>, _: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.append(bytes);
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

//! `/metrics`, which is sent while it is made.
//!
//! One scrape is made at a time, at its reader's pace. Once another waits for its turn, the rest is made at
//! once and waits in memory, where it counts against the limit on unread answers.

use std::io::{self, BufWriter, Write};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::http::header::{ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_TYPE, VARY};
use axum::http::{HeaderMap, HeaderValue};
use axum::response::{IntoResponse, Response};
use flate2::Compression;
use flate2::write::GzEncoder;
use hyper::body::Frame;
use tokio::sync::Mutex;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::access::header;
use super::outgoing::Outgoing;

/// Writes the text of `/metrics`.
pub type WriteMetrics = Arc<dyn Fn(&mut dyn Write) -> io::Result<()> + Send + Sync>;

const PIECE_BYTES: usize = 1 << 16;
/// How far the text may get ahead of its reader.
const AHEAD_BYTES: usize = 4 << 20;
const PAUSE: Duration = Duration::from_millis(2);

#[derive(Default)]
pub(super) struct Scrapes {
    turn: Arc<Mutex<()>>,
    /// Each scrape that waits for its turn holds a clone.
    waiting: Arc<()>,
}

impl Scrapes {
    pub async fn answer(
        self: &Arc<Scrapes>,
        metrics: WriteMetrics,
        headers: &HeaderMap,
        answer: Arc<Outgoing>,
    ) -> Response {
        let waiting = Arc::clone(&self.waiting);
        let turn = Arc::clone(&self.turn).lock_owned().await;
        drop(waiting);

        let has_gzip = header(headers, ACCEPT_ENCODING).is_some_and(accepts_gzip);
        let (sender, receiver) = unbounded_channel();
        let pieces = Pieces {
            sender: sender.clone(),
            answer,
            scrapes: Arc::clone(self),
        };
        tokio::task::spawn_blocking(move || {
            if make(&metrics, pieces, has_gzip).is_ok() {
                _ = sender.send(None);
            }
            drop(turn);
        });
        let headers = [
            (CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8"),
            (VARY, "accept-encoding"),
        ];
        let mut response = (headers, Body::new(Streamed(receiver))).into_response();
        if has_gzip {
            (response.headers_mut()).insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
        }
        response
    }
}

fn make(metrics: &WriteMetrics, pieces: Pieces, has_gzip: bool) -> io::Result<()> {
    let mut out = BufWriter::with_capacity(PIECE_BYTES, pieces);
    if has_gzip {
        let mut gzip = GzEncoder::new(&mut out, Compression::fast());
        metrics(&mut gzip)?;
        gzip.finish()?;
    } else {
        metrics(&mut out)?;
    }
    out.flush()
}

fn accepts_gzip(accepted: &str) -> bool {
    accepted.split(',').any(|coding| {
        let (name, weight) = coding.split_once(';').unwrap_or((coding, ""));
        let weight = weight
            .split_once('=')
            .map(|(_, number)| number.trim().parse());
        name.trim().eq_ignore_ascii_case("gzip") && weight != Some(Ok(0.0))
    })
}

/// Hands what is written to the connection's task.
struct Pieces {
    /// `None` follows the last piece.
    sender: UnboundedSender<Option<Bytes>>,
    answer: Arc<Outgoing>,
    scrapes: Arc<Scrapes>,
}

impl Write for Pieces {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        while self.answer.unsent_bytes() > AHEAD_BYTES
            && Arc::strong_count(&self.scrapes.waiting) == 1
            && !self.sender.is_closed()
        {
            std::thread::sleep(PAUSE);
        }
        let piece = self.answer.piece(Bytes::copy_from_slice(bytes));
        (self.sender.send(Some(piece))).map_err(|_| io::ErrorKind::BrokenPipe)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct Streamed(UnboundedReceiver<Option<Bytes>>);

impl hyper::body::Body for Streamed {
    type Data = Bytes;
    type Error = io::Error;

    /// A text that breaks off ends the connection, so that no client takes it for the whole.
    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        self.0.poll_recv(context).map(|received| match received {
            Some(piece) => piece.map(Frame::data).map(Ok),
            None => Some(Err(io::Error::other("the scrape failed"))),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::accepts_gzip;

    #[test]
    fn gzip_is_used_only_where_it_is_named_with_a_weight_above_zero() {
        for accepted in ["gzip", "zstd, GZIP", "br;q=1, gzip ; q=0.5"] {
            assert!(accepts_gzip(accepted), "{accepted}");
        }
        for accepted in ["", "identity", "gzip;q=0", "gzip; q=0.000, br", "gzipped"] {
            assert!(!accepts_gzip(accepted), "{accepted}");
        }
    }
}

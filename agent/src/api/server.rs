//! The API's threads and connections.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, oneshot};
use tokio::time::{sleep, timeout};

use super::routes::{self, Access};
use super::token::{self, Token};
use super::{ApiError, Live};

/// A request's line and headers. None has a body.
const REQUEST_BYTES: usize = 16 * 1024;
/// Then a connection is asked to close, and as long again later it is cut, however slowly it reads.
const CONNECTION_LIFE: Duration = Duration::from_secs(120);
/// Queries give way to everything else in the agent.
const NICENESS: i32 = 10;

#[derive(Clone, Debug)]
pub struct Settings {
    pub listen: SocketAddr,
    /// By default `token` in systemd's state directory, or else in `~/.local/state/madsweep`.
    pub token_file: Option<PathBuf>,
    /// By default `read-token` beside the other, and only on an address beyond loopback.
    pub read_token_file: Option<PathBuf>,
    /// More wait in the listening socket's backlog.
    pub connections: usize,
    /// How long a client may take over a request, or leave an answer unread.
    pub idle: Duration,
}

impl Settings {
    pub fn new(listen: SocketAddr) -> Settings {
        Settings {
            listen,
            token_file: None,
            read_token_file: None,
            connections: 128,
            idle: Duration::from_secs(10),
        }
    }

    fn access(&self) -> Result<Access, ApiError> {
        let path = self.token_file.clone().or_else(token::default_path).ok_or_else(|| {
            ApiError::failed("there is no home directory for the API's token; name a file with --token-file")
        })?;
        let loopback = self.listen.ip().to_canonical().is_loopback();
        let read_path =
            self.read_token_file.clone().or_else(|| (!loopback).then(|| path.with_file_name("read-token")));
        let (full, read_only) =
            (Token::provide(&path)?, read_path.as_deref().map(Token::provide).transpose()?);
        if read_only.as_ref().is_some_and(|token| token.header() == full.header()) {
            return Err(ApiError::failed(
                "the read-only token is the same as the full one; give it a file of its own",
            ));
        }
        tracing::info!("the API's token is in {}", path.display());
        if let Some(path) = read_path {
            tracing::info!("the API's read-only token is in {}", path.display());
        }
        Ok(Access { full, read_only, loopback })
    }
}

/// Serves until it is dropped.
pub struct Server {
    address: SocketAddr,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Server {
    /// `metrics` gives the text of `/metrics`. The threads inherit the caller's CPUs, so call this from
    /// one that is not pinned.
    pub fn spawn(
        settings: Settings,
        live: Arc<Live>,
        metrics: Arc<dyn Fn() -> String + Send + Sync>,
    ) -> Result<Server, ApiError> {
        let listen = settings.listen;
        let cannot = |error: io::Error| {
            ApiError::failed(format!(
                "cannot listen on {listen}: {error}; choose another address with --listen"
            ))
        };
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .thread_name("api-query")
            .on_thread_start(|| _ = rustix::process::nice(NICENESS))
            .build()
            .map_err(cannot)?;
        let listener = runtime.block_on(TcpListener::bind(listen)).map_err(cannot)?;
        let address = listener.local_addr().map_err(cannot)?;
        let router = routes::router(live, metrics, settings.access()?);
        let (stop, stopped) = oneshot::channel();
        let serve = move || {
            runtime.spawn(accept(listener, router, settings));
            _ = runtime.block_on(stopped);
            runtime.shutdown_timeout(Duration::from_secs(1));
        };
        let thread = std::thread::Builder::new().name("api".to_owned()).spawn(serve).map_err(cannot)?;
        Ok(Server { address, running: Some((stop, thread)) })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            _ = thread.join();
        }
    }
}

async fn accept(listener: TcpListener, router: Router, Settings { connections, idle, .. }: Settings) {
    let places = Arc::new(Semaphore::new(connections));
    while let Ok(place) = Arc::clone(&places).acquire_owned().await {
        match listener.accept().await {
            Ok((stream, _)) => {
                let router = router.clone();
                tokio::spawn(async move {
                    converse(stream, router, idle).await;
                    drop(place);
                });
            }
            Err(error) => {
                tracing::warn!("the API cannot accept a connection: {error}");
                sleep(Duration::from_secs(1)).await;
            }
        }
    }
}

/// Whatever goes wrong here is the client's to report.
async fn converse(stream: TcpStream, router: Router, idle: Duration) {
    _ = stream.set_nodelay(true);
    _ = rustix::net::sockopt::set_tcp_user_timeout(&stream, idle.as_millis() as u32);
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(idle)
        .max_buf_size(REQUEST_BYTES)
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(router));
    let mut connection = std::pin::pin!(connection);
    if timeout(CONNECTION_LIFE, connection.as_mut()).await.is_err() {
        connection.as_mut().graceful_shutdown();
        _ = timeout(CONNECTION_LIFE, connection).await;
    }
}

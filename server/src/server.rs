//! The API's threads and connections.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use axum::Router;
use axum::body::{Body, HttpBody};
use axum::http::{Request, Response};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::{Semaphore, oneshot};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use super::access::Access;
use super::connections::{ConnectionId, Connections};
use super::outgoing::{CloseOnDrop, Outgoing};
use super::routes::{self, Hooks};
use super::token::{self, Token};
use super::{ApiError, Live, Source, Tls, lock};

/// The most that a request's line and headers may take.
const REQUEST_BYTES: usize = 16 * 1024;
/// Then a connection is asked to close, and as long again later it is cut, however slowly it reads.
const CONNECTION_LIFE: Duration = Duration::from_secs(120);
/// A connection has at least this long to send its request before a newer one displaces it.
const GRACE: Duration = Duration::from_millis(20);
/// The connections that wait in the kernel to be accepted.
const BACKLOG: u32 = 4096;
/// How long one that has sent nothing waits there.
const DEFER_SECONDS: i32 = 3;
/// Queries give way to everything else in the agent.
const NICENESS: i32 = 10;

#[derive(Clone, Debug)]
pub struct Settings {
    pub listen: SocketAddr,
    /// By default `token` in systemd's state directory, or else in `~/.local/state/madsweep`.
    pub token_file: Option<PathBuf>,
    /// By default `read-token` beside the other, and only on an address beyond loopback.
    pub read_token_file: Option<PathBuf>,
    pub tls: Option<Tls>,
    /// The size of each pool of connections without a token. Four times as many may be open in all.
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
            tls: None,
            connections: 128,
            idle: Duration::from_secs(10),
        }
    }

    /// Fails if the certificate or its key cannot be used.
    pub fn check_tls(&self) -> Result<(), ApiError> {
        (self.tls.iter()).try_for_each(|tls| tls.acceptor().map(drop))
    }

    fn access(&self, port: u16) -> Result<Access, ApiError> {
        let path = self
            .token_file
            .clone()
            .or_else(token::default_path)
            .ok_or_else(|| {
                ApiError::failed(
                    "there is no home directory for the API's token; name a file with --token-file",
                )
            })?;
        let loopback = self.listen.ip().to_canonical().is_loopback();
        let read_path = self
            .read_token_file
            .clone()
            .or_else(|| (!loopback).then(|| path.with_file_name("read-token")));
        let full = Token::provide(&path)?;
        let read_only = read_path.as_deref().map(Token::provide).transpose()?;
        if read_only
            .as_ref()
            .is_some_and(|token| token.header() == full.header())
        {
            return Err(ApiError::failed(
                "the read-only token is the same as the full one; give it a file of its own",
            ));
        }
        tracing::info!("the API's token is in {}", path.display());
        if let Some(path) = read_path {
            tracing::info!("the API's read-only token is in {}", path.display());
        }
        Ok(Access {
            full,
            read_only,
            loopback,
            port,
            has_tls: self.tls.is_some(),
        })
    }
}

/// Serves until it is dropped.
pub struct Server {
    address: SocketAddr,
    has_tls: bool,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Server {
    /// The threads inherit the caller's CPUs, so call this from one that is not pinned.
    pub fn spawn(settings: Settings, live: Arc<Live>, hooks: Hooks) -> Result<Server, ApiError> {
        Server::start(settings, Source::Memory(live), Some(hooks))
    }

    /// Serves the pages, and the routes that only read.
    pub fn spawn_for_store(settings: Settings, store: Source) -> Result<Server, ApiError> {
        Server::start(settings, store, None)
    }

    fn start(settings: Settings, source: Source, hooks: Option<Hooks>) -> Result<Server, ApiError> {
        let tls = settings.tls.as_ref().map(Tls::acceptor).transpose()?;
        let has_tls = tls.is_some();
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
        let listener = runtime.block_on(async { bind(listen) }).map_err(cannot)?;
        let address = listener.local_addr().map_err(cannot)?;
        let access = Arc::new(settings.access(address.port())?);
        let shared = Arc::new(Shared {
            router: TowerToHyperService::new(routes::router(source, hooks, Arc::clone(&access))),
            access,
            tls,
            connections: Arc::new(Mutex::new(Connections::new(settings.connections))),
        });
        let (stop, stopped) = oneshot::channel();
        let serve = move || {
            runtime.spawn(accept(listener, shared, settings));
            _ = runtime.block_on(stopped);
            runtime.shutdown_timeout(Duration::from_secs(1));
        };
        let thread = std::thread::Builder::new()
            .name("api".to_owned())
            .spawn(serve)
            .map_err(cannot)?;
        Ok(Server {
            address,
            has_tls,
            running: Some((stop, thread)),
        })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn url(&self) -> String {
        let scheme = if self.has_tls { "https" } else { "http" };
        format!("{scheme}://{}", self.address)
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

fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() {
        TcpSocket::new_v4()?
    } else {
        TcpSocket::new_v6()?
    };
    socket.set_reuseaddr(true)?;
    defer_accept(&socket)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// Has the kernel keep a new connection until its request begins to arrive, or for a few seconds. Without
/// that, a thousand clients that connect at once would displace each other before they had asked.
#[allow(unsafe_code, reason = "neither std, tokio nor rustix sets this option")]
fn defer_accept(socket: &TcpSocket) -> io::Result<()> {
    let seconds: libc::c_int = DEFER_SECONDS;
    // SAFETY: the descriptor is open, and the pointer and length are those of `seconds`.
    let result = unsafe {
        libc::setsockopt(
            socket.as_raw_fd(),
            libc::IPPROTO_TCP,
            libc::TCP_DEFER_ACCEPT,
            (&raw const seconds).cast(),
            size_of_val(&seconds) as libc::socklen_t,
        )
    };
    if result == 0 {
        Ok(())
    } else {
        Err(io::Error::last_os_error())
    }
}

struct Shared {
    router: TowerToHyperService<Router>,
    access: Arc<Access>,
    tls: Option<TlsAcceptor>,
    connections: Arc<Mutex<Connections<CloseOnDrop>>>,
}

async fn accept(listener: TcpListener, shared: Arc<Shared>, settings: Settings) {
    // The two pools cannot take all of these, so only clients with a token can make others wait.
    let places = Arc::new(Semaphore::new(4 * settings.connections));
    for id in 0.. {
        let Ok(place) = Arc::clone(&places).acquire_owned().await else {
            return;
        };
        let (stream, peer) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                tracing::warn!("the API cannot accept a connection: {error}");
                sleep(Duration::from_secs(1)).await;
                continue;
            }
        };
        let displaced_since = lock(&shared.connections).next_displaced_since();
        if let Some(wait) = displaced_since.and_then(|since| GRACE.checked_sub(since.elapsed())) {
            sleep(wait).await;
        }
        let theirs = Arc::clone(&shared);
        // The runtime has one thread, so the task does not start before it is in the table.
        let task = tokio::spawn(async move {
            converse(stream, id, &theirs, settings.idle).await;
            lock(&theirs.connections).closed(id);
            drop(place);
        });
        lock(&shared.connections).opened(
            id,
            peer.ip(),
            CloseOnDrop(task.abort_handle()),
            Instant::now(),
        );
        // Requests that have arrived are read before more connections are let in.
        tokio::task::yield_now().await;
    }
}

/// Whatever goes wrong here is the client's to report.
async fn converse(stream: TcpStream, id: ConnectionId, shared: &Arc<Shared>, idle: Duration) {
    _ = stream.set_nodelay(true);
    _ = rustix::net::sockopt::set_tcp_user_timeout(&stream, idle.as_millis() as u32);
    match &shared.tls {
        None => speak_http(stream, id, shared, idle).await,
        Some(tls) => {
            if let Ok(Ok(stream)) = timeout(idle, tls.accept(stream)).await {
                speak_http(stream, id, shared, idle).await;
            }
        }
    }
}

async fn speak_http(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    id: ConnectionId,
    shared: &Arc<Shared>,
    idle: Duration,
) {
    let shared = Arc::clone(shared);
    let service = service_fn(move |request| answer(request, id, Arc::clone(&shared)));
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(idle)
        .max_buf_size(REQUEST_BYTES)
        .serve_connection(TokioIo::new(stream), service);
    let mut connection = std::pin::pin!(connection);
    if timeout(CONNECTION_LIFE, connection.as_mut()).await.is_err() {
        connection.as_mut().graceful_shutdown();
        _ = timeout(CONNECTION_LIFE, connection).await;
    }
}

async fn answer(
    mut request: Request<Incoming>,
    id: ConnectionId,
    shared: Arc<Shared>,
) -> Result<Response<Body>, axum::Error> {
    let has_token = shared.access.knows(request.headers());
    let outgoing = Outgoing::begin(id, has_token, &shared.connections);
    request.extensions_mut().insert(Arc::clone(&outgoing));
    let response = shared
        .router
        .call(request)
        .await
        .unwrap_or_else(|never: Infallible| match never {});
    // An answer that is sent while it is made counts its own pieces.
    if response.body().size_hint().exact().is_none() {
        return Ok(response);
    }
    let (head, body) = response.into_parts();
    // Any other is in memory already, so this copies nothing.
    let bytes = axum::body::to_bytes(body, usize::MAX).await?;
    Ok(Response::from_parts(head, outgoing.piece(bytes).into()))
}

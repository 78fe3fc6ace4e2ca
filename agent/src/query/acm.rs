//! Asking ibacm, the daemon that resolves addresses and routes for the programs on a host.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{IpAddr, Ipv4Addr, TcpStream};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;
use std::{fmt, fs};

use mad_codec::acm::{self, Endpoint, Header, Request, status};

const TIMEOUT: Duration = Duration::from_secs(5);
/// The name that ibacm uses now comes first, and then that of its older releases.
const SOCKETS: [&str; 2] = ["/run/ibacm-unix.sock", "/run/ibacm.sock"];
const PORT_FILES: [&str; 2] = ["/run/ibacm-tcp.port", "/run/ibacm.port"];

/// An endpoint's index from 1, or `None` for the service's totals; a counter's name; and its value.
pub type Reading = (Option<u32>, String, u64);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Server {
    /// Wherever this host's ibacm says that it listens.
    #[default]
    Local,
    Socket(PathBuf),
    /// On the loopback interface.
    Port(u16),
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Server::Local => write!(f, "{} or the port in {}", SOCKETS[0], PORT_FILES[0]),
            Server::Socket(path) => path.display().fmt(f),
            Server::Port(port) => write!(f, "{}:{port}", Ipv4Addr::LOCALHOST),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot reach ibacm at {0}: {1}; start it, or say where it listens")]
    Unreachable(Server, io::Error),
    #[error("ibacm did not answer within {} s", TIMEOUT.as_secs())]
    Silent,
    #[error("ibacm closed the connection; its log may say why")]
    Closed,
    #[error("the connection to ibacm failed: {0}")]
    Lost(io::Error),
    #[error("the reply is not in ibacm's format; check that it is ibacm that listens there")]
    Malformed,
    #[error("ibacm refused the request with status {0}; its log may say why")]
    Refused(u8),
    #[error("ibacm has no endpoint {0}; `madsweep acm endpoints` lists those of the active ports")]
    NoEndpoint(String),
    #[error(
        "ibacm cannot be asked about endpoint {0}, which has no address of its own; give it one in ibacm_addr.cfg"
    )]
    NoAddress(u32),
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Error {
        match error.kind() {
            ErrorKind::WouldBlock | ErrorKind::TimedOut => Error::Silent,
            ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe => {
                Error::Closed
            }
            _ => Error::Lost(error),
        }
    }
}

trait Stream: Read + Write + Send {}
impl<S: Read + Write + Send> Stream for S {}

impl Server {
    fn connect(&self) -> io::Result<Box<dyn Stream>> {
        match self {
            Server::Socket(path) => {
                let stream = UnixStream::connect(path)?;
                stream.set_read_timeout(Some(TIMEOUT))?;
                Ok(Box::new(stream))
            }
            Server::Port(port) => {
                let stream =
                    TcpStream::connect_timeout(&(Ipv4Addr::LOCALHOST, *port).into(), TIMEOUT)?;
                stream.set_read_timeout(Some(TIMEOUT))?;
                Ok(Box::new(stream))
            }
            Server::Local => Server::Socket(SOCKETS[0].into())
                .connect()
                .or_else(|error| {
                    let port = |file: &&str| fs::read_to_string(file).ok()?.trim().parse().ok();
                    let mut others = PORT_FILES
                        .iter()
                        .filter_map(port)
                        .map(Server::Port)
                        .chain([Server::Socket(SOCKETS[1].into())]);
                    others.find_map(|server| server.connect().ok()).ok_or(error)
                }),
        }
    }
}

/// A connection to ibacm. After an error a reply may be left half read, so connect again.
pub struct Client {
    stream: Box<dyn Stream>,
    tid: u64,
}

impl Client {
    pub fn connect(server: &Server) -> Result<Client, Error> {
        Ok(Client {
            stream: server
                .connect()
                .map_err(|error| Error::Unreachable(server.clone(), error))?,
            tid: 0,
        })
    }

    /// The reply's header and body; `None` if there is no such endpoint.
    fn ask(&mut self, request: Request<'_>) -> Result<Option<(Header, Vec<u8>)>, Error> {
        self.tid += 1;
        let Some(message) = request.encode(self.tid) else {
            return Ok(None);
        };
        // ibacm hangs up unless one read gives it the whole request.
        self.stream.write_all(&message)?;
        let mut start = [0; Header::BYTES];
        self.stream.read_exact(&mut start)?;
        let expected = (acm::VERSION, message[1] | acm::REPLY, self.tid);
        let header = Header::decode(&start)
            .filter(|header| (header.version, header.opcode, header.tid) == expected);
        let header = header.ok_or(Error::Malformed)?;
        let mut body = vec![
            0;
            usize::from(header.length)
                .checked_sub(Header::BYTES)
                .ok_or(Error::Malformed)?
        ];
        self.stream.read_exact(&mut body)?;
        match header.status {
            status::OK => Ok(Some((header, body))),
            status::INVALID | status::BAD_SOURCE => Ok(None),
            status => Err(Error::Refused(status)),
        }
    }

    fn readings(
        &mut self,
        index: Option<u32>,
        request: Request<'_>,
    ) -> Result<Option<Vec<Reading>>, Error> {
        let Some((header, body)) = self.ask(request)? else {
            return Ok(None);
        };
        let counters = acm::counters(&header, &body).ok_or(Error::Malformed)?;
        Ok(Some(
            counters
                .into_iter()
                .map(|(name, value)| (index, name, value))
                .collect(),
        ))
    }

    /// Every endpoint, in the order of their indices.
    pub fn endpoints(&mut self) -> Result<Vec<Endpoint>, Error> {
        let mut endpoints = Vec::new();
        for index in 1..=u8::MAX {
            let Some((_, body)) = self.ask(Request::Endpoint(index))? else {
                break;
            };
            endpoints.push(Endpoint::decode(&body).ok_or(Error::Malformed)?);
        }
        Ok(endpoints)
    }

    pub fn totals(&mut self) -> Result<Vec<Reading>, Error> {
        self.readings(None, Request::Totals)?
            .ok_or(Error::Refused(status::INVALID))
    }

    /// The counters of the last of `endpoints`. When asked by index, ibacm may answer with another
    /// endpoint's counters or with none. So this asks by an address that no earlier endpoint has.
    fn counters_of_last(&mut self, endpoints: &[Endpoint]) -> Result<Vec<Reading>, Error> {
        let index = endpoints.len() as u32;
        let (last, earlier) = endpoints
            .split_last()
            .ok_or(Error::NoEndpoint(index.to_string()))?;
        let request = match last
            .addresses
            .iter()
            .find(|address| !earlier.iter().any(|other| has_address(other, address)))
        {
            Some(address) => Request::CountersOf(address),
            // If every endpoint's port number equals this index, ibacm's lookup by index is right.
            None if endpoints.iter().all(|each| u32::from(each.port) == index) => {
                Request::CountersAt(index as u8)
            }
            None => return Err(Error::NoAddress(index)),
        };
        self.readings(Some(index), request)?
            .ok_or(Error::NoEndpoint(index.to_string()))
    }

    pub fn by_index(&mut self, index: u32) -> Result<Vec<Reading>, Error> {
        let endpoints = self.endpoints()?;
        self.counters_of_last(
            endpoints
                .get(..index as usize)
                .ok_or(Error::NoEndpoint(index.to_string()))?,
        )
    }

    /// The counters of the first endpoint that has this name or IP address.
    pub fn by_source(&mut self, address: &str) -> Result<Vec<Reading>, Error> {
        let missing = || Error::NoEndpoint(format!("with the address {address:?}"));
        let index = (1..)
            .zip(self.endpoints()?)
            .find(|(_, endpoint)| has_address(endpoint, address))
            .ok_or_else(missing)?
            .0;
        self.readings(Some(index), Request::CountersOf(address))?
            .ok_or_else(missing)
    }

    /// Every endpoint's counters, and why any endpoint is left out.
    pub fn of_each_endpoint(&mut self) -> Result<(Vec<Reading>, Vec<Error>), Error> {
        let endpoints = self.endpoints()?;
        let mut readings = Vec::new();
        let mut left_out = Vec::new();
        for count in 1..=endpoints.len() {
            match self.counters_of_last(&endpoints[..count]) {
                Err(error @ (Error::NoAddress(_) | Error::NoEndpoint(_))) => left_out.push(error),
                result => readings.extend(result?),
            }
        }
        Ok((readings, left_out))
    }

    /// The service's totals, and then the counters of each endpoint that can be asked about.
    pub fn all_counters(&mut self) -> Result<Vec<Reading>, Error> {
        Ok([self.totals()?, self.of_each_endpoint()?.0].concat())
    }
}

/// Compares as ibacm does: names in either case, and IP addresses by value.
fn has_address(endpoint: &Endpoint, address: &str) -> bool {
    let ip = address.parse::<IpAddr>().ok();
    endpoint
        .addresses
        .iter()
        .any(|each| each.eq_ignore_ascii_case(address) || ip.is_some() && each.parse().ok() == ip)
}

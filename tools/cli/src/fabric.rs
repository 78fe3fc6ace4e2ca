//! The flags that say which fabric to talk to.

use std::os::unix::net::UnixStream;
use std::str::FromStr;
use std::sync::Arc;

use agent::transport::{Endpoint, Io};
use anyhow::{Result, anyhow};
use sim::{Fabric, Scenario};

use crate::Usage;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FabricSpec {
    Host {
        device: Option<String>,
        port: Option<u8>,
        verbs: bool,
    },
    Ibsim(Option<String>),
    Sim(String),
}

impl FromStr for FabricSpec {
    type Err = String;

    fn from_str(text: &str) -> Result<FabricSpec, String> {
        let (kind, rest) = text.split_once(':').unwrap_or((text, ""));
        let given = |text: &str| (!text.is_empty()).then(|| text.to_owned());
        match kind.to_ascii_lowercase().as_str() {
            kind @ ("umad" | "verbs") => {
                let (device, port) = rest.split_once(':').unwrap_or((rest, ""));
                let number = |port: String| {
                    port.parse()
                        .map_err(|_| format!("{port:?} is not a port number"))
                };
                Ok(FabricSpec::Host {
                    device: given(device),
                    port: given(port).map(number).transpose()?,
                    verbs: kind == "verbs",
                })
            }
            "ibsim" => Ok(FabricSpec::Ibsim(given(rest))),
            "sim" if !rest.is_empty() => Ok(FabricSpec::Sim(rest.to_owned())),
            _ => Err(
                "write umad[:DEVICE[:PORT]], verbs[:DEVICE[:PORT]], ibsim[:SOCKNAME] or sim:SPEC, \
                 as in sim:fat-tree:8"
                    .to_owned(),
            ),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum IoChoice {
    Uring,
    Poll,
}

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Fabric")]
pub struct FabricArgs {
    /// umad[:DEVICE[:PORT]], verbs[:DEVICE[:PORT]], ibsim[:SOCKNAME] or sim:SPEC [default: umad, on the first active port]
    ///
    /// SPEC is fat-tree:K, opa-fat-tree:K, rail-tree:RxGxH, dragonfly:A, torus:XxYxZ, a file from
    /// ibnetdiscover, an ibdiagnet2.db_csv, or a scenario .toml.
    #[arg(long, value_name = "FABRIC")]
    pub fabric: Option<FabricSpec>,
    /// The local adapter
    #[arg(short = 'C', long = "ca", alias = "Ca", value_name = "DEVICE")]
    ca: Option<String>,
    /// The local adapter's port
    #[arg(short = 'P', long = "ca-port", alias = "Port", value_name = "PORT")]
    ca_port: Option<u8>,
    /// How to drive the descriptors [default: uring from Linux 5.16 where it is allowed, else poll]
    #[arg(long, ignore_case = true)]
    io: Option<IoChoice>,
}

impl FabricArgs {
    /// Whether any flag names a fabric or a local adapter.
    pub fn is_given(&self) -> bool {
        self.fabric.is_some() || self.ca.is_some() || self.ca_port.is_some()
    }

    pub fn io(&self) -> Option<Io> {
        self.io.map(|io| match io {
            IoChoice::Uring => Io::Uring,
            IoChoice::Poll => Io::Poll,
        })
    }

    /// Where the fabric is. A simulated one starts here, on a thread of its own.
    pub fn endpoint(&self) -> Result<Endpoint> {
        match self.fabric.clone().unwrap_or(FabricSpec::Host {
            device: None,
            port: None,
            verbs: false,
        }) {
            FabricSpec::Host {
                device,
                port,
                verbs,
            } => Ok(Endpoint::Host {
                device: self.ca.clone().or(device),
                port: self.ca_port.or(port),
                verbs,
            }),
            _ if self.ca.is_some() || self.ca_port.is_some() => Err(Usage(
                "-C and -P choose a local adapter, so they go only with --fabric umad or verbs"
                    .into(),
            )
            .into()),
            FabricSpec::Ibsim(sockname) => Ok(Endpoint::Ibsim {
                sockname: sockname
                    .or(std::env::var("IBSIM_SOCKNAME").ok())
                    .unwrap_or(mad_codec::ibsim::DEFAULT_SOCKNAME.to_owned()),
                host: std::env::var("SIM_HOST").unwrap_or_default(),
            }),
            FabricSpec::Sim(spec) => simulate(&Scenario::load(&spec)?),
        }
    }
}

/// Runs `scenario` until the endpoint and all that was opened from it are dropped.
pub fn simulate(scenario: &Scenario) -> Result<Endpoint> {
    let failed = |error: std::io::Error| anyhow!("cannot start the simulator: {error}");
    let (ours, theirs) = UnixStream::pair().map_err(failed)?;
    let fabric = Fabric::new(scenario);
    let guid = fabric.node_info(fabric.local()).port_guid;
    let serve = move || {
        if let Err(error) = sim::serve_stream(fabric, theirs) {
            tracing::error!("the simulator stopped: {error}");
        }
    };
    std::thread::Builder::new()
        .name("simulator".into())
        .spawn(serve)
        .map_err(failed)?;
    Ok(Endpoint::Stream {
        socket: Arc::new(ours),
        receive_queue: scenario.receive_queue(),
        technology: scenario.technology(),
        guid,
    })
}

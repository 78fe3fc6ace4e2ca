//! The flags of the commands that serve HTTP.

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;

use anyhow::{Result, bail};
use server::{Settings, Tls};

use crate::Usage;

#[derive(Clone, clap::Args)]
pub struct AccessArgs {
    /// Where the API's token is kept; it is made if need be [default: in the user's state directory]
    #[arg(long, value_name = "FILE", help_heading = "Access")]
    token_file: Option<PathBuf>,
    /// Likewise a token that can only read [default: beside the other, on an address beyond loopback]
    #[arg(long, value_name = "FILE", help_heading = "Access")]
    read_token_file: Option<PathBuf>,
    /// Speak HTTPS, with the certificate and its chain in this PEM file
    #[arg(long, value_name = "FILE", help_heading = "Access")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key, in PEM
    #[arg(long, value_name = "FILE", help_heading = "Access")]
    tls_key: Option<PathBuf>,
}

impl AccessArgs {
    pub fn settings(&self, listen: SocketAddr) -> Result<Settings> {
        let tls = match (self.tls_cert.clone(), self.tls_key.clone()) {
            (Some(certificate), Some(key)) => Some(Tls { certificate, key }),
            (None, None) => None,
            _ => bail!(Usage("give both --tls-cert and --tls-key".to_owned())),
        };
        Ok(Settings {
            token_file: self.token_file.clone(),
            read_token_file: self.read_token_file.clone(),
            tls,
            ..Settings::new(listen)
        })
    }
}

pub fn address(text: &str) -> Result<SocketAddr, String> {
    let found = text
        .to_socket_addrs()
        .ok()
        .and_then(|mut addresses| addresses.next());
    found.ok_or_else(|| "write an address and a port, as in 127.0.0.1:9315".to_owned())
}

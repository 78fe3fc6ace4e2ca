//! The server's certificate and key.

use std::path::PathBuf;
use std::sync::Arc;

use rustls::ServerConfig;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;

use super::ApiError;

/// Two files in PEM, which may be the same one.
#[derive(Clone, Debug)]
pub struct Tls {
    /// The server's certificate, and then any that lead to its authority.
    pub certificate: PathBuf,
    pub key: PathBuf,
}

impl Tls {
    pub(super) fn acceptor(&self) -> Result<TlsAcceptor, ApiError> {
        let chain = CertificateDer::pem_file_iter(&self.certificate)
            .and_then(Iterator::collect::<Result<Vec<_>, _>>)
            .and_then(|chain| match chain[..] {
                [] => Err(pem::Error::NoItemsFound),
                _ => Ok(chain),
            })
            .map_err(|error| {
                ApiError::failed(format!(
                    "cannot read a certificate from {}: {error}; --tls-cert takes a file in PEM",
                    self.certificate.display()
                ))
            })?;
        let key = PrivateKeyDer::from_pem_file(&self.key).map_err(|error| {
            ApiError::failed(format!(
                "cannot read a private key from {}: {error}; --tls-key takes a file in PEM, without a passphrase",
                self.key.display()
            ))
        })?;
        #[allow(
            deprecated,
            reason = "ring has no post-quantum key exchange, but is far lighter to build"
        )]
        let crypto = Arc::new(rustls::crypto::ring::default_provider());
        let config = ServerConfig::builder_with_provider(crypto)
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
            .map_err(|error| {
                ApiError::failed(format!(
                    "cannot use the certificate {} with the key {}: {error}; check that they belong together",
                    self.certificate.display(),
                    self.key.display()
                ))
            })?;
        Ok(TlsAcceptor::from(Arc::new(config)))
    }
}

//! The certificates for an `https` collector, checked at the start and not at the first export.

use std::sync::Arc;

use rustls::RootCertStore;
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use ureq::http::Uri;
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig};

use super::settings::{Given, SettingsError};

/// The authorities that this host trusts, if `url` is one that needs any.
pub fn system_roots(url: &Uri) -> Result<RootCerts, String> {
    if url.scheme_str() != Some("https") {
        return Ok(RootCerts::new_with_certs(&[]));
    }
    let found = rustls_native_certs::load_native_certs();
    if found.certs.is_empty() {
        let cause = found
            .errors
            .first()
            .map_or(String::new(), |error| format!(" ({error})"));
        return Err(format!(
            "this host trusts no certificate authority{cause}; install ca-certificates, or name a PEM file in \
             SSL_CERT_FILE"
        ));
    }
    Ok(RootCerts::new_with_certs(&for_ureq(&found.certs)))
}

/// Each argument after `url` names a PEM file.
pub(super) fn config(
    url: &Uri,
    authorities: Option<Given>,
    certificate: Option<Given>,
    key: Option<Given>,
) -> Result<TlsConfig, SettingsError> {
    let roots = match authorities {
        Some(file) => roots(&file)?,
        None => system_roots(url).map_err(|problem| SettingsError {
            name: "OTLP over https".into(),
            problem,
        })?,
    };
    let client = match (certificate, key) {
        (Some(certificate), Some(key)) => Some(client(&certificate, &key)?),
        (Some(alone), None) => {
            return Err(alone.refuse("set OTEL_EXPORTER_OTLP_CLIENT_KEY as well"));
        }
        (None, Some(alone)) => {
            return Err(alone.refuse("set OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE as well"));
        }
        (None, None) => None,
    };
    let builder = TlsConfig::builder().unversioned_rustls_crypto_provider(Arc::new(provider()));
    Ok(builder.root_certs(roots).client_cert(client).build())
}

#[allow(
    deprecated,
    reason = "ring has no post-quantum key exchange, but is far lighter to build"
)]
fn provider() -> CryptoProvider {
    ring::default_provider()
}

fn roots(file: &Given) -> Result<RootCerts, SettingsError> {
    let certificates = certificates(file)?;
    match RootCertStore::empty().add_parsable_certificates(certificates.iter().cloned()) {
        (0, _) => Err(file.refuse(format!("no certificate in {} is valid", file.value))),
        _ => Ok(RootCerts::new_with_certs(&for_ureq(&certificates))),
    }
}

fn client(certificate: &Given, key: &Given) -> Result<ClientCert, SettingsError> {
    let chain = certificates(certificate)?;
    let pem = read(key)?;
    let no_key = || {
        key.refuse(format!(
            "{} has no private key in PEM without a passphrase",
            key.value
        ))
    };
    // ureq panics on a pair that rustls refuses.
    let der = PrivateKeyDer::from_pem_slice(&pem).map_err(|_| no_key())?;
    CertifiedKey::from_der(chain.clone(), der, &provider()).map_err(|error| {
        key.refuse(format!(
            "{} does not go with {}: {error}",
            key.value, certificate.value
        ))
    })?;
    Ok(ClientCert::new_with_certs(
        &for_ureq(&chain),
        PrivateKey::from_pem(&pem).map_err(|_| no_key())?,
    ))
}

fn certificates(file: &Given) -> Result<Vec<CertificateDer<'static>>, SettingsError> {
    let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&read(file)?).collect();
    let none = || {
        file.refuse(format!(
            "{} has no certificate in PEM, or a damaged one",
            file.value
        ))
    };
    all.ok().filter(|all| !all.is_empty()).ok_or_else(none)
}

fn for_ureq(certificates: &[CertificateDer<'_>]) -> Vec<Certificate<'static>> {
    certificates
        .iter()
        .map(|der| Certificate::from_der(der).to_owned())
        .collect()
}

fn read(file: &Given) -> Result<Vec<u8>, SettingsError> {
    if file.value.contains("-----BEGIN") {
        return Err(file.refuse("give the path of a PEM file, not its contents"));
    }
    let bytes = std::fs::read(&file.value)
        .map_err(|e| file.refuse(format!("cannot read {}: {e}", file.value)))?;
    Ok(bytes
        .strip_prefix("\u{feff}".as_bytes())
        .unwrap_or(&bytes)
        .to_vec())
}

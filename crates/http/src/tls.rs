//! Whom to trust, and how to prove who we are.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use rustls::{ClientConfig, RootCertStore};
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig};

use crate::error::{Result, error};

/// Files in PEM. The default trusts what the system trusts.
#[derive(Default)]
pub struct TlsFiles {
    /// The authorities to trust instead of the system's.
    pub authorities: Option<PathBuf>,
    /// The client's own certificate.
    pub certificate: Option<PathBuf>,
    /// Without it, the key is in the certificate's file.
    pub key: Option<PathBuf>,
}

impl TlsFiles {
    /// Whether the user has named any.
    pub fn are_given(&self) -> bool {
        self.authorities.is_some() || self.certificate.is_some() || self.key.is_some()
    }

    /// Reads the files as they are now.
    pub(crate) fn load(&self) -> Result<TlsConfig> {
        let provider = provider();
        let identity = match (&self.certificate, &self.key) {
            (Some(chain), key) => Some(identity(chain, key.as_ref().unwrap_or(chain), &provider)?),
            (None, Some(key)) => {
                return Err(error!("the client key {} needs its certificate", key.display()));
            }
            (None, None) => None,
        };
        let roots = match &self.authorities {
            Some(path) => authorities(path)?,
            None => rustls_native_certs::load_native_certs().certs,
        };
        // A bare container has no store, so it gets Mozilla's, which is built in.
        let roots = match roots.as_slice() {
            [] => RootCerts::WebPki,
            roots => RootCerts::new_with_certs(&for_ureq(roots)),
        };
        let builder = TlsConfig::builder().unversioned_rustls_crypto_provider(provider);
        Ok(builder.root_certs(roots).client_cert(identity).build())
    }
}

/// The same authorities and the same identity, for a connection that ureq does not make.
pub(crate) fn for_rustls(
    config: &TlsConfig,
) -> std::result::Result<Arc<ClientConfig>, rustls::Error> {
    let der = |certificate: &Certificate<'_>| CertificateDer::from(certificate.der().to_vec());
    let mut roots = RootCertStore::empty();
    match config.root_certs() {
        RootCerts::Specific(all) => drop(roots.add_parsable_certificates(all.iter().map(der))),
        _ => roots.extend(webpki_roots::TLS_SERVER_ROOTS.iter().cloned()),
    }
    let builder = ClientConfig::builder_with_provider(provider());
    let builder = builder.with_safe_default_protocol_versions()?.with_root_certificates(roots);
    let Some(identity) = config.client_cert() else {
        return Ok(Arc::new(builder.with_no_client_auth()));
    };
    let key = PrivateKeyDer::try_from(identity.private_key().der().to_vec());
    let key = key.map_err(|why| rustls::Error::General(why.to_owned()))?;
    builder.with_client_auth_cert(identity.certs().iter().map(der).collect(), key).map(Arc::new)
}

fn provider() -> Arc<CryptoProvider> {
    #[allow(deprecated, reason = "the other provider needs CMake")]
    Arc::new(rustls::crypto::ring::default_provider())
}

fn authorities(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let all = certificates(path)?;
    match RootCertStore::empty().add_parsable_certificates(all.iter().cloned()) {
        (0, _) => Err(error!("no certificate in {} can be used", path.display())),
        _ => Ok(all),
    }
}

fn identity(chain: &Path, key: &Path, provider: &CryptoProvider) -> Result<ClientCert> {
    let (certificates, pem) = (certificates(chain)?, read(key)?);
    // A parser's own error could quote the key.
    let no_key = || error!("{} holds no unencrypted private key in PEM", key.display());
    let der = PrivateKeyDer::from_pem_slice(&pem).map_err(|_| no_key())?;
    // ureq panics on a pair that rustls refuses.
    CertifiedKey::from_der(certificates.clone(), der, provider).map_err(|cause| {
        error!("cannot use the key {} with {}: {cause}", key.display(), chain.display())
    })?;
    let key = PrivateKey::from_pem(&pem).map_err(|_| no_key())?;
    Ok(ClientCert::new_with_certs(&for_ureq(&certificates), key))
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    match CertificateDer::pem_slice_iter(&read(path)?).collect::<std::result::Result<Vec<_>, _>>() {
        Ok(all) if !all.is_empty() => Ok(all),
        _ => Err(error!("{} holds no certificate in PEM", path.display())),
    }
}

fn for_ureq(certificates: &[CertificateDer<'_>]) -> Vec<Certificate<'static>> {
    certificates.iter().map(|der| Certificate::from_der(der).to_owned()).collect()
}

fn read(path: &Path) -> Result<Vec<u8>> {
    let bytes = std::fs::read(path);
    let bytes = bytes.map_err(|cause| error!("cannot read {}: {cause}", path.display()))?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
}

//! The one certificate that all nodes of a cluster show, and the only one that they accept.

use std::sync::Arc;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tokio_rustls::rustls::crypto::CryptoProvider;
use tokio_rustls::rustls::crypto::aws_lc_rs::cipher_suite::TLS13_AES_128_GCM_SHA256;
use tokio_rustls::rustls::crypto::aws_lc_rs::default_provider;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::version::TLS13;
use tokio_rustls::rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector};

pub const NAME: &str = "mesh.penstock.invalid";

/// Both are DER. A catalog stores it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Identity {
    certificate: Vec<u8>,
    key: Vec<u8>,
}

impl Identity {
    pub fn generate() -> Result<Identity> {
        let made = rcgen::generate_simple_self_signed([NAME.to_owned()])?;
        Ok(Identity { certificate: made.cert.der().to_vec(), key: made.signing_key.serialize_der() })
    }

    /// Two nodes connect only if they name the same `protocol`.
    pub(crate) fn tls(&self, protocol: &str) -> Result<(TlsConnector, TlsAcceptor)> {
        let provider = Arc::new(CryptoProvider { cipher_suites: vec![TLS13_AES_128_GCM_SHA256], ..default_provider() });
        let (certificate, mut roots) = (CertificateDer::from(self.certificate.clone()), RootCertStore::empty());
        roots.add(certificate.clone())?;
        let (roots, key) = (Arc::new(roots), PrivateKeyDer::Pkcs8(self.key.clone().into()));
        let mut client = ClientConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&[&TLS13])?
            .with_root_certificates(roots.clone())
            .with_client_auth_cert(vec![certificate.clone()], key.clone_key())?;
        let mut server = ServerConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&[&TLS13])?
            .with_client_cert_verifier(WebPkiClientVerifier::builder_with_provider(roots, provider).build()?)
            .with_single_cert(vec![certificate], key)?;
        (client.alpn_protocols, server.alpn_protocols) = (vec![protocol.into()], vec![protocol.into()]);
        Ok((Arc::new(client).into(), Arc::new(server).into()))
    }
}

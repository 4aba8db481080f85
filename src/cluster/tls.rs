//! A client for any certificate that kubectl takes.
//!
//! rustls parses a client's certificate only to check that the key is its own, and cannot parse X.509 version 1, which
//! MicroK8s issues. It leaves the check out for a key that does not show its public half.

use std::cell::Cell;
use std::sync::Arc;

use rustls::crypto::{CryptoProvider, KeyProvider, ring};
use rustls::pki_types::PrivateKeyDer;
use rustls::sign::{Signer, SigningKey};
use rustls::{SignatureAlgorithm, SignatureScheme};

thread_local! {
    /// kube builds its TLS settings itself, from the process's provider.
    static SKIPS_CHECK: Cell<bool> = const { Cell::new(false) };
}

pub fn client(config: kube::Config) -> kube::Result<kube::Client> {
    if CryptoProvider::get_default().is_none() {
        #[expect(deprecated, reason = "it is the provider that kube would choose")]
        let provider = ring::default_provider();
        CryptoProvider { key_provider: &Keys, ..provider }.install_default().ok();
    }
    match kube::Client::try_from(config.clone()) {
        Err(error) if error.to_string().contains("UnsupportedCertVersion") => {
            SKIPS_CHECK.set(true);
            let client = kube::Client::try_from(config);
            SKIPS_CHECK.set(false);
            client
        }
        client => client,
    }
}

#[derive(Debug)]
struct Keys;

impl KeyProvider for Keys {
    fn load_private_key(&self, der: PrivateKeyDer<'static>) -> Result<Arc<dyn SigningKey>, rustls::Error> {
        let key = ring::sign::any_supported_type(&der)?;
        Ok(if SKIPS_CHECK.get() { Arc::new(Unchecked(key)) } else { key })
    }
}

#[derive(Debug)]
struct Unchecked(Arc<dyn SigningKey>);

impl SigningKey for Unchecked {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        self.0.choose_scheme(offered)
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        self.0.algorithm()
    }
}

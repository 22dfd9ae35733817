//! The shared token and the TLS files.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::path::Path;

use datafusion::common::{Result, config_datafusion_err, config_err};
use subtle::ConstantTimeEq;
use tonic::codegen::http::HeaderValue;
use tonic::metadata::MetadataMap;
use tonic::transport::{Certificate, Identity};
use url::{Host, Url};
use uuid::Uuid;

use crate::user_token;

pub(crate) const TOKEN_HEADER: &str = "authorization";
const SCHEME: &str = "Bearer ";
const ACCEPT_PLAIN_TEXT: &str =
    "or accept that with --allow-plain-text or Security::allow_plain_text";

/// The secret that a coordinator and its workers share. Its `Debug` form hides it.
#[derive(Clone)]
pub struct Token(HeaderValue);

impl Token {
    /// The environment variable that [`Self::from_env`] reads.
    pub const VARIABLE: &str = "DFJOIN_TOKEN";

    /// A token of printable ASCII. White space around it is dropped.
    pub fn new(secret: &str) -> Result<Self> {
        Self::parse(secret, "the token")
    }

    /// A token that nobody can guess.
    pub fn random() -> Self {
        let secret = format!("{}{}", Uuid::new_v4().simple(), Uuid::new_v4().simple());
        Self::new(&secret).expect("hex digits are printable")
    }

    /// Reads the token from a file.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let origin = format!("the token in {}", path.display());
        Self::parse(&String::from_utf8_lossy(&read(path)?), &origin)
    }

    /// Reads the token from [`Self::VARIABLE`], if that is set.
    pub fn from_env() -> Result<Option<Self>> {
        let origin = format!("the token in {}", Self::VARIABLE);
        std::env::var_os(Self::VARIABLE)
            .map(|secret| Self::parse(&secret.to_string_lossy(), &origin))
            .transpose()
    }

    /// The secret, to hand to a worker that is being started.
    pub fn expose(&self) -> &str {
        &self.0.to_str().unwrap_or(SCHEME)[SCHEME.len()..]
    }

    fn parse(secret: &str, origin: &str) -> Result<Self> {
        let secret = secret.trim();
        if secret.is_empty() {
            return config_err!("{origin} is empty");
        }
        let header = HeaderValue::try_from(format!("{SCHEME}{secret}")).ok();
        let mut header = header.filter(|_| secret.is_ascii()).ok_or_else(|| {
            config_datafusion_err!("{origin} must be one line of printable ASCII")
        })?;
        header.set_sensitive(true);
        Ok(Self(header))
    }

    pub(crate) fn header(&self) -> HeaderValue {
        self.0.clone()
    }

    /// Fails, with the reason, unless a call with this `metadata` carries the token.
    pub(crate) fn check(&self, metadata: &MetadataMap) -> Result<(), &'static str> {
        let given = metadata.get(TOKEN_HEADER).ok_or("a token is required")?;
        let is_same = given.as_bytes().ct_eq(self.0.as_bytes());
        bool::from(is_same)
            .then_some(())
            .ok_or("the token is wrong")
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Token(..)")
    }
}

/// How the members of a cluster know each other. A worker runs any plan that it is sent, so it always
/// demands a token. Off loopback, it needs [`Self::with_token`] and TLS.
#[derive(Clone, Default)]
pub struct Security {
    pub(crate) token: Option<Token>,
    pub(crate) identity: Option<Identity>,
    authority: Option<Certificate>,
    own_chain: Option<Certificate>,
    allows_plain_text: bool,
}

impl Security {
    /// For one user's workers on loopback. The first of them writes a token to `~/.dfjoin_token`,
    /// which only that user can read, and coordinators find it there. There is no TLS.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sends `token` with every call. A worker also demands it on every call.
    pub fn with_token(mut self, token: Token) -> Self {
        self.token = Some(token);
        self
    }

    /// Makes a worker serve TLS with a certificate chain and its key, both PEM files. Unless
    /// [`Self::with_tls_authority`] says otherwise, other workers are checked against this chain.
    pub fn with_tls(mut self, chain: impl AsRef<Path>, key: impl AsRef<Path>) -> Result<Self> {
        let chain = read_pem(chain.as_ref(), "CERTIFICATE")?;
        let key = read_pem(key.as_ref(), "PRIVATE KEY")?;
        self.identity = Some(Identity::from_pem(&chain, key));
        self.own_chain = Some(Certificate::from_pem(chain));
        Ok(self)
    }

    /// Calls workers over TLS only, and checks them against the certificates in a PEM file.
    pub fn with_tls_authority(mut self, certificates: impl AsRef<Path>) -> Result<Self> {
        let pem = read_pem(certificates.as_ref(), "CERTIFICATE")?;
        self.authority = Some(Certificate::from_pem(pem));
        Ok(self)
    }

    /// Lets a worker listen, and lets workers be called, off loopback without TLS. Whoever can see the
    /// network then sees the token, the keys of shared stores and all rows.
    pub fn allow_plain_text(mut self) -> Self {
        self.allows_plain_text = true;
        self
    }

    /// The token to send to `worker`. The user's own never leaves the machine.
    pub(crate) fn token_for(&self, worker: &Url) -> Result<Option<Token>> {
        match &self.token {
            None if is_on_loopback(worker) => user_token::find(),
            token => Ok(token.clone()),
        }
    }

    pub(crate) fn check_plain_call(&self, worker: &Url) -> Result<()> {
        if !self.allows_plain_text && !is_on_loopback(worker) {
            return config_err!(
                "without TLS, the token and store keys would cross the network to worker {worker} in the clear: give a TLS certificate to check it against, {ACCEPT_PLAIN_TEXT}"
            );
        }
        Ok(())
    }

    pub(crate) fn trusted(&self) -> Option<&Certificate> {
        self.authority.as_ref().or(self.own_chain.as_ref())
    }

    pub(crate) fn check_address(&self, address: SocketAddr) -> Result<()> {
        if is_loopback(address.ip()) {
            return Ok(());
        }
        if self.token.is_none() {
            return config_err!(
                "a worker runs any plan that it is sent, so it listens on {address} only with a token: give it a token file or set {}",
                Token::VARIABLE
            );
        }
        if self.identity.is_none() && !self.allows_plain_text {
            return config_err!(
                "without TLS, the token and store keys would cross the network to {address} in the clear: give the worker a TLS certificate and key, {ACCEPT_PLAIN_TEXT}"
            );
        }
        Ok(())
    }
}

fn is_loopback(address: IpAddr) -> bool {
    address.to_canonical().is_loopback()
}

/// No other name counts, since what it resolves to can change.
pub(crate) fn is_on_loopback(worker: &Url) -> bool {
    match worker.host() {
        Some(Host::Ipv4(address)) => is_loopback(address.into()),
        Some(Host::Ipv6(address)) => is_loopback(address.into()),
        host => host == Some(Host::Domain("localhost")),
    }
}

impl fmt::Debug for Security {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Security")
            .field("token", &self.token)
            .field("tls", &self.trusted().is_some())
            .finish()
    }
}

fn read(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path)
        .map_err(|error| config_datafusion_err!("cannot read {}: {error}", path.display()))
}

fn read_pem(path: &Path, label: &str) -> Result<Vec<u8>> {
    let pem = read(path)?;
    if !String::from_utf8_lossy(&pem).contains(&format!("{label}-----")) {
        return config_err!("{} holds no PEM {}", path.display(), label.to_lowercase());
    }
    Ok(pem)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn off_loopback_a_worker_needs_a_token_and_tls() {
        let (open, closed) = (Security::new(), Security::new().with_token(Token::random()));
        for address in ["127.0.0.1:1", "127.8.8.8:1", "[::1]:1"] {
            assert!(open.check_address(address.parse().unwrap()).is_ok());
        }
        for address in ["0.0.0.0:1", "[::]:1", "192.0.2.1:1", "[::ffff:192.0.2.1]:1"] {
            let address = address.parse().unwrap();
            let error = open.check_address(address).unwrap_err().to_string();
            assert!(error.contains("only with a token"), "{error}");
            let error = closed.check_address(address).unwrap_err().to_string();
            assert!(error.contains("without TLS"), "{error}");
            assert!(
                closed
                    .clone()
                    .allow_plain_text()
                    .check_address(address)
                    .is_ok()
            );
        }
    }

    #[test]
    fn a_token_is_one_line_and_is_never_shown() {
        for bad in ["", " \n", "two\nlines", "sécret"] {
            assert!(Token::new(bad).is_err(), "{bad:?}");
        }
        let token = Token::new(" hunter2\n").unwrap();
        assert_eq!(token.expose(), "hunter2");
        assert!(!format!("{:?}", Security::new().with_token(token)).contains("hunter2"));
    }
}

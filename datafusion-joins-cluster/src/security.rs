//! The shared token and the TLS files.

use std::fmt;
use std::net::SocketAddr;
use std::path::Path;

use datafusion::common::{Result, config_datafusion_err, config_err};
use subtle::ConstantTimeEq;
use tonic::codegen::http::HeaderValue;
use tonic::metadata::MetadataMap;
use tonic::transport::{Certificate, Identity};
use uuid::Uuid;

pub(crate) const TOKEN_HEADER: &str = "authorization";
const SCHEME: &str = "Bearer ";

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

/// How the members of a cluster know each other. A worker runs any plan that it is sent, so without
/// a token it listens on loopback only.
#[derive(Clone, Default)]
pub struct Security {
    pub(crate) token: Option<Token>,
    pub(crate) identity: Option<Identity>,
    authority: Option<Certificate>,
    own_chain: Option<Certificate>,
}

impl Security {
    /// No token and no TLS.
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

    pub(crate) fn trusted(&self) -> Option<&Certificate> {
        self.authority.as_ref().or(self.own_chain.as_ref())
    }

    pub(crate) fn check_address(&self, address: SocketAddr) -> Result<()> {
        if self.token.is_none() && !address.ip().to_canonical().is_loopback() {
            return config_err!(
                "a worker runs any plan that it is sent, so it listens on {address} only with a token: give it a token file or set {}",
                Token::VARIABLE
            );
        }
        Ok(())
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
    fn only_loopback_needs_no_token() {
        let (open, closed) = (Security::new(), Security::new().with_token(Token::random()));
        for address in ["127.0.0.1:1", "127.8.8.8:1", "[::1]:1"] {
            assert!(open.check_address(address.parse().unwrap()).is_ok());
        }
        for address in ["0.0.0.0:1", "[::]:1", "192.0.2.1:1", "[::ffff:192.0.2.1]:1"] {
            let address = address.parse().unwrap();
            let error = open.check_address(address).unwrap_err().to_string();
            assert!(error.contains("only with a token"), "{error}");
            assert!(closed.check_address(address).is_ok());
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

//! The layer in front of the server.

use std::error::Error;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::StreamExt;
use hyper::header::{
    AUTHORIZATION, CONTENT_LENGTH, ETAG, IF_NONE_MATCH, LAST_MODIFIED, TRANSFER_ENCODING,
};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Response, StatusCode};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use s3s::dto::StreamingBlob;
use s3s::service::S3Service;
use s3s::{Body, HttpRequest, HttpResponse};
use tokio::net::{TcpListener, TcpStream};

use crate::GUEST_KEY;

type Failure = Box<dyn Error + Send + Sync>;

/// What a request asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A listing.
    List,
    /// A file's size and version.
    Head,
    /// A file's bytes.
    Get,
    /// A change.
    Write,
}

/// A way to spoil a request.
#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// 503 SlowDown.
    SlowDown,
    /// No answer, for longer than any test waits.
    Stall,
    /// Half of the body, then a closed connection.
    CutOff,
    /// The request takes effect, and is answered with 500.
    LoseReply,
}

/// What a caller is refused.
#[derive(Clone, Copy, Debug)]
pub enum Refusal {
    /// Every request.
    Everything,
    /// HEAD and GET, but not listings.
    Reads,
}

/// An answered request.
#[derive(Clone, Debug)]
pub struct Request {
    /// What it asked for.
    pub kind: Kind,
    /// Its path and query.
    pub target: String,
    /// The size of the answer's body.
    pub bytes: usize,
    /// From its arrival until the answer was ready.
    pub span: std::ops::Range<Instant>,
}

impl Request {
    /// Whether it is of this kind, and its target contains `part`.
    pub fn is(&self, kind: Kind, part: &str) -> bool {
        self.kind == kind && self.target.contains(part)
    }
}

pub enum Upstream {
    InProcess(S3Service),
    Loopback(SocketAddr),
}

#[derive(Default)]
pub struct State {
    pub latency: Duration,
    pub freezes_times: bool,
    pub hides_e_tags: bool,
    pub lacks_conditional_puts: bool,
    pub faults: Vec<(Fault, Kind, String)>,
    pub refusal: Option<Refusal>,
    pub requests: Vec<Request>,
}

pub struct Front {
    upstream: Upstream,
    pub state: Mutex<State>,
}

impl Front {
    pub fn new(upstream: Upstream) -> Self {
        let state = Mutex::default();
        Self { upstream, state }
    }

    pub async fn serve(self: Arc<Self>, listener: std::net::TcpListener) -> Result<(), Failure> {
        listener.set_nonblocking(true)?;
        let listener = TcpListener::from_std(listener)?;
        loop {
            let (socket, _) = listener.accept().await?;
            socket.set_nodelay(true)?;
            let this = self.clone();
            let answer = service_fn(move |request: hyper::Request<hyper::body::Incoming>| {
                this.clone().answer(request.map(Body::from))
            });
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), answer));
        }
    }

    async fn answer(self: Arc<Self>, request: HttpRequest) -> Result<HttpResponse, Failure> {
        let (start, target) = (Instant::now(), request.uri().to_string());
        let kind = match *request.method() {
            Method::GET if target.contains("list-type=") => Kind::List,
            Method::GET => Kind::Get,
            Method::HEAD => Kind::Head,
            _ => Kind::Write,
        };
        let (latency, fault, refusal) = {
            let mut state = self.state.lock();
            let mut faults = state.faults.iter();
            let due = faults.position(|(_, of, part)| *of == kind && target.contains(part));
            (
                state.latency,
                due.map(|at| state.faults.remove(at).0),
                state.refusal,
            )
        };
        if !latency.is_zero() {
            tokio::time::sleep(latency).await;
        }
        let signature = request
            .headers()
            .get(AUTHORIZATION)
            .and_then(|it| it.to_str().ok());
        let is_refused = signature.is_some_and(|it| it.contains(&format!("={GUEST_KEY}/")))
            && refusal.is_some_and(|it| matches!(it, Refusal::Everything) || kind != Kind::List);
        let is_conditional = kind == Kind::Write && request.headers().contains_key(IF_NONE_MATCH);
        let is_unknown = is_conditional && self.state.lock().lacks_conditional_puts;
        let response = match fault {
            _ if is_unknown => error(StatusCode::NOT_IMPLEMENTED, "NotImplemented"),
            _ if is_refused => error(StatusCode::FORBIDDEN, "AccessDenied"),
            Some(Fault::SlowDown) => error(StatusCode::SERVICE_UNAVAILABLE, "SlowDown"),
            Some(Fault::LoseReply) => {
                self.forward(request).await?;
                error(StatusCode::INTERNAL_SERVER_ERROR, "InternalError")
            }
            Some(Fault::Stall) => std::future::pending().await,
            _ => self.disguise(kind, self.forward(request).await?),
        };
        let bytes = if response.status().is_success() {
            response.body().len()
        } else {
            0
        };
        let span = start..Instant::now();
        self.state.lock().requests.push(Request {
            kind,
            target,
            bytes,
            span,
        });
        Ok(match fault {
            Some(Fault::CutOff) => response.map(cut_off),
            _ => response.map(Body::from),
        })
    }

    async fn forward(&self, request: HttpRequest) -> Result<Response<Bytes>, Failure> {
        let response = match &self.upstream {
            Upstream::InProcess(service) => service
                .call(request)
                .await
                .map_err(|error| format!("{error:?}"))?,
            Upstream::Loopback(address) => {
                let socket = TokioIo::new(TcpStream::connect(address).await?);
                let (mut sender, connection) =
                    hyper::client::conn::http1::handshake(socket).await?;
                tokio::spawn(connection);
                sender.send_request(request).await?.map(Body::from)
            }
        };
        let (mut head, mut body) = response.into_parts();
        head.headers.remove(TRANSFER_ENCODING);
        Ok(Response::from_parts(
            head,
            body.store_all_limited(usize::MAX).await?,
        ))
    }

    fn disguise(&self, kind: Kind, mut response: Response<Bytes>) -> Response<Bytes> {
        let state = self.state.lock();
        if state.freezes_times {
            let time = "Thu, 01 Jan 2026 00:00:00 GMT".parse().expect("a header");
            response.headers_mut().insert(LAST_MODIFIED, time);
        }
        if state.hides_e_tags && kind != Kind::Write {
            response.headers_mut().remove(ETAG);
        }
        if kind == Kind::List {
            let mut listing = String::from_utf8_lossy(response.body()).into_owned();
            if state.freezes_times {
                let time = "<LastModified>2026-01-01T00:00:00.000Z</LastModified>";
                listing = replace_elements(&listing, "LastModified", time);
            }
            if state.hides_e_tags {
                listing = replace_elements(&listing, "ETag", "");
            }
            response
                .headers_mut()
                .insert(CONTENT_LENGTH, listing.len().into());
            *response.body_mut() = listing.into();
        }
        response
    }
}

fn replace_elements(xml: &str, name: &str, replacement: &str) -> String {
    let (open, close) = (format!("<{name}>"), format!("</{name}>"));
    let parts = xml
        .split(&open)
        .map(|part| part.split_once(&close).map_or(part, |it| it.1));
    parts.collect::<Vec<_>>().join(replacement)
}

fn error(status: StatusCode, code: &str) -> Response<Bytes> {
    let mut response = Response::new(format!("<Error><Code>{code}</Code></Error>").into());
    *response.status_mut() = status;
    response
}

fn cut_off(body: Bytes) -> Body {
    let half = futures::stream::iter([Ok(body.slice(..body.len() / 2))]);
    let failure = futures::stream::once(async {
        // Lets the first half reach the client.
        tokio::time::sleep(Duration::from_millis(10)).await;
        Err(std::io::Error::other("cut off"))
    });
    StreamingBlob::wrap(half.chain(failure)).into()
}

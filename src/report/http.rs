//! `/metrics`, `/healthz` and `/readyz`, in fixed memory whatever the clients do.
//!
//! A connection first takes a seat, which costs little more than its descriptor. Only once its whole request has
//! arrived does it get hyper's buffers, and from then on nothing depends on the client. When the seats run out, the
//! connection that has dawdled longest gives up its own, so slow clients cannot keep a probe out.

use std::convert::Infallible;
use std::future::poll_fn;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use http::header::{ALLOW, CONTENT_TYPE};
use http::{HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use prometheus_client::encoding::prometheus_text;
use tokio::io::ReadBuf;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::{Notify, Semaphore};
use tokio::time::{sleep, timeout};

use super::Board;
use crate::model::text::printable;

/// Leaves most of the usual 1,024 descriptors to the guard.
const SEATS: usize = 128;
/// How long a connection keeps its seat in a crowd. With `SEATS`, 1,000 idle connections pass in 0.4 s.
const GRACE: Duration = Duration::from_millis(50);
/// Requests answered at once. Each takes two buffers of `MAX_REQUEST_BYTES`.
const ANSWERING: usize = 8;
/// The smallest buffer that hyper accepts.
const MAX_REQUEST_BYTES: usize = 8192;
const REQUEST_DEADLINE: Duration = Duration::from_secs(5);
const ANSWER_DEADLINE: Duration = Duration::from_secs(2);

struct Server {
    board: Arc<Board>,
    seats: Arc<Semaphore>,
    crowded: Notify,
    answering: Semaphore,
}

/// Serves until it is dropped.
pub async fn serve(listener: TcpListener, board: Arc<Board>) {
    let listener = match with_room(listener) {
        Ok(listener) => listener,
        Err(error) => return tracing::error!("cannot serve metrics and health probes: {error}"),
    };
    let seats = Arc::new(Semaphore::new(SEATS));
    let server = Arc::new(Server { board, seats, crowded: Notify::new(), answering: Semaphore::new(ANSWERING) });
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Out of descriptors or buffers, which retrying at once would not cure.
            sleep(GRACE).await;
            continue;
        };
        if server.seats.available_permits() == 0 {
            server.crowded.notify_one();
        }
        let seat = server.seats.clone().acquire_owned().await;
        let server = server.clone();
        tokio::spawn(async move {
            server.attend(stream).await;
            drop(seat);
        });
    }
}

/// With the default backlog, a crowd would make the kernel drop a probe's SYN. And a send buffer that takes the whole
/// page means that a client that never reads holds nothing here.
fn with_room(listener: TcpListener) -> io::Result<TcpListener> {
    let socket = TcpSocket::from_std_stream(OwnedFd::from(listener.into_std()?).into());
    socket.set_send_buffer_size(128 << 10)?;
    socket.listen(2048)
}

impl Server {
    async fn attend(&self, stream: TcpStream) {
        tokio::select! {
            biased;
            arrived = timeout(REQUEST_DEADLINE, request_arrived(&stream)) => {
                if !matches!(arrived, Ok(Ok(()))) {
                    return;
                }
            }
            () = self.crowded_out() => return,
        }
        let _turn = self.answering.acquire().await;
        let service = service_fn(|request| async { Ok::<_, Infallible>(answer(&self.board, request).await) });
        let mut http = http1::Builder::new();
        http.keep_alive(false).half_close(true).max_buf_size(MAX_REQUEST_BYTES);
        // Boxed, so that a waiting connection's task does not carry room for it. Errors here are the client's.
        let _ = Box::pin(timeout(ANSWER_DEADLINE, http.serve_connection(TokioIo::new(stream), service))).await;
    }

    /// `Notify` wakes its oldest waiter first.
    async fn crowded_out(&self) {
        sleep(GRACE).await;
        loop {
            self.crowded.notified().await;
            if self.seats.available_permits() == 0 {
                return;
            }
        }
    }
}

/// Waits until hyper can answer or refuse the request without waiting for more. The bytes stay with the kernel.
async fn request_arrived(stream: &TcpStream) -> io::Result<()> {
    let mut pause = Duration::from_millis(2);
    loop {
        let arrived = poll_fn(|context| {
            let mut buffer = [0; MAX_REQUEST_BYTES];
            let mut head = ReadBuf::new(&mut buffer);
            stream.poll_peek(context, &mut head).map_ok(|_| is_decidable(head.filled()))
        });
        if arrived.await? {
            return Ok(());
        }
        // Peeking leaves the socket readable, so there is no event to wait for.
        sleep(pause).await;
        pause = (pause * 2).min(GRACE * 4);
    }
}

/// The client has hung up, sent too much, or ended its headers. Blank lines before a request do not end it.
fn is_decidable(bytes: &[u8]) -> bool {
    let mut lines = bytes.trim_ascii_start().split_inclusive(|byte| *byte == b'\n');
    matches!(bytes.len(), 0 | MAX_REQUEST_BYTES) || lines.any(|line| matches!(line, b"\r\n" | b"\n"))
}

async fn answer(board: &Board, request: Request<Incoming>) -> Response<Full<Bytes>> {
    if !matches!(*request.method(), Method::GET | Method::HEAD) {
        let mut refusal = plain(StatusCode::METHOD_NOT_ALLOWED, "use GET\n".into());
        refusal.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
        return refusal;
    }
    match request.uri().path() {
        "/metrics" => response(StatusCode::OK, prometheus_text::CONTENT_TYPE, board.metrics_page().await),
        "/healthz" => probe(board.health()),
        "/readyz" => probe(board.readiness()),
        _ => plain(StatusCode::NOT_FOUND, "evictguard serves /metrics, /healthz and /readyz\n".into()),
    }
}

fn probe(result: Result<(), String>) -> Response<Full<Bytes>> {
    match result {
        Ok(()) => plain(StatusCode::OK, "ok\n".into()),
        Err(reason) => plain(StatusCode::SERVICE_UNAVAILABLE, (printable(&reason) + "\n").into()),
    }
}

fn plain(status: StatusCode, body: Bytes) -> Response<Full<Bytes>> {
    response(status, "text/plain; charset=utf-8", body)
}

fn response(status: StatusCode, content_type: &'static str, body: Bytes) -> Response<Full<Bytes>> {
    let mut response = Response::new(Full::new(body));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

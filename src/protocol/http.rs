//! The HTTP endpoints `/metrics` and `/health`.

use std::sync::Arc;
use std::time::Duration;

use hyper::header::CONTENT_TYPE;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use super::login::{Acceptor, accept};

const MAX_CONNECTIONS: usize = 64;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) async fn serve(listener: TcpListener, acceptor: Arc<Acceptor>) {
    let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(permit) = permits.clone().acquire_owned().await {
        let ((stream, _), acceptor) = (accept(&listener).await, acceptor.clone());
        let service = service_fn(move |request: Request<_>| answer(acceptor.clone(), request.uri().path().into()));
        let connection = http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service);
        tokio::spawn(async move { (tokio::time::timeout(REQUEST_TIMEOUT, connection).await.is_ok(), drop(permit)) });
    }
}

async fn answer(acceptor: Arc<Acceptor>, path: String) -> hyper::http::Result<Response<String>> {
    let (status, kind, body) = match path.as_str() {
        "/metrics" => {
            let kind = "application/openmetrics-text; version=1.0.0; charset=utf-8";
            (StatusCode::OK, kind, acceptor.service.metrics_text().await)
        }
        "/health" => {
            let cluster = &acceptor.service.cluster;
            let shards = Vec::from_iter(cluster.shard_ids().map(|id| cluster.shard(id)));
            // One shard that is down must not take every proxy out of its load balancer.
            let (status, state) = match shards.iter().filter(|shard| shard.lease.is_up()).count() {
                _ if acceptor.is_closed() => (StatusCode::SERVICE_UNAVAILABLE, "stopping"),
                0 => (StatusCode::SERVICE_UNAVAILABLE, "down"),
                up => (StatusCode::OK, if up < shards.len() { "degraded" } else { "ok" }),
            };
            let shards = shards.iter().map(|shard| (shard.name(), if shard.lease.is_up() { "up" } else { "down" }));
            (
                status,
                "application/json",
                format!("{}\n", json!({ "status": state, "shards": Value::from_iter(shards) })),
            )
        }
        _ => (StatusCode::NOT_FOUND, "text/plain", "pgweave serves /metrics and /health\n".into()),
    };
    Response::builder().status(status).header(CONTENT_TYPE, kind).body(body)
}

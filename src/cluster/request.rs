//! Single requests, each with a deadline.

use std::time::Duration;

use http::{Method, Request};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::body::Body;
use super::{Cluster, Failure};
use crate::model::text;

/// How long the server may keep silent, where the caller gives no deadline.
pub(super) const PATIENCE: Duration = Duration::from_secs(15);

#[derive(Clone, Copy)]
pub enum Write {
    Create,
    /// A strategic merge patch.
    Patch,
    Delete,
}

impl Cluster {
    /// The object at `path`, such as `/api/v1/nodes/a`, or none if there is no such object.
    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> anyhow::Result<Option<T>> {
        match self.read(path).await {
            Ok(bytes) => Ok(Some(serde_json::from_slice(&bytes).map_err(Failure::garbled)?)),
            Err(failure) if failure.verdict() == crate::model::Verdict::Gone => Ok(None),
            Err(failure) => Err(failure.into()),
        }
    }

    pub(super) async fn read(&self, path: &str) -> Result<Vec<u8>, Failure> {
        self.exchange(Request::get(path).body(Vec::new()).map_err(Failure::garbled)?).await
    }

    /// Returns the server's answer, as JSON text.
    pub async fn write(&self, how: Write, path: &str, body: &Value) -> Result<Vec<u8>, Failure> {
        let (method, media) = match how {
            Write::Create => (Method::POST, "application/json"),
            Write::Patch => (Method::PATCH, "application/strategic-merge-patch+json"),
            Write::Delete => (Method::DELETE, "application/json"),
        };
        let request = Request::builder().method(method).uri(path).header(http::header::CONTENT_TYPE, media);
        self.exchange(request.body(body.to_string().into_bytes()).map_err(Failure::garbled)?).await
    }

    /// Whether these credentials may do this to a core resource in every namespace. None when the server does not
    /// say. Admission is not consulted, so it may still refuse.
    pub async fn may(&self, verb: &str, resource: &str, subresource: &str) -> Option<bool> {
        let review = json!({
            "apiVersion": "authorization.k8s.io/v1",
            "kind": "SelfSubjectAccessReview",
            "spec": {"resourceAttributes": {"verb": verb, "resource": resource, "subresource": subresource}},
        });
        let path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
        let answer = self.write(Write::Create, path, &review).await.ok()?;
        serde_json::from_slice::<Value>(&answer).ok()?["status"]["allowed"].as_bool()
    }

    async fn exchange(&self, request: Request<Vec<u8>>) -> Result<Vec<u8>, Failure> {
        self.within(PATIENCE, async { self.open(request).await?.whole().await }).await
    }

    /// Sends a request and returns the body of a successful answer, unread.
    pub(super) async fn open(&self, request: Request<Vec<u8>>) -> Result<Body<'_>, Failure> {
        let client = self.client().await?;
        let answer = async { client.send(request.map(Into::into)).await.map_err(|error| self.broken(error)) };
        let (head, body) = self.within(PATIENCE, answer).await?.into_parts();
        let body = Body::new(self, body);
        if head.status.is_success() {
            return Ok(body);
        }
        if head.status == http::StatusCode::UNAUTHORIZED {
            self.plugin().inspect(|plugin| plugin.reject());
            self.drop_connections();
        }
        Err(Failure::from_answer(head.status, &body.whole().await?))
    }

    pub(super) async fn within<T>(
        &self,
        deadline: Duration,
        work: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        let late = |_| self.unreachable(format!("no answer within {}", text::duration(deadline.as_millis() as i64)));
        tokio::time::timeout(deadline, work).await.map_err(late)?
    }

    /// Only the innermost of kube's nested errors says what happened.
    pub(super) fn broken(&self, error: kube::Error) -> Failure {
        match error {
            kube::Error::Auth(error) => Failure::Credentials(error.to_string()),
            error => self.unreachable(anyhow::Error::new(error).root_cause().to_string()),
        }
    }

    fn unreachable(&self, cause: String) -> Failure {
        self.drop_connections();
        Failure::Unreachable { server: self.server(), cause }
    }
}

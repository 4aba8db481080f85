//! Why a request did not succeed, and what that means for the caller.

use std::fmt;

use kube::core::Status;

use crate::model::Verdict;

#[derive(Debug)]
pub enum Failure {
    /// The server answered with an error.
    Status(Box<Status>),
    /// No connection, a broken one, or no answer in time.
    Unreachable {
        server: String,
        cause: String,
    },
    Credentials(String),
    /// The request could not be formed, or the answer is not Kubernetes'.
    Garbled(String),
}

impl Failure {
    /// A proxy in front of the server answers errors in its own words.
    pub(super) fn from_answer(code: http::StatusCode, body: &[u8]) -> Self {
        let status = serde_json::from_slice::<Status>(body).ok().filter(|status| !status.message.is_empty());
        let status = status.unwrap_or_else(|| Status::failure(&format!("the API server answered {code}"), ""));
        Self::Status(status.with_code(code.as_u16()).boxed())
    }

    pub(super) fn garbled(cause: impl fmt::Display) -> Self {
        Self::Garbled(cause.to_string())
    }

    /// The HTTP status, if the server answered.
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Status(status) => Some(status.code),
            _ => None,
        }
    }

    /// Whether the server gave this among its causes.
    pub fn is_caused_by(&self, reason: &str) -> bool {
        self.cause(reason).is_some()
    }

    fn cause(&self, reason: &str) -> Option<&String> {
        let Self::Status(status) = self else { return None };
        status.details.as_ref()?.causes.iter().find(|cause| cause.reason == reason).map(|cause| &cause.message)
    }

    /// Whether the same request may well succeed later.
    pub fn is_transient(&self) -> bool {
        self.verdict() == Verdict::Unanswered
    }

    /// Whether admission control turned the request down. A webhook or a policy chooses its own status code, so only
    /// the server's wording tells.
    fn is_admission_denial(&self) -> bool {
        const PHRASES: [&str; 3] = [
            "admission webhook \"",
            // One that fails closed denies everything while it is away.
            "failed calling webhook \"",
            // A ValidatingAdmissionPolicy or a MutatingAdmissionPolicy, with or without its binding's name.
            "' denied request",
        ];
        matches!(self, Self::Status(status) if PHRASES.iter().any(|phrase| status.message.contains(phrase)))
    }

    /// For an eviction or a deletion, where any denial protects the pod as a budget does. To other writes a denial
    /// means what its status code says.
    pub fn removal_verdict(&self) -> Verdict {
        match self {
            _ if self.is_admission_denial() => Verdict::Refused,
            // A server that has just started says this with a 403.
            Self::Status(status) if status.message.ends_with("not yet ready to handle request") => Verdict::Unanswered,
            _ => self.verdict(),
        }
    }

    pub fn verdict(&self) -> Verdict {
        let status = match self {
            Self::Status(status) => status,
            Self::Unreachable { .. } => return Verdict::Unanswered,
            Self::Credentials(_) | Self::Garbled(_) => return Verdict::Failed,
        };
        let details = status.details.as_ref();
        let about_uid = details.is_some_and(|d| d.causes.iter().any(|cause| cause.field == "metadata.uid"));
        match status.code {
            _ if self.is_caused_by("DisruptionBudget") => Verdict::Refused,
            // A budget that is negative, or has too many evictions outstanding.
            403 if details.is_some_and(|d| d.kind == "poddisruptionbudget") => Verdict::Refused,
            500 if status.message.contains("more than one PodDisruptionBudget") => Verdict::Refused,
            403 if self.is_caused_by("NamespaceTerminating") => Verdict::Failed,
            403 => Verdict::Forbidden,
            // A 404 that names no object is about the path.
            404 if details.is_some_and(|d| !d.name.is_empty()) => Verdict::Gone,
            409 if status.message.contains("UID in ") => Verdict::Gone,
            422 if about_uid => Verdict::Gone,
            408 | 409 | 429 | 500.. => Verdict::Unanswered,
            _ => Verdict::Failed,
        }
    }
}

/// Whether the error is a [`Failure`] that may pass by itself.
pub fn is_transient(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(Failure::is_transient)
}

/// How a write came out, with the server's words when it went wrong.
pub(super) fn outcome<T>(result: Result<T, Failure>, judge: fn(&Failure) -> Verdict) -> (Verdict, String) {
    match result {
        Ok(_) => (Verdict::Done, String::new()),
        Err(failure) => (judge(&failure), failure.to_string()),
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Status(status) if status.code == 401 && !self.is_admission_denial() => {
                f.write_str("the API server rejected the credentials; they may have expired")
            }
            // Only the cause names the budget.
            Self::Status(status) => f.write_str(self.cause("DisruptionBudget").unwrap_or(&status.message)),
            Self::Unreachable { server, cause } => write!(f, "cannot reach the API server at {server}: {cause}"),
            Self::Credentials(cause) => write!(f, "cannot use the kubeconfig: {cause}"),
            Self::Garbled(cause) => write!(f, "cannot understand the API server: {cause}"),
        }
    }
}

impl std::error::Error for Failure {}

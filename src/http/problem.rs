//! Every error as RFC 9457 `application/problem+json`, and the one mapping from each layer's errors.

use axum::{
    http::{HeaderName, HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use serde::Serialize;
use utoipa::ToSchema;

use crate::{
    error::{Denial, Error, Missing, Refusal},
    index,
    model::Invalid,
    packs,
};

pub const CONTENT_TYPE: &str = "application/problem+json";

#[derive(Debug, Serialize, ToSchema)]
#[schema(example = json!({
    "type": "about:blank", "title": "Not Found", "status": 404, "code": "batch_not_found",
    "detail": "there is no batch \"CL-2026-0042\" in the collection \"claims\""
}))]
pub struct Problem {
    r#type: &'static str,
    title: &'static str,
    status: u16,
    /// Stable, for programs.
    code: &'static str,
    /// The cause, for people.
    detail: String,
    /// What the request named that is not there.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Vec<Missing>>)]
    missing: Option<Box<[Missing]>>,
    #[serde(skip)]
    extra: Option<Box<Extra>>,
}

#[derive(Debug)]
enum Extra {
    Header(HeaderName, HeaderValue),
    /// It is left on the response, and logged before that is sent.
    Denial(Denial),
}

/// Left on a response, for the request log and for the page that a browser gets.
#[derive(Clone)]
pub struct Cause {
    pub code: &'static str,
    detail: String,
}

impl Cause {
    pub fn sentence(&self) -> String {
        let mut letters = self.detail.chars();
        letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).chain(['.']).collect()
    }
}

impl Problem {
    pub fn new(status: StatusCode, code: &'static str, detail: impl Into<String>) -> Self {
        let title = status.canonical_reason().unwrap_or_default();
        Self {
            r#type: "about:blank",
            title,
            status: status.as_u16(),
            code,
            detail: detail.into(),
            missing: None,
            extra: None,
        }
    }

    pub fn invalid(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "invalid_request", detail)
    }

    pub fn unsupported(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "unsupported_media_type", detail)
    }

    pub fn forbidden(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::FORBIDDEN, "forbidden", detail)
    }

    pub fn no_route() -> Self {
        Self::new(StatusCode::NOT_FOUND, "no_route", "there is no such route; /docs lists them")
    }

    pub fn internal() -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "internal", "the server met a fault; its log has the cause")
    }

    pub fn unavailable(code: &'static str, detail: impl Into<String>) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, code, detail).with(header::RETRY_AFTER, HeaderValue::from(1))
    }

    pub fn with(self, name: HeaderName, value: HeaderValue) -> Self {
        Self { extra: Some(Extra::Header(name, value).into()), ..self }
    }

    pub fn status(&self) -> StatusCode {
        StatusCode::from_u16(self.status).expect("it came from a status")
    }

    pub fn json(&self) -> String {
        serde_json::to_string(self).expect("a problem is plain data") + "\n"
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let mut response = (self.status(), [(header::CONTENT_TYPE, CONTENT_TYPE)], self.json()).into_response();
        match self.extra.map(|extra| *extra) {
            Some(Extra::Header(name, value)) => drop(response.headers_mut().insert(name, value)),
            Some(Extra::Denial(denial)) => drop(response.extensions_mut().insert(denial)),
            None => {}
        }
        response.extensions_mut().insert(Cause { code: self.code, detail: self.detail });
        response
    }
}

impl From<Invalid> for Problem {
    fn from(Invalid(detail): Invalid) -> Self {
        Self::invalid(detail)
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        use Error::{Index, Packs};
        if error.is_fault() {
            tracing::error!(cause = ?error.to_string(), "a request met a fault");
        }
        // A fault's cause names hosts and paths, so it goes to the log alone.
        let detail = error.to_string();
        match error {
            Error::Refused { refusal, .. } => refused(refusal, detail),
            Error::Denied(denial) => Self { extra: Some(Extra::Denial(*denial).into()), ..Self::forbidden(detail) },
            Error::Missing(missing) => {
                let code =
                    if missing.iter().all(|item| item.name.is_some()) { "file_not_found" } else { "batch_not_found" };
                Self { missing: Some(missing.into()), ..Self::new(StatusCode::NOT_FOUND, code, detail) }
            }
            Index(index::Error::Full) | Packs(packs::Error::Full) => {
                Self::new(StatusCode::INSUFFICIENT_STORAGE, "disk_full", "the server's disk is too full for this")
            }
            Index(index::Error::Unknown(_)) => Self::unavailable(
                "outcome_unknown",
                "the write may or may not have been applied; repeat it with its Idempotency-Key, or read to find out",
            ),
            Index(index::Error::Unavailable(_)) => Self::unavailable("index_unavailable", "the index is unavailable"),
            Packs(packs::Error::Archived(_)) => Self::new(
                StatusCode::CONFLICT,
                "archived",
                "the bytes are in an archive class of S3; an operator must restore them, and the server's log names the object",
            ),
            Packs(packs::Error::Unavailable(_)) => {
                Self::unavailable("packs_unavailable", "the pack store is unavailable")
            }
            Index(index::Error::Damaged(_)) | Packs(packs::Error::Unreadable(_) | packs::Error::Damaged { .. }) => {
                Self::new(
                    StatusCode::INTERNAL_SERVER_ERROR,
                    "damaged",
                    "stored data is damaged; the server's log says where",
                )
            }
        }
    }
}

fn refused(refusal: Refusal, detail: String) -> Problem {
    let (status, code) = match refusal {
        Refusal::Invalid => return Problem::invalid(detail),
        Refusal::NoArchive => return Problem::unsupported(detail),
        Refusal::Busy => return Problem::unavailable("busy", detail),
        Refusal::Unauthenticated => {
            let problem = Problem::new(StatusCode::UNAUTHORIZED, "unauthenticated", detail);
            return problem.with(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        Refusal::GateFailed => return Problem::unavailable("gate_failed", detail),
        Refusal::Rejected => (StatusCode::UNPROCESSABLE_ENTITY, "refused"),
        Refusal::Rewound => (StatusCode::CONFLICT, "rewound"),
        Refusal::NoAnnotation => (StatusCode::NOT_FOUND, "annotation_not_found"),
        Refusal::NoHook => (StatusCode::NOT_FOUND, "hook_not_found"),
        Refusal::NoHold => (StatusCode::NOT_FOUND, "hold_not_found"),
        Refusal::NoTrashEntry => (StatusCode::NOT_FOUND, "trash_entry_not_found"),
        Refusal::NoToken => (StatusCode::NOT_FOUND, "token_not_found"),
        Refusal::ChecksumMismatch => (StatusCode::BAD_REQUEST, "checksum_mismatch"),
        Refusal::Stalled => (StatusCode::REQUEST_TIMEOUT, "stalled"),
        Refusal::NoCollection => (StatusCode::NOT_FOUND, "collection_not_found"),
        Refusal::NoBatch => (StatusCode::NOT_FOUND, "batch_not_found"),
        Refusal::NoVersion => (StatusCode::NOT_FOUND, "version_not_found"),
        Refusal::NoSnapshot => (StatusCode::NOT_FOUND, "snapshot_not_found"),
        Refusal::NoBackup => (StatusCode::NOT_FOUND, "backup_not_found"),
        Refusal::NoRepository => (StatusCode::CONFLICT, "no_repository"),
        Refusal::WrongKey => (StatusCode::CONFLICT, "wrong_key"),
        Refusal::BackupFailed => return Problem::unavailable("backup_failed", detail),
        Refusal::BackupFull => (StatusCode::INSUFFICIENT_STORAGE, "backup_full"),
        Refusal::NoRole => (StatusCode::NOT_FOUND, "role_not_found"),
        Refusal::NoSession => (StatusCode::NOT_FOUND, "session_not_found"),
        Refusal::NoProvider => (StatusCode::NOT_FOUND, "no_provider"),
        Refusal::ProviderAway => return Problem::unavailable("provider_unavailable", detail),
        Refusal::NoUpload => (StatusCode::NOT_FOUND, "upload_not_found"),
        Refusal::NoPage => (StatusCode::NOT_FOUND, "page_not_found"),
        Refusal::NoThumbnail => (StatusCode::UNSUPPORTED_MEDIA_TYPE, "no_thumbnail"),
        Refusal::Gone => (StatusCode::GONE, "gone"),
        Refusal::Conflict => (StatusCode::CONFLICT, "conflict"),
        Refusal::Retained => (StatusCode::CONFLICT, "retained"),
        Refusal::Overflow => (StatusCode::CONFLICT, "overflow"),
        Refusal::NotEmpty => (StatusCode::CONFLICT, "not_empty"),
        Refusal::PreconditionFailed => (StatusCode::PRECONDITION_FAILED, "precondition_failed"),
        Refusal::TooLarge => (StatusCode::PAYLOAD_TOO_LARGE, "too_large"),
        Refusal::BadAttribute => (StatusCode::UNPROCESSABLE_ENTITY, "bad_attribute"),
        Refusal::KeyReused => (StatusCode::UNPROCESSABLE_ENTITY, "idempotency_key_reused"),
        Refusal::Damaged => (StatusCode::INTERNAL_SERVER_ERROR, "damaged"),
        Refusal::QuotaExceeded => (StatusCode::INSUFFICIENT_STORAGE, "quota_exceeded"),
    };
    Problem::new(status, code, detail)
}

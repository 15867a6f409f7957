//! Why a step of a download failed, and whether to try it again.

use std::fmt::Display;
use std::io;
use std::path::Path;
use std::time::Duration;

use backon::{BlockingRetryable, ExponentialBuilder};

/// The number of retries after a transient error, such as a dropped connection or a busy server.
pub const RETRIES: u32 = 4;
const FIRST_PAUSE: Duration = Duration::from_millis(100);

pub struct Failure {
    /// The cause and the remedy.
    pub problem: String,
    pub retries: u32,
    /// The wait that the server asked for, or zero.
    pub retry_after: Duration,
}

pub type Outcome<T> = Result<T, Failure>;

impl Failure {
    pub fn permanent(problem: impl Display) -> Self {
        Self { problem: problem.to_string(), retries: 0, retry_after: Duration::ZERO }
    }

    pub fn download(cause: impl Display, retries: u32) -> Self {
        let problem = format!("download failed ({cause}); check the network and HF_ENDPOINT, and try again");
        Self { retries, ..Self::permanent(problem) }
    }

    /// `timeout` is the name of the variable that limits this request.
    pub fn network(error: ureq::Error, timeout: &str) -> Self {
        match error {
            ureq::Error::Timeout(_) => {
                let problem = format!(
                    "download failed (the hub did not answer in time); check the network and HF_ENDPOINT, or raise \
                     {timeout}"
                );
                // Each attempt costs a whole timeout.
                Self { retries: 1, ..Self::permanent(problem) }
            }
            ureq::Error::Rustls(error) => Self::tls(error),
            // rustls reports a failed handshake inside an I/O error.
            ureq::Error::Io(error) => match error.downcast() {
                Ok(error @ rustls::Error::InvalidCertificate(_)) => Self::tls(error),
                Ok(other) => Self::download(other, RETRIES),
                Err(other) => Self::download(other, RETRIES),
            },
            other => Self::download(other, RETRIES),
        }
    }

    fn tls(error: rustls::Error) -> Self {
        Self::permanent(format!(
            "download failed ({error}); check the system's root certificates, or on Linux set SSL_CERT_FILE"
        ))
    }

    pub fn disk(path: &Path, error: io::Error) -> Self {
        Self::permanent(format!(
            "{} cannot be written ({error}); check its permissions and the free space, or set HF_HOME to another folder",
            path.display()
        ))
    }
}

/// Runs `attempt` until it succeeds or runs out of retries, with exponential backoff.
pub fn with_retries<T>(attempt: impl FnMut() -> Outcome<T>) -> Outcome<T> {
    let (backoff, mut retried) = (ExponentialBuilder::new().with_min_delay(FIRST_PAUSE).without_max_times(), 0..);
    let wait_as_asked = |failure: &Failure, pause: Duration| {
        tracing::debug!("trying again after: {}", failure.problem);
        if let Some(longer) = failure.retry_after.checked_sub(pause) {
            tracing::info!("downloading pauses for {} s, as the hub asks", failure.retry_after.as_secs());
            std::thread::sleep(longer);
        }
    };
    attempt.retry(backoff).when(|failure| retried.next() < Some(failure.retries)).notify(wait_as_asked).call()
}

//! Why a step of a download failed, and whether to try it again.

use std::fmt::Display;
use std::io;
use std::path::Path;
use std::time::Duration;

/// The number of retries after a transient error, such as a dropped connection or a busy server.
pub const RETRIES: u32 = 4;
const FIRST_PAUSE: Duration = Duration::from_millis(100);

pub struct Failure {
    /// The cause and the remedy.
    pub problem: String,
    pub retries: u32,
    /// The wait that the server asked for, or zero.
    pub retry_after: Duration,
    /// Whether the attempt got further than any before it, which resets the count of retries.
    pub progressed: bool,
}

pub type Outcome<T> = Result<T, Failure>;

impl Failure {
    pub fn permanent(problem: impl Display) -> Self {
        Self { problem: problem.to_string(), retries: 0, retry_after: Duration::ZERO, progressed: false }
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
pub fn with_retries<T>(mut attempt: impl FnMut() -> Outcome<T>) -> Outcome<T> {
    let mut retried = 0;
    loop {
        let failure = match attempt() {
            Ok(value) => return Ok(value),
            Err(failure) => failure,
        };
        if failure.progressed {
            retried = 0;
        }
        if retried >= failure.retries {
            return Err(failure);
        }
        tracing::debug!("trying again after: {}", failure.problem);
        if !failure.retry_after.is_zero() {
            tracing::info!("downloading pauses for {} s, as the hub asks", failure.retry_after.as_secs());
        }
        std::thread::sleep(failure.retry_after.max(FIRST_PAUSE * (1 << retried)));
        retried += 1;
    }
}

//! `batch` answers a file of requests in OpenAI's batch format.

mod job;

mod history;
mod version1;

mod request;
mod version;

mod stored;

mod call;
mod earlier_defaults;

pub use self::job::{Batch, Survey};
pub use self::version::Version;

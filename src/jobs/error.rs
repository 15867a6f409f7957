//! Why a job stopped, in words for its user.

pub type Error = Box<dyn std::error::Error + Send + Sync>;

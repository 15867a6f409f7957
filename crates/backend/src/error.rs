//! Why a model cannot be loaded or run.

use checkpoint::CheckpointError;

#[derive(Debug, thiserror::Error)]
pub enum BackendError {
    #[error(transparent)]
    Checkpoint(#[from] CheckpointError),
    #[error("the system refused memory or a thread: {0}")]
    System(#[from] std::io::Error),
    #[error(transparent)]
    Candle(#[from] candle_core::Error),
    #[error("{0}")]
    Gpu(String),
    #[error("{0}")]
    GpuRefused(String),
}

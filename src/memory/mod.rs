//! The memory plan, which divides one limit before anything large is allocated, and the budget that requests share.

mod budget;
mod gpu;
mod limit;
mod metered;
mod plan;
mod planning;
mod sizes;
mod units;

pub use self::budget::{
    Budget, BudgetError, Loan, REQUEST_BYTES, Reservation, heap_bytes, parsing_bytes, quoting_bytes,
};
pub use self::gpu::GpuPlan;
pub use self::limit::Limit;
pub use self::metered::{HeapSize, Metered};
pub use self::plan::Plan;
pub use self::planning::{ModelNeeds, PlanInputs};
pub use self::sizes::*;
pub use self::units::{MIB, Mebibytes};

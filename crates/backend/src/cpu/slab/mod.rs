//! A slab is 64 inputs by 64 outputs of a weight matrix. Each precision has its own way to store and multiply one.
//!
//! Each output is summed over its inputs in ascending order, whatever the tile's shape. That is what makes a row's
//! result independent of the rows beside it.

mod crossed;
mod float;
mod format;
mod int12;
mod int8;
mod pairs;
mod rounding;
mod w8a8;

pub use self::float::FloatSlab;
pub use self::format::{
    CACHE_LINE_BYTES, GROUP, Group, Groups, PANELS, Panels, Prefetcher, Product, Slab, WideningSpace,
};
pub use self::int8::Int8Slab;
pub use self::int12::Int12Slab;
pub use self::w8a8::W8a8Slab;

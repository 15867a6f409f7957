//! A buffer that charges its request's reservation before it grows.

#[allow(dead_code)]
pub struct Metered;

//! A request's fields, from their names to one checked result.
//!
//! `FIELDS`, in `table`, has a row for every name that a client may send. [`Given`] screens a body against it. Each layer's
//! settings are [`Overrides`], and [`resolve`] makes [`Params`] of them.

#[cfg(test)]
mod reference;

mod resolve;

mod defaults;
mod model_defaults;

mod layering;

mod given;

mod table;

mod scoring_fields;

mod foreign_fields;
mod overrides;
mod route_fields;

mod layer_choice;
mod sampler_order;

mod field;
mod problem;
mod protocol;
mod route;
pub mod values;

pub use self::defaults::{Defaults, Inherited};
pub use self::field::{Field, Kind};
pub use self::foreign_fields::RESEND;
pub use self::given::{Entries, Given, Screen};
pub use self::layer_choice::LayerChoice;
pub use self::model_defaults::ModelDefaults;
pub use self::overrides::{Overrides, SETTINGS};
pub use self::problem::{Fault, FieldError, Problem, check_ids, check_range, shortened};
pub use self::protocol::ProtocolDefaults;
pub use self::resolve::{Decoding, Occasion, Params, SpecialTokens, resolve};
pub use self::route::Route;
pub use self::route_fields::MAX_TOP_LOGPROBS;
pub use self::scoring_fields::MAX_ALTERNATIVES;
pub use self::table::honoured_on;

//! What `score` and `embed` share: they read the same files as the same texts, and write rows that keep the input's columns.

mod survey;

mod sheet;
mod units;

mod unit;

mod packs;

mod excerpt;
mod readings;

mod selection;

pub use self::excerpt::Excerpt;
pub use self::packs::PackCache;
pub use self::selection::Selection;
pub use self::sheet::{Sheet, SheetOptions};
pub use self::survey::Survey;
pub use self::unit::{Notices, Row, Unit, Work};

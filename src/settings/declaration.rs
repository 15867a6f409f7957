//! The terms in which settings are declared, beside clap's own.

use std::fmt::Display;

use clap::Arg;
use clap::builder::{PossibleValue, PossibleValuesParser, RangedU64ValueParser, TypedValueParser};

/// The headings of `--help`. A command takes its flags by section.
pub mod section {
    pub const MODEL: &str = "Model";
    pub const INFERENCE: &str = "Inference";
    pub const SEVERAL_MODELS: &str = "Several models";
    pub const ENGINE: &str = "Engine";
    pub const SERVER: &str = "Server";
    pub const KEYS: &str = "Keys";

    pub const ALL: [&str; 6] = [MODEL, INFERENCE, SEVERAL_MODELS, ENGINE, SERVER, KEYS];
    /// A reload applies these sections. A change in any other takes a restart.
    pub const RELOADED: [&str; 4] = [MODEL, INFERENCE, SEVERAL_MODELS, KEYS];
}

const MAX_SECONDS: u64 = 86_400;

/// More attributes for `#[arg]`, which calls any method of [`Arg`] by its name.
pub trait Attributes {
    /// A whole number from 1 to `most`.
    fn count_up_to(self, most: usize) -> Self;
    /// Whole seconds, up to a day.
    fn seconds_from(self, least: u64) -> Self;
    /// A list. Its flag may be repeated, and commas separate its items.
    fn list_of(self, item: &str) -> Self;
    /// A value that `--help` must not show, and that may start with a dash.
    fn secret(self) -> Self;
    /// A value to show for a setting that has no fixed default.
    fn example(self, value: &str) -> Self;
}

impl Attributes for Arg {
    fn count_up_to(self, most: usize) -> Self {
        self.value_name(format!("1-{most}")).value_parser(RangedU64ValueParser::<usize>::new().range(1..=most as u64))
    }

    fn seconds_from(self, least: u64) -> Self {
        let parser = RangedU64ValueParser::<u64>::new().range(least..=MAX_SECONDS);
        self.value_name(format!("{least}-{MAX_SECONDS}")).value_parser(parser)
    }

    fn list_of(self, item: &str) -> Self {
        self.value_name(format!("{item},...")).value_delimiter(',')
    }

    fn secret(self) -> Self {
        self.hide_env_values(true).allow_hyphen_values(true)
    }

    fn example(self, value: &str) -> Self {
        let help = format!("{} [example: {value}]", self.get_help().expect("a setting has a doc comment"));
        self.long_help(help)
    }
}

/// Parses the names of a type from a module that does not use clap.
pub fn one_of<T: Copy + Display + Send + Sync>(
    choices: &'static [T],
    describe: fn(T) -> &'static str,
) -> impl TypedValueParser<Value = T> {
    let values = choices.iter().map(|&choice| PossibleValue::new(choice.to_string()).help(describe(choice)));
    let named = |name: String| choices.iter().copied().find(|choice| choice.to_string().eq_ignore_ascii_case(&name));
    PossibleValuesParser::new(values).map(move |name| named(name).expect("the name is from the list"))
}

pub fn parse_size(text: &str) -> Result<usize, &'static str> {
    let size: bytesize::ByteSize = text.trim().parse().map_err(|_| "expected a size such as 448MiB, 2GiB or 1.5GB")?;
    size.as_u64().try_into().map_err(|_| "too large for this machine")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_binary_or_decimal() {
        assert_eq!(parse_size("448MiB"), Ok(448 << 20));
        assert_eq!(parse_size("2 gib"), Ok(2 << 30));
        assert_eq!(parse_size("1.5GB"), Ok(1_500_000_000));
        assert!(parse_size("lots").is_err() && parse_size("-1GB").is_err() && parse_size("").is_err());
    }
}

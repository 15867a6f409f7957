//! The settings of a generation as flags, made from the table of fields.

use std::path::PathBuf;

use clap::{Arg, ArgAction, ArgMatches, Command};
use platform::text_file;
use serde_json::Value;

use super::status::{Error, Status, flag_error, refusal};
use crate::params::{Field, Kind, Overrides, ProtocolDefaults, SETTINGS};
use crate::service::{Constraint, Generation, Input};

const DEFAULTS: ProtocolDefaults = ProtocolDefaults { takes_model_choices: true, ..ProtocolDefaults::new(128) };

/// Each setting that was given, by its field's name.
struct Settings(Vec<(&'static str, Value)>);

/// Each command decides for itself how many choices it writes.
fn flagged() -> impl Iterator<Item = (&'static Field, Kind)> {
    SETTINGS.iter().filter(|field| field.name != "n").filter_map(|field| Some((field, field.kind()?)))
}

fn flag(field: &Field, kind: Kind) -> Arg {
    let dashed = |name: &str| name.replace('_', "-");
    let json = |text: &str| serde_json::from_str::<Value>(text);
    let help = field.meaning.trim_end_matches('.');
    let arg =
        Arg::new(field.name).long(dashed(field.name)).help(help).hide(field.is_borrowed).allow_negative_numbers(true);
    let arg = arg.aliases(field.spellings().filter(|&name| name != field.name).map(dashed));
    match kind {
        Kind::Switch => {
            let arg = arg.num_args(0..=1).require_equals(true).default_missing_value("true").value_name("false");
            arg.value_parser(|text: &str| text.parse::<bool>().map(Value::from))
        }
        Kind::Integer(..) => arg.value_name("N").value_parser(number),
        Kind::Number(..) => arg.value_name("X").value_parser(number),
        Kind::Text | Kind::Texts => {
            let arg = arg.value_name("TEXT").allow_hyphen_values(true).action(ArgAction::Append);
            arg.help(format!("{help}. Repeat the flag for several"))
                .value_parser(|text: &str| Ok::<_, &str>(Value::from(text)))
        }
        Kind::TokenIds => arg.value_name("IDS").value_delimiter(',').action(ArgAction::Append).value_parser(number),
        Kind::OneOf(values) => {
            let names = Vec::from_iter(values.iter().map(|value| value.trim_matches('"')));
            arg.value_name(names.join("|"))
                .value_parser(move |text: &str| json(text).or_else(|_| Ok::<_, &str>(text.into())))
        }
        Kind::Json(_) | Kind::Named(_) => arg.value_name("JSON").value_parser(json),
    }
}

/// JSON's own reading comes first, since it keeps every digit of a large seed.
fn number(text: &str) -> Result<Value, &'static str> {
    let number = text.parse().ok().or_else(|| serde_json::Number::from_f64(text.parse().ok()?));
    number.map(Value::Number).ok_or("expected a number")
}

impl clap::Args for Settings {
    fn augment_args(command: Command) -> Command {
        command.args(flagged().map(|(field, kind)| flag(field, kind)))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for Settings {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = |(field, kind): (&Field, Kind)| {
            let mut values = matches.get_many::<Value>(field.name)?.cloned();
            Some((
                field.name,
                if matches!(kind, Kind::Texts | Kind::TokenIds) { values.collect() } else { values.next()? },
            ))
        };
        Ok(Self(flagged().filter_map(given).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|settings| *self = settings)
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Sampling", allow_negative_numbers = true)]
pub struct SamplingFlags {
    #[command(flatten)]
    settings: Settings,

    /// The text must match this regular expression
    #[arg(long, value_name = "REGEX", group = "constraint", allow_hyphen_values = true)]
    guided_regex: Option<String>,

    /// The text must be one of these; repeat the flag for each
    #[arg(long, value_name = "TEXT", group = "constraint", allow_hyphen_values = true)]
    guided_choice: Option<Vec<String>>,

    /// The text must be JSON that fits the schema in this file
    #[arg(long, value_name = "FILE", group = "constraint")]
    guided_json: Option<PathBuf>,
}

impl SamplingFlags {
    fn constraint(&self) -> Result<Option<Constraint>, Error> {
        if let Some(path) = &self.guided_json {
            let unreadable = |problem| Status::Usage.error(format!("{}: {problem}", path.display()));
            return Ok(Some(Constraint::JsonSchema("guided_json", text_file::read(path).map_err(unreadable)?)));
        }
        let regex = self.guided_regex.clone().map(|pattern| Ok(Constraint::Regex("guided_regex", pattern)));
        let choices = self.guided_choice.as_ref().map(|choices| Constraint::one_of("guided_choice", choices));
        regex.or(choices).transpose().map_err(refusal)
    }

    /// Reads any file that the flags name, and returns a function that makes a streamed request for this many choices.
    pub fn requester(&self, choices: Option<u32>) -> Result<impl Fn(Input) -> Generation + use<>, Error> {
        let choices = choices.map(|count| ("n", Value::from(count)));
        let overrides =
            Overrides::from_values(self.settings.0.iter().chain(&choices).map(|(name, value)| (name, value)))
                .map_err(|error| flag_error(&error.field, &error.problem))?;
        let constraint = self.constraint()?;
        Ok(move |input| Generation {
            constraint: constraint.clone(),
            streamed: true,
            ..Generation::new(input, overrides.clone(), DEFAULTS)
        })
    }
}

//! Field types that take several JSON forms or have a limit.
//!
//! These are plain serde visitors. `#[serde(untagged)]` would buffer the value many times over and hide the cause of an
//! error, and serde-untagged would allocate for each token id and copy a mistyped string into its error.

use std::fmt;
use std::marker::PhantomData;

use serde::de::value::SeqAccessDeserializer;
use serde::de::{Deserialize, Deserializer, Error, MapAccess, SeqAccess, Unexpected, Visitor};
use utoipa::ToSchema;

use crate::service::{MAX_SEQUENCES, Prompt};

const MAX_BIASED_TOKENS: usize = 65_536;

/// Defines `Deserialize` from a visitor's methods.
macro_rules! visited {
    ($type:ty, $expecting:literal, { $($methods:tt)* }) => {
        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
                struct Forms;
                impl<'de> serde::de::Visitor<'de> for Forms {
                    type Value = $type;

                    fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
                        formatter.write_str($expecting)
                    }

                    $($methods)*
                }
                deserializer.deserialize_any(Forms)
            }
        }
    };
}
pub(super) use visited;

/// A whole number, which JSON may also spell `16.0`.
#[derive(Debug, Clone, Copy)]
pub struct Integer(pub i128);

impl From<Integer> for i128 {
    fn from(integer: Integer) -> Self {
        integer.0
    }
}

visited!(Integer, "a whole number", {
    fn visit_i64<E>(self, value: i64) -> Result<Integer, E> {
        Ok(Integer(value.into()))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Integer, E> {
        Ok(Integer(value.into()))
    }

    fn visit_f64<E: Error>(self, value: f64) -> Result<Integer, E> {
        if value.fract() == 0.0 {
            Ok(Integer(value as i128))
        } else {
            Err(E::invalid_type(Unexpected::Float(value), &self))
        }
    }
});

/// A non-negative whole number. Values above `u32::MAX` are clamped.
#[derive(Debug, Clone, Copy)]
pub struct Count(pub usize);

impl<'de> Deserialize<'de> for Count {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Integer::deserialize(deserializer)?.0 {
            negative @ ..0 => Err(Error::custom(format!("must be 0 or more, not {negative}"))),
            count => Ok(Self(count.min(u32::MAX.into()) as usize)),
        }
    }
}

pub fn count_or(count: Option<Count>, default: usize) -> usize {
    count.map_or(default, |count| count.0)
}

/// A list of at most `MAX` items, refused as soon as it is longer.
#[derive(Debug)]
pub struct List<T, const MAX: usize>(pub Vec<T>);

impl<'de, T: Deserialize<'de>, const MAX: usize> Deserialize<'de> for List<T, MAX> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Items<T, const MAX: usize>(PhantomData<T>);
        impl<'de, T: Deserialize<'de>, const MAX: usize> Visitor<'de> for Items<T, MAX> {
            type Value = List<T, MAX>;

            fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                formatter.write_str("a list")
            }

            fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self::Value, A::Error> {
                let mut list = Vec::new();
                while let Some(item) = items.next_element()? {
                    push_limited(&mut list, item, MAX)?;
                }
                Ok(List(list))
            }
        }
        deserializer.deserialize_seq(Items(PhantomData))
    }
}

fn push_limited<T, E: Error>(list: &mut Vec<T>, item: T, most: usize) -> Result<(), E> {
    if list.len() == most {
        return Err(E::custom(format!("may have at most {most} items")));
    }
    list.push(item);
    Ok(())
}

#[derive(Debug, Default)]
pub struct Texts(pub Vec<String>);

visited!(Texts, "a string or a list of strings", {
    fn visit_str<E>(self, text: &str) -> Result<Texts, E> {
        Ok(Texts(vec![text.to_owned()]))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Texts, A::Error> {
        List::<String, MAX_SEQUENCES>::deserialize(SeqAccessDeserializer::new(items)).map(|list| Texts(list.0))
    }
});

/// One text, or a list of them.
#[derive(ToSchema, serde::Serialize)]
#[serde(untagged)]
#[schema(as = Texts)]
#[expect(dead_code, reason = "describes `Texts` in the OpenAPI document")]
pub enum TextsSchema {
    One(String),
    Many(Vec<String>),
}

enum PromptItem {
    Id(u32),
    Whole(Prompt),
}

visited!(PromptItem, "a string, a token id or a list of token ids", {
    fn visit_u64<E: Error>(self, id: u64) -> Result<PromptItem, E> {
        id.try_into().map(PromptItem::Id).map_err(|_| E::invalid_value(Unexpected::Unsigned(id), &self))
    }

    fn visit_str<E>(self, text: &str) -> Result<PromptItem, E> {
        Ok(PromptItem::Whole(Prompt::Text(text.to_owned())))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, ids: A) -> Result<PromptItem, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(ids)).map(|ids| PromptItem::Whole(Prompt::Ids(ids)))
    }
});

#[derive(Debug)]
pub struct Prompts(pub Vec<Prompt>);

visited!(Prompts, "a string, a list of token ids, or a list of either", {
    fn visit_str<E>(self, text: &str) -> Result<Prompts, E> {
        Ok(Prompts(vec![Prompt::Text(text.to_owned())]))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Prompts, A::Error> {
        let (mut ids, mut prompts) = (Vec::new(), Vec::new());
        while let Some(item) = items.next_element()? {
            match item {
                PromptItem::Id(id) if prompts.is_empty() => ids.push(id),
                PromptItem::Whole(prompt) if ids.is_empty() => push_limited(&mut prompts, prompt, MAX_SEQUENCES)?,
                _ => return Err(Error::custom("a list holds either token ids or whole prompts, not both")),
            }
        }
        Ok(Prompts(if ids.is_empty() { prompts } else { vec![Prompt::Ids(ids)] }))
    }
});

/// One prompt or several, each a text or token ids.
#[derive(ToSchema, serde::Serialize)]
#[serde(untagged)]
#[schema(as = Prompts)]
#[expect(dead_code, reason = "describes `Prompts` in the OpenAPI document")]
pub enum PromptsSchema {
    Text(String),
    Texts(Vec<String>),
    Ids(Vec<u32>),
    IdLists(Vec<Vec<u32>>),
}

#[derive(Debug, Clone, Default)]
pub struct LogitBias(pub Vec<(u32, f32)>);

visited!(LogitBias, "an object from token ids to biases", {
    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<LogitBias, A::Error> {
        let mut biases = Vec::new();
        while let Some((key, bias)) = entries.next_entry::<String, f32>()? {
            let id = key.parse().map_err(|_| Error::invalid_value(Unexpected::Str(&key), &"a token id"))?;
            push_limited(&mut biases, (id, bias), MAX_BIASED_TOKENS)?;
        }
        // As in any JSON object, the last value of a repeated key wins.
        biases.reverse();
        biases.sort_by_key(|&(id, _)| id);
        biases.dedup_by_key(|&mut (id, _)| id);
        Ok(LogitBias(biases))
    }
});

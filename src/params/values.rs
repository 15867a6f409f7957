//! Values that take several JSON forms or have a limit.
//!
//! These are plain serde visitors. `#[serde(untagged)]` would buffer the value many times over and hide the cause of an
//! error, and serde-untagged would allocate for each token id and copy a mistyped string into its error.

use std::fmt;
use std::marker::PhantomData;

use serde::de::value::SeqAccessDeserializer;
use serde::de::{Deserialize, Deserializer, Error, MapAccess, SeqAccess, Unexpected, Visitor};

use crate::engine::EarlyStopping;
use crate::sampling::BANNING_BIAS;

pub(super) const MAX_PHRASES: usize = 4096;
const MAX_PHRASE_TOKENS: usize = 256;
const MAX_TEXTS: usize = 4096;
const MAX_LISTED_TOKENS: usize = 65_536;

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
pub(crate) use visited;

/// A whole number, which JSON may also spell `16.0`.
#[derive(Debug, Clone, Copy)]
pub struct Integer(pub i128);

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
#[derive(Debug, Clone)]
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

pub fn push_limited<T, E: Error>(list: &mut Vec<T>, item: T, most: usize) -> Result<(), E> {
    if list.len() == most {
        return Err(E::custom(format!("may have at most {most} items")));
    }
    list.push(item);
    Ok(())
}

#[derive(Debug, Clone, Default)]
pub struct Texts(pub Vec<String>);

visited!(Texts, "a string or a list of strings", {
    fn visit_str<E>(self, text: &str) -> Result<Texts, E> {
        Ok(Texts(vec![text.to_owned()]))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Texts, A::Error> {
        List::<String, MAX_TEXTS>::deserialize(SeqAccessDeserializer::new(items)).map(|list| Texts(list.0))
    }
});

#[derive(Debug, Clone, Default)]
pub struct LogitBias(pub Vec<(u32, f32)>);

visited!(LogitBias, "an object from token ids to biases", {
    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<LogitBias, A::Error> {
        let mut biases = Vec::new();
        while let Some((key, bias)) = entries.next_entry::<String, f32>()? {
            let id = key.parse().map_err(|_| Error::invalid_value(Unexpected::Str(&key), &"a token id"))?;
            push_limited(&mut biases, (id, bias), MAX_LISTED_TOKENS)?;
        }
        Ok(LogitBias::new(biases))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, pairs: A) -> Result<LogitBias, A::Error> {
        let List::<(u32, Bias), MAX_LISTED_TOKENS>(pairs) =
            Deserialize::deserialize(SeqAccessDeserializer::new(pairs))?;
        Ok(LogitBias::new(pairs.into_iter().map(|(id, bias)| (id, bias.0)).collect()))
    }
});

impl LogitBias {
    /// As in any JSON object, the last value of a repeated key wins.
    fn new(mut biases: Vec<(u32, f32)>) -> Self {
        biases.reverse();
        biases.sort_by_key(|&(id, _)| id);
        biases.dedup_by_key(|&mut (id, _)| id);
        Self(biases)
    }
}

/// llama.cpp's clients ban a token with false.
struct Bias(f32);

visited!(Bias, "a number, or false", {
    fn visit_f64<E>(self, bias: f64) -> Result<Bias, E> {
        Ok(Bias(bias as f32))
    }

    fn visit_i64<E>(self, bias: i64) -> Result<Bias, E> {
        Ok(Bias(bias as f32))
    }

    fn visit_u64<E>(self, bias: u64) -> Result<Bias, E> {
        Ok(Bias(bias as f32))
    }

    fn visit_bool<E: Error>(self, value: bool) -> Result<Bias, E> {
        if value { Err(E::invalid_value(Unexpected::Bool(value), &self)) } else { Ok(Bias(BANNING_BIAS)) }
    }
});

pub struct TokenIds(pub Vec<u32>);

visited!(TokenIds, "a token id or a list of token ids", {
    fn visit_u64<E: Error>(self, id: u64) -> Result<TokenIds, E> {
        id.try_into().map(|id| TokenIds(vec![id])).map_err(|_| E::invalid_value(Unexpected::Unsigned(id), &self))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, ids: A) -> Result<TokenIds, A::Error> {
        List::<u32, MAX_LISTED_TOKENS>::deserialize(SeqAccessDeserializer::new(ids)).map(|list| TokenIds(list.0))
    }
});

pub struct Phrases(pub Vec<Vec<u32>>);

impl<'de> Deserialize<'de> for Phrases {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let List::<List<u32, MAX_PHRASE_TOKENS>, MAX_PHRASES>(phrases) = Deserialize::deserialize(deserializer)?;
        Ok(Self(phrases.into_iter().map(|phrase| phrase.0).collect()))
    }
}

visited!(EarlyStopping, r#"true, false or "never""#, {
    fn visit_bool<E>(self, is_early: bool) -> Result<EarlyStopping, E> {
        Ok(if is_early { EarlyStopping::WhenFull } else { EarlyStopping::WhenUnlikely })
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<EarlyStopping, E> {
        if text == "never" { Ok(EarlyStopping::Never) } else { Err(E::invalid_value(Unexpected::Str(text), &self)) }
    }
});

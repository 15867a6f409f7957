//! The `layer` field, which picks some of a model's hidden states.

use std::str::FromStr;

use serde::Deserialize;
use serde::de::value::SeqAccessDeserializer;
use serde::de::{Error, IntoDeserializer, SeqAccess, Unexpected};

use super::problem::{Problem, refuse};
use super::values::{Integer, List, visited};
use crate::engine::Layers;

const MAX_LISTED_LAYERS: usize = 256;

/// Indices into transformers' `hidden_states`, as a client wrote them. Negative ones count from the end.
#[derive(Debug, Clone, PartialEq)]
pub struct LayerChoice {
    /// Empty for all of them, in order.
    pub indices: Vec<i64>,
    /// Whether they came as a list, which gives the reply one more level.
    pub is_list: bool,
}

impl Default for LayerChoice {
    fn default() -> Self {
        Self { indices: vec![-1], is_list: false }
    }
}

impl LayerChoice {
    const ALL: Self = Self { indices: Vec::new(), is_list: true };

    fn new(indices: &[Integer], is_list: bool) -> Self {
        let clamp = |index: &Integer| index.0.clamp(i64::MIN.into(), i64::MAX.into()) as i64;
        Self { indices: indices.iter().map(clamp).collect(), is_list }
    }

    /// For a model of `top` layers, which has one more hidden state than that. The order and any repeats are kept.
    pub fn resolve(&self, top: usize) -> Result<Layers, Problem> {
        if self.indices.is_empty() {
            return Ok((0..=top).collect());
        }
        if self.indices.len() > MAX_LISTED_LAYERS {
            return refuse("layer", format!("may have at most {MAX_LISTED_LAYERS} items"));
        }
        let states = top as i64 + 1;
        let resolve = |&index: &i64| match (-states..states).contains(&index) {
            true => Ok(index.rem_euclid(states) as usize),
            false => {
                refuse("layer", format!("must be from 0 to {top} for this model, or from -{states} to -1, not {index}"))
            }
        };
        self.indices.iter().map(resolve).collect()
    }
}

visited!(LayerChoice, r#"a whole number, a list of them or "all""#, {
    fn visit_str<E: Error>(self, text: &str) -> Result<LayerChoice, E> {
        if text == "all" { Ok(LayerChoice::ALL) } else { Err(E::invalid_value(Unexpected::Str(text), &self)) }
    }

    fn visit_i64<E>(self, index: i64) -> Result<LayerChoice, E> {
        Ok(LayerChoice::new(&[Integer(index.into())], false))
    }

    fn visit_u64<E>(self, index: u64) -> Result<LayerChoice, E> {
        Ok(LayerChoice::new(&[Integer(index.into())], false))
    }

    fn visit_f64<E: Error>(self, index: f64) -> Result<LayerChoice, E> {
        Integer::deserialize(index.into_deserializer()).map(|index| LayerChoice::new(&[index], false))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, indices: A) -> Result<LayerChoice, A::Error> {
        let List::<Integer, MAX_LISTED_LAYERS>(indices) =
            Deserialize::deserialize(SeqAccessDeserializer::new(indices))?;
        if indices.is_empty() {
            Err(Error::custom("must not be an empty list"))
        } else {
            Ok(LayerChoice::new(&indices, true))
        }
    }
});

impl FromStr for LayerChoice {
    type Err = &'static str;

    /// Reads `6`, `-1`, `0,6,12` or `all`.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text == "all" {
            return Ok(Self::ALL);
        }
        let indices: Result<_, _> = text.split(',').map(|index| index.trim().parse()).collect();
        let indices = indices.map_err(|_| "must be a whole number, several with commas between them, or `all`")?;
        Ok(Self { indices, is_list: text.contains(',') })
    }
}

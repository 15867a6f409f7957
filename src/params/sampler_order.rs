//! Front ends send the order in which they want samplers applied, even when they have turned most of them off.

use serde::de::{Error, SeqAccess};

use super::values::{push_limited, visited};

const MAX_SAMPLERS: usize = 64;

/// In this server's order, which is transformers'.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Penalties,
    Temperature,
    TopK,
    TopP,
    MinP,
    Typical,
}

/// `None` for a sampler that this server lacks, whose own field is refused unless it is off.
struct Named(Option<Stage>);

visited!(Named, "a sampler's name or KoboldAI's number for it", {
    fn visit_str<E>(self, name: &str) -> Result<Named, E> {
        Ok(Named(match name {
            "penalties" | "repetition_penalty" => Some(Stage::Penalties),
            "temperature" | "temp" => Some(Stage::Temperature),
            "top_k" | "top-k" => Some(Stage::TopK),
            "top_p" | "top-p" | "nucleus" => Some(Stage::TopP),
            "min_p" | "min-p" => Some(Stage::MinP),
            "typical_p" | "typical" | "typ_p" => Some(Stage::Typical),
            _ => None,
        }))
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<Named, E> {
        const KOBOLD: [&str; 7] = ["top_k", "top_a", "top_p", "tfs", "typical", "temperature", "penalties"];
        self.visit_str(KOBOLD.get(number as usize).unwrap_or(&""))
    }
});

#[derive(Debug, Clone)]
pub struct SamplerOrder(Vec<Stage>);

visited!(SamplerOrder, "a list of samplers", {
    fn visit_seq<A: SeqAccess<'de>>(self, mut names: A) -> Result<SamplerOrder, A::Error> {
        let mut stages = Vec::new();
        while let Some(Named(stage)) = names.next_element()? {
            stage.map_or(Ok(()), |stage| push_limited(&mut stages, stage, MAX_SAMPLERS))?;
        }
        Ok(SamplerOrder(stages))
    }
});

impl SamplerOrder {
    /// Whether the temperature comes after the filters, or `None` if this server cannot apply the stages that are on in
    /// this order. `is_last` is `temperature_last`, which moves it to the end.
    pub fn puts_temperature_last(&self, is_last: bool, is_on: impl Fn(Stage) -> bool) -> Option<bool> {
        // Top-k keeps the same tokens at any temperature.
        let depends_on_temperature = |stage: &Stage| *stage > Stage::TopK;
        let mut order = Vec::from_iter(self.0.iter().copied().filter(|&stage| is_on(stage)));
        let Some(place) = order.iter().position(|&stage| stage == Stage::Temperature) else {
            return order.is_sorted().then_some(is_last);
        };
        order.remove(place);
        let (before, after) = order.split_at(if is_last { order.len() } else { place });
        let [some_before, some_after] = [before, after].map(|stages| stages.iter().any(depends_on_temperature));
        (order.is_sorted() && !after.contains(&Stage::Penalties) && !(some_before && some_after)).then_some(some_before)
    }
}

//! Counts the holders of each piece of memory. It keeps running totals, so asking what a change would need takes no
//! longer with a thousand adapters than with one.

use std::collections::{HashMap, HashSet};

use checkpoint::Stamp;

use super::version::{Cost, Piece};
use crate::host::name_bytes::USUAL_NAME_BYTES;
use crate::memory::{ModelNeeds, PlanInputs};

pub struct Ledger {
    holders: HashMap<Stamp, usize>,
    totals: Totals,
    /// The inputs of a plan that no model changes.
    pub fixed: PlanInputs,
}

/// How many pieces have each cost. Most adapters and names cost the same, so the list is short.
#[derive(Clone, Default)]
struct Totals(Vec<(Cost, usize)>);

impl Totals {
    fn add(&mut self, cost: Cost) {
        match self.0.iter_mut().find(|(known, _)| *known == cost) {
            Some((_, count)) => *count += 1,
            None => self.0.push((cost, 1)),
        }
    }

    fn remove(&mut self, cost: Cost) {
        self.0.retain_mut(|(known, count)| {
            *count -= usize::from(*known == cost);
            *count > 0
        });
    }
}

impl Ledger {
    pub fn new(fixed: PlanInputs) -> Self {
        Self { holders: HashMap::new(), totals: Totals::default(), fixed }
    }

    pub fn holds(&self, id: Stamp) -> bool {
        self.holders.contains_key(&id)
    }

    pub fn hold(&mut self, pieces: &[Piece]) {
        for piece in pieces {
            if !self.holds(piece.id) {
                self.totals.add(piece.cost);
            }
            *self.holders.entry(piece.id).or_default() += 1;
        }
    }

    /// Returns the pieces that have lost their last holder.
    pub fn release(&mut self, pieces: &[Piece]) -> Vec<Piece> {
        let freed = self.freed_by(pieces, &[]);
        pieces.iter().for_each(|piece| *self.holders.get_mut(&piece.id).expect("the piece is held") -= 1);
        for piece in &freed {
            self.holders.remove(&piece.id);
            self.totals.remove(piece.cost);
        }
        freed
    }

    /// The pieces that would lose their last holder, if some were `added` and then others `released`.
    pub fn freed_by(&self, released: &[Piece], added: &[Piece]) -> Vec<Piece> {
        let mut left = HashMap::<_, _>::from_iter(added.iter().map(|piece| (piece.id, usize::MAX)));
        let is_last = |piece: &&Piece| {
            let holders = left.entry(piece.id).or_insert(self.holders[&piece.id]);
            *holders -= 1;
            *holders == 0
        };
        released.iter().filter(is_last).copied().collect()
    }

    /// What a plan must make room for, if some pieces were `added` and then others `released`.
    pub fn inputs(&self, released: &[Piece], added: &[Piece]) -> PlanInputs {
        let (mut totals, mut seen) = (self.totals.clone(), HashSet::new());
        self.freed_by(released, added).iter().for_each(|piece| totals.remove(piece.cost));
        let new = added.iter().filter(|piece| !self.holds(piece.id) && seen.insert(piece.id));
        new.for_each(|piece| totals.add(piece.cost));

        let (mut inputs, mut loading_bytes) = (self.fixed.clone(), 0);
        let adapted = HashSet::<_>::from_iter(totals.0.iter().filter_map(|(cost, _)| match cost {
            Cost::Slots(weights) => Some(weights),
            _ => None,
        }));
        for &(cost, count) in &totals.0 {
            match cost {
                Cost::Weights(id, needs) => {
                    inputs.models.push(ModelNeeds { has_adapters: adapted.contains(&id), ..needs })
                }
                Cost::Slots(_) => {}
                Cost::Adapter(bytes) => {
                    inputs.adapters.count += count;
                    inputs.adapters.total_bytes += count * bytes;
                    inputs.adapters.largest_bytes = inputs.adapters.largest_bytes.max(bytes);
                }
                Cost::Loading(bytes) => loading_bytes = loading_bytes.max(bytes),
                Cost::Plain(bytes) => inputs.extra_bytes += count * bytes,
            }
        }
        // The overhead of the process covers one name.
        inputs.extra_bytes = inputs.extra_bytes.saturating_sub(USUAL_NAME_BYTES) + loading_bytes;
        inputs
    }
}

//! Decides how much time the draft model may take, from what it has cost and saved so far.
//!
//! Costs are in steps: the time that the served model takes for one row. The draft model spends only credit, which it
//! gets from the steps that it saves and from a small allowance. That allowance is the most that it can lose.

use std::time::Duration;

/// The share of the served model's time that may go on drafts which turn out to be wrong.
const ALLOWANCE: f32 = 0.03;
/// Enough to ride out a run of misses.
const MAX_CREDIT: f32 = 8.0;
/// What is left of the credit when the server goes idle, so that a request does not pay for the gains of earlier ones.
const IDLE_CREDIT: f32 = 1.0;
/// What a further row is first assumed to cost, as a share of a step of one row.
const ROW_SHARE: f32 = 0.16;
/// The weight of the latest measurement in a moving average.
const LEARNING_RATE: f32 = 0.1;

/// A time of more than this multiple of the expected one is taken for a stall of the machine, and is cut to it.
const OUTLIER: f32 = 4.0;

pub fn learn(average: &mut f32, value: f32) {
    *average += LEARNING_RATE * (value - *average);
}

pub struct Ledger {
    /// It is unknown until the served model has run a step of one row.
    step_seconds: Option<f32>,
    credit: f32,
    size_ratio: f32,
    /// The costs of a draft step of one row, of each further row in it, and of checking one draft token.
    draft_step: f32,
    draft_row: f32,
    check_row: f32,
}

impl Ledger {
    /// `size_ratio` is the draft model's size over the served one's, which stands in until costs are measured.
    pub fn new(size_ratio: f32) -> Self {
        Self {
            step_seconds: None,
            credit: 0.0,
            size_ratio,
            draft_step: size_ratio,
            draft_row: ROW_SHARE * size_ratio,
            check_row: 0.05,
        }
    }

    pub fn token_cost(&self) -> f32 {
        self.draft_step + self.check_row
    }

    /// How many rows the draft model can read for `steps`, within its credit.
    pub fn affordable_rows(&self, steps: f32) -> usize {
        let spare = self.credit.min(steps + self.token_cost()) - self.token_cost();
        if spare < 0.0 || self.step_seconds.is_none() { 0 } else { 1 + (spare / self.draft_row).min(1e6) as usize }
    }

    pub fn count_draft_step(&mut self, rows: usize, time: Duration) {
        let cost = self.in_steps(time).min(OUTLIER * (self.draft_step + (rows - 1) as f32 * self.draft_row));
        self.credit -= cost;
        match rows {
            1 => learn(&mut self.draft_step, cost),
            // A few rows hide behind the reading of the weights, so they say nothing of a row's cost.
            8.. => learn(&mut self.draft_row, ((cost - self.draft_step) / rows as f32).max(self.draft_step / 64.0)),
            _ => {}
        }
    }

    /// Counts a step of the served model that checked no token of the draft model's.
    pub fn count_plain_step(&mut self, rows: usize, time: Duration) {
        if rows == 1 {
            let seconds = self.step_seconds.get_or_insert(time.as_secs_f32());
            learn(seconds, time.as_secs_f32().min(OUTLIER * *seconds));
        }
        self.earn(ALLOWANCE * self.in_steps(time));
    }

    pub fn count_check(&mut self, drafted: usize, accepted: usize, time: Duration) {
        // A check is never really faster than a plain step, so one that seems so shows that the estimate is stale.
        if let Some(seconds) = self.step_seconds.as_mut().filter(|seconds| **seconds > time.as_secs_f32()) {
            learn(seconds, time.as_secs_f32());
        }
        // No row costs more than a step of its own.
        let extra = (self.in_steps(time) - 1.0).clamp(0.0, drafted as f32);
        learn(&mut self.check_row, extra / drafted as f32);
        self.earn(ALLOWANCE + accepted as f32 - extra);
    }

    pub fn go_idle(&mut self) {
        self.credit = self.credit.min(IDLE_CREDIT);
        // Costs are measured only while drafting, so ones that have become too high to afford must fade by themselves.
        learn(&mut self.draft_step, self.size_ratio);
        learn(&mut self.draft_row, ROW_SHARE * self.size_ratio);
    }

    fn earn(&mut self, steps: f32) {
        self.credit = (self.credit + steps).min(MAX_CREDIT);
    }

    fn in_steps(&self, time: Duration) -> f32 {
        self.step_seconds.map_or(0.0, |seconds| time.as_secs_f32() / seconds.max(1e-9))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Drafts one token whenever the ledger allows, and returns the speed over that of plain decoding.
    fn speedup(draft_step: f32, check_row: f32, is_accepted: fn(usize) -> bool) -> f32 {
        let (mut ledger, mut tokens, mut steps) = (Ledger::new(0.16), 0, 0.0);
        let time = |steps: f32| Duration::from_secs_f32(0.04 * steps);
        while tokens < 2000 {
            if ledger.affordable_rows(f32::MAX) == 0 {
                ledger.count_plain_step(1, time(1.0));
                (tokens, steps) = (tokens + 1, steps + 1.0);
                continue;
            }
            let accepted = usize::from(is_accepted(tokens));
            ledger.count_draft_step(1, time(draft_step));
            ledger.count_check(1, accepted, time(1.0 + check_row));
            (tokens, steps) = (tokens + 1 + accepted, steps + 1.0 + draft_step + check_row);
        }
        tokens as f32 / steps
    }

    #[test]
    fn a_draft_that_does_not_pay_loses_no_more_than_the_allowance() {
        for (draft_step, check_row) in [(0.16, 0.05), (0.16, 0.9), (3.0, 0.05)] {
            assert!((0.96..1.0).contains(&speedup(draft_step, check_row, |_| false)));
        }
        assert!((0.96..1.0).contains(&speedup(3.0, 0.05, |_| true)));
    }

    #[test]
    fn one_stall_of_the_machine_does_not_end_drafting() {
        let (mut ledger, step) = (Ledger::new(0.16), Duration::from_millis(40));
        ledger.count_plain_step(1, step);
        ledger.count_draft_step(1, Duration::from_secs(3600));
        ledger.count_check(1, 0, Duration::from_secs(3600));
        (0..100).for_each(|_| ledger.count_plain_step(1, step));
        assert!(ledger.affordable_rows(f32::MAX) > 16);
    }

    #[test]
    fn a_draft_that_pays_is_not_held_back() {
        assert!(speedup(0.16, 0.05, |_| true) > 0.98 * 2.0 / 1.21);
    }
}

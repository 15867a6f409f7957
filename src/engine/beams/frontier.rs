//! The state of a search between two steps.

use super::beam::{Beam, Step};
use super::results::Results;
use crate::engine::SequenceInput;
use crate::sampling::SamplingError;

pub struct Frontier {
    pub input: SequenceInput,
    pub beams: Vec<Beam>,
    /// The steps that the beams have proposed, best first.
    pub steps: Vec<Step>,
    pub results: Results,
    /// The length of every beam's reply.
    pub generated: usize,
    /// In a search for phrases, the probability of the prompt's end that they spell again, as far as it is known.
    pub evidence: f64,
}

impl Frontier {
    pub fn rank_steps(&mut self) -> Result<(), SamplingError> {
        self.steps.clear();
        self.beams.iter_mut().try_for_each(|beam| beam.take_steps(&mut self.steps))?;
        self.steps.sort_unstable_by(Step::by_rank);
        self.generated += 1;
        Ok(())
    }

    /// A beam takes its own best step, so that nothing of it is copied. Its other steps replace beams that have none.
    pub fn take_steps(&mut self) {
        let Self { beams, steps, .. } = self;
        let is_parents_best = |rank: usize| steps[..rank].iter().all(|better| better.parent != steps[rank].parent);
        for (index, beam) in beams.iter_mut().enumerate() {
            beam.is_live = steps.iter().any(|step| step.parent == index);
        }
        for step in (0..steps.len()).filter(|&rank| !is_parents_best(rank)).map(|rank| &steps[rank]) {
            let idle = beams.iter().position(|beam| !beam.is_live).expect("there are no more steps than beams");
            let [child, parent] = beams.get_disjoint_mut([idle, step.parent]).expect("a parent is live");
            child.fork(parent, step);
        }
        for step in (0..steps.len()).filter(|&rank| is_parents_best(rank)).map(|rank| &steps[rank]) {
            beams[step.parent].extend(step);
        }
    }
}

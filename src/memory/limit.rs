//! Finds the limit that the memory plan must fit.

use super::units::Mebibytes;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Limit {
    None,
    /// `--memory-limit`: the KV pool takes what is left.
    Chosen(usize),
    /// The container's: the default plan shrinks to fit it.
    Cgroup(usize),
    /// No limit, but the plan is still no use if the machine cannot hold it.
    Machine(usize),
}

impl Limit {
    /// `chosen` is `--memory-limit`.
    pub fn find(chosen: Option<usize>) -> Self {
        tightest(chosen, platform::cgroup_memory_limit(), platform::machine_memory_bytes())
    }

    pub fn bytes(self) -> usize {
        match self {
            Self::None => usize::MAX,
            Self::Chosen(bytes) | Self::Cgroup(bytes) | Self::Machine(bytes) => bytes,
        }
    }
}

fn tightest(chosen: Option<usize>, cgroup: Option<usize>, machine: Option<usize>) -> Limit {
    match (chosen, cgroup) {
        (Some(chosen), Some(cgroup)) if cgroup < chosen => {
            tracing::warn!(
                "--memory-limit is above the container's limit of {}, which is used instead",
                Mebibytes(cgroup)
            );
            Limit::Chosen(cgroup)
        }
        (Some(chosen), _) => Limit::Chosen(chosen),
        (None, Some(cgroup)) if machine.is_none_or(|machine| cgroup <= machine) => Limit::Cgroup(cgroup),
        (None, _) => machine.map_or(Limit::None, Limit::Machine),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_plan_fits_the_tightest_of_the_flag_the_container_and_the_machine() {
        assert_eq!(tightest(Some(5), Some(9), Some(7)), Limit::Chosen(5));
        assert_eq!(tightest(Some(5), Some(3), Some(7)), Limit::Chosen(3));
        assert_eq!(tightest(None, Some(3), Some(7)), Limit::Cgroup(3));
        assert_eq!(tightest(None, Some(9), Some(7)), Limit::Machine(7));
        assert_eq!(tightest(None, None, Some(7)), Limit::Machine(7));
        assert_eq!(tightest(None, None, None), Limit::None);
    }
}

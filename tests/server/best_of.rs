//! `best_of` on completions.

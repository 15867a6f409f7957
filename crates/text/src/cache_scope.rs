//! Which requests may share cached work. A cache hit shows in `cached_tokens` and in timing, so it would tell one
//! caller how another's prompt begins.

use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::LazyLock;

/// Requests share caches only if their scopes are equal. The default is that of a request with no key and no salt.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct CacheScope(u64);

impl CacheScope {
    /// The part of this scope that belongs to those who know `secret`: an API key, or a `cache_salt`.
    pub fn narrowed(self, secret: impl Hash) -> Self {
        // The hash has a random key, so nobody can search for a salt that gives another caller's scope.
        static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        Self(HASHER.hash_one((self, secret)))
    }
}

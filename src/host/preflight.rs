//! What a reload reads and checks before any weights, in memory that is planned or borrowed for the purpose.

use std::collections::HashSet;

use super::candidate::{Candidate, Record, about_draft};
use super::loader::Loader;
use super::parts::{Parts, check_template};
use super::roster::{Roster, Wanted};
use super::{Result, loading};
use crate::backend::{self, Lora};
use crate::checkpoint::{Checkpoint, Stamp, stamp};
use crate::memory::{self, Budget, MIB, Reservation, SANDBOX_BYTES};
use crate::platform;
use crate::sandbox::SandboxError;

/// What compiling a template may take in its sandbox. One that needs more would fail every chat.
const TEMPLATE_BYTES: usize = MIB;

/// The chat templates that are known to compile.
pub type Compiled = HashSet<Stamp>;

#[derive(Clone, Copy, Default)]
pub struct TokenizerRoom {
    /// What a candidate's tokenizer takes, unless it is already held.
    pub kept_bytes: usize,
    /// What building it, or a draft model's, takes beyond that for a moment.
    pub parsing_bytes: usize,
}

fn measuring_bytes(checkpoint: &Checkpoint) -> Result<usize> {
    Ok(memory::tokenizer_measuring_bytes(checkpoint.architecture.vocab, checkpoint.tokenizer_files()?.text_bytes()))
}

fn measure(checkpoint: &Checkpoint) -> Result<TokenizerRoom> {
    let (tokens, file_bytes) = (checkpoint.architecture.vocab, checkpoint.tokenizer_files()?.text_bytes());
    let kept_bytes = loading::tokenizer_bytes(checkpoint)?;
    Ok(TokenizerRoom { kept_bytes, parsing_bytes: memory::tokenizer_parsing_bytes(tokens, file_bytes) })
}

impl Loader {
    pub(super) fn served_templates(&self) -> Compiled {
        let catalogue = self.host.catalogue();
        catalogue.0.iter().filter_map(|entry| Some(stamp(entry.model()?.template.source()))).collect()
    }

    fn compile(&self, source: &str, compiled: &mut Compiled) -> Result<(), SandboxError> {
        if !compiled.contains(&stamp(source)) {
            let bytes = TEMPLATE_BYTES + 4 * source.len();
            let _memory = self.borrow_from_requests(SANDBOX_BYTES + bytes)?;
            check_template(source, Reservation::new(&Budget::new(bytes)))?;
            compiled.insert(stamp(source));
        }
        Ok(())
    }

    pub(super) fn measure_tokenizers(&self, candidate: &Candidate) -> Result<TokenizerRoom> {
        let measure = |checkpoint| -> Result<_> {
            let _memory = self.borrow_from_requests(measuring_bytes(checkpoint)?)?;
            measure(checkpoint)
        };
        let is_new = self.inventory.tokenizer(candidate.record.tokenizer_stamp).is_none();
        let mut room = if is_new { measure(&candidate.checkpoint)? } else { TokenizerRoom::default() };
        if let Some(draft) = candidate.draft.as_ref().map(measure).transpose()? {
            room.parsing_bytes = room.parsing_bytes.max(draft.kept_bytes + draft.parsing_bytes);
        }
        Ok(room)
    }

    pub(super) fn read_parts(
        &mut self,
        candidate: &Candidate,
        room: TokenizerRoom,
        compiled: &mut Compiled,
    ) -> Result<Parts> {
        let tokenizer = self.inventory.read_tokenizer(candidate, room.kept_bytes)?;
        if let Some(draft) = &candidate.draft {
            loading::check_draft(draft, &tokenizer.0.tokenizer).map_err(about_draft)?;
            platform::release_freed_memory();
        }
        Parts::choose(candidate, tokenizer, |source| self.compile(source, compiled))
    }

    /// Refuses new weights whose files are still being copied.
    pub(super) fn check_written(&self, Candidate { record, checkpoint, draft }: &Candidate) -> Result<()> {
        if !self.inventory.has_weights_of(record) {
            checkpoint.check_completely_written()?;
            draft.iter().try_for_each(Checkpoint::check_completely_written).map_err(about_draft)?;
        }
        Ok(())
    }

    /// Reads all that can be read while the old version is in memory, so that a fault leaves that one serving.
    pub(super) fn check(&self, candidate: &mut Candidate, compiled: &mut Compiled) -> Result<()> {
        self.check_written(candidate)?;
        Parts::check(candidate, |source| self.compile(source, compiled))?;
        match candidate.needs() {
            Some(needs) => backend::check_storable(&mut candidate.checkpoint, needs.backend.precision())?,
            None => Lora::check(&mut candidate.checkpoint)?,
        }
        Ok(())
    }

    /// Opens, one at a time, all the adapters as they would be with this new version of a model.
    pub(super) fn open_adapters<'a>(
        &'a self,
        base: &'a Record,
        roster: &'a Roster,
    ) -> impl Iterator<Item = (&'a Wanted, Result<Candidate>)> {
        let served = Vec::from_iter([base].into_iter().chain(&self.records));
        let is_chosen = move |wanted: &&Wanted| matches!(wanted, Wanted::Lora(_)) && wanted.name() != base.key.as_ref();
        // Their warnings are logged when each is loaded.
        let open = move |wanted| {
            let quiet = tracing::subscriber::NoSubscriber::new();
            (wanted, tracing::subscriber::with_default(quiet, || Candidate::open(wanted, roster, self.device, &served)))
        };
        roster.wanted.iter().filter(is_chosen).map(open)
    }

    /// An adapter's folder often has its own copy of its base's tokenizer, and only building it shows that the two are
    /// equal. This does so in `room_bytes` that the base's weights have yet to fill. A fault is reported later.
    pub(super) fn match_tokenizers(&mut self, base: &Record, roster: &Roster, room_bytes: usize) {
        let mut seen = HashSet::new();
        let adapters = self.open_adapters(base, roster).filter_map(|(_, adapter)| adapter.ok());
        for adapter in Vec::from_iter(adapters.filter(|adapter| seen.insert(adapter.record.tokenizer_stamp))) {
            let checkpoint = &adapter.checkpoint;
            if self.inventory.tokenizer(adapter.record.tokenizer_stamp).is_none()
                && measuring_bytes(checkpoint).is_ok_and(|bytes| bytes <= room_bytes)
                && measure(checkpoint).is_ok_and(|room| room.kept_bytes + room.parsing_bytes <= room_bytes)
            {
                _ = self.inventory.match_tokenizer(&adapter);
                platform::release_freed_memory();
            }
        }
    }
}

//! Sizes every buffer and places each parameter, without a device. The memory plan and the allocation both use this.

use checkpoint::{Architecture, Checkpoint, TOKEN_TABLE};
use wgpu::BufferUsages as Usage;

use super::device::MIN_ALLOCATION_BYTES;
use super::table::StepTable;
use crate::conditioning::TRIAL_BLOCKS;
use crate::{BLOCK_TOKENS, Capacity, DeviceSample, GpuFootprint, KvLayout, Precision};

/// The inputs in a slab of weights, called a group. Rows of activations are padded with zeros to whole groups.
pub const GROUP: usize = 64;
/// The outputs in a slab, called a strip.
pub const STRIP: usize = 16;
pub const QUAD_BYTES: usize = 16;
/// Every device can bind a buffer at an offset that is a multiple of this.
pub const ALIGNMENT: usize = 256;
/// Rows of logits held at once. A step that needs more runs the LM head in slices.
pub const LOGIT_ROWS: usize = 64;
/// Regions share buffers of this size: many small buffers would waste the allocator's memory.
const ARENA_BYTES: usize = 256 << 20;
/// A dispatch has at most 65,535 workgroups along one axis.
const MAX_PART_OUTPUTS: usize = 1 << 19;
/// Room for one partly used allocation of each memory type, wgpu's own buffers, and the KV pool's last arena.
const ALLOCATOR_SLACK_BYTES: usize = 5 * MIN_ALLOCATION_BYTES;

pub const STORAGE: Usage = Usage::STORAGE.union(Usage::COPY_DST).union(Usage::COPY_SRC);

pub fn arena_bytes(binding_bytes: usize) -> usize {
    binding_bytes.min(ARENA_BYTES) / ALIGNMENT * ALIGNMENT
}

pub fn padded(width: usize) -> usize {
    width.next_multiple_of(GROUP)
}

pub fn slab_bytes(precision: Precision) -> usize {
    STRIP
        * match precision {
            Precision::F32 => 4 * GROUP,
            Precision::F16 | Precision::Int12 => 2 * GROUP,
            Precision::Int8 | Precision::W8a8 => GROUP + size_of::<f32>(),
        }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Weights,
    Scratch,
}

pub struct BufferSpec {
    pub label: &'static str,
    pub bytes: usize,
    pub usage: Usage,
    purpose: Purpose,
}

#[derive(Clone, Copy)]
pub struct Region {
    pub buffer: usize,
    pub offset: usize,
    pub bytes: usize,
}

/// A range of a matrix's outputs that fits in one binding.
pub struct Part {
    pub first_output: usize,
    pub outputs: usize,
    pub region: Region,
}

pub struct Matrix {
    /// The name of its tensor in the checkpoint.
    pub name: String,
    pub inputs: usize,
    pub outputs: usize,
    /// Each run of this many outputs is padded to a multiple of four. For QKV, a run is one attention head.
    pub run: usize,
    pub parts: Vec<Part>,
    /// The bias's offset in `vectors`. Every such offset is in quads, which are units of four floats.
    pub bias_at: usize,
}

impl Matrix {
    pub fn groups(&self) -> usize {
        self.inputs.div_ceil(GROUP)
    }

    pub fn stored_outputs(&self) -> usize {
        self.parts.iter().map(|part| part.outputs).sum()
    }

    /// Whether the checkpoint stores the tensor as `[output][input]`. Slabs follow the tensor's order, so that loading
    /// writes long runs: strip by strip if so, and otherwise group by group.
    pub fn lies_by_output(&self, checkpoint: &Checkpoint) -> bool {
        !self.name.starts_with("h.") || checkpoint.is_transposed(&self.name)
    }

    /// Maps a stored output's index to the tensor's, or to `None` for padding.
    pub fn source(&self, stored: usize) -> Option<usize> {
        let stride = self.run.next_multiple_of(4);
        Some(stored / stride * self.run + stored % stride)
            .filter(|&output| stored % stride < self.run && output < self.outputs)
    }
}

pub struct Layer {
    /// The offsets of the two layer norms in `vectors`. Each is a weight followed by a bias.
    pub norms_at: [usize; 2],
    /// QKV, attention output, MLP input and MLP output.
    pub matrices: [Matrix; 4],
}

pub struct TokenTable {
    pub matrix: Matrix,
    /// The offset in `vectors` of the mean row, the inverse scales and the mean hidden state.
    pub conditioning_at: usize,
}

pub struct BufferPlan {
    pub model: Architecture,
    pub precision: Precision,
    pub step_rows: usize,
    pub buffers: Vec<BufferSpec>,
    binding_bytes: usize,

    pub layers: Vec<Layer>,
    pub head: TokenTable,
    /// The input embedding, or `None` if it is tied to the LM head.
    pub tokens: Option<TokenTable>,
    pub positions_at: usize,
    pub last_norm_at: usize,
    pub vectors: Region,
    pub ops: Region,

    pub table: Region,
    pub residual: Region,
    /// Holds the attention queries, and later the MLP's activations.
    pub wide: Region,
    pub attended: Region,
    /// The wanted rows after the final norm. Each is followed by a quad that holds a constant to add to its logits.
    pub last: Region,
    /// Until the LM head runs, it holds what the rows' adapters add to the next product.
    pub logits: Region,
    pub samples: Region,
    pub receipt: Region,
    pub upload: Region,
    pub download: Region,
}

struct Builder {
    precision: Precision,
    buffers: Vec<BufferSpec>,
    arena_bytes: usize,
    vector_quads: usize,
}

impl Builder {
    fn buffer(&mut self, label: &'static str, purpose: Purpose, usage: Usage, bytes: usize) -> Region {
        self.buffers.push(BufferSpec { label, bytes: bytes.next_multiple_of(ALIGNMENT), usage, purpose });
        Region { buffer: self.buffers.len() - 1, offset: 0, bytes }
    }

    fn in_arena(&mut self, label: &'static str, purpose: Purpose, bytes: usize) -> Region {
        let has_room = |arena: &BufferSpec| arena.label == label && arena.bytes + bytes <= self.arena_bytes;
        let Some(buffer) = self.buffers.iter().position(has_room) else {
            return self.buffer(label, purpose, STORAGE, bytes);
        };
        let offset = self.buffers[buffer].bytes;
        self.buffers[buffer].bytes += bytes.next_multiple_of(ALIGNMENT);
        Region { buffer, offset, bytes }
    }

    fn vector(&mut self, floats: usize) -> usize {
        self.vector_quads += floats / 4;
        self.vector_quads - floats / 4
    }

    fn matrix(&mut self, name: String, inputs: usize, outputs: usize, run: usize) -> Matrix {
        let stored = padded(outputs / run * run.next_multiple_of(4));
        let tile_bytes = GROUP / STRIP * inputs.div_ceil(GROUP) * slab_bytes(self.precision);
        let most = (self.arena_bytes / tile_bytes * GROUP).clamp(GROUP, MAX_PART_OUTPUTS);
        let part = |first_output: usize| {
            let outputs = most.min(stored - first_output);
            Part {
                first_output,
                outputs,
                region: self.in_arena("weights", Purpose::Weights, outputs / GROUP * tile_bytes),
            }
        };
        let parts = (0..stored).step_by(most).map(part).collect();
        Matrix { name, inputs, outputs, run, parts, bias_at: self.vector(stored) }
    }

    fn token_table(&mut self, name: &str, model: &Architecture) -> TokenTable {
        let matrix = self.matrix(name.to_owned(), model.width, model.vocab, model.vocab);
        TokenTable { matrix, conditioning_at: self.vector(3 * padded(model.width)) }
    }
}

pub fn kv_quad_bytes(precision: Precision) -> usize {
    if precision == Precision::F32 { QUAD_BYTES } else { QUAD_BYTES / 2 }
}

pub fn layer_block_bytes(model: &Architecture, precision: Precision) -> usize {
    BLOCK_TOKENS * 2 * model.heads * model.head_size().div_ceil(4) * kv_quad_bytes(precision)
}

impl BufferPlan {
    pub fn new(model: &Architecture, precision: Precision, capacity: Capacity, binding_bytes: usize) -> Self {
        let arena_bytes = arena_bytes(binding_bytes);
        let mut builder = Builder { precision, buffers: Vec::new(), arena_bytes, vector_quads: 0 };
        let (width, rows) = (padded(model.width), capacity.step_rows);
        let head = builder.token_table(model.head_name(), model);
        let tokens = (!model.tied_head).then(|| builder.token_table(TOKEN_TABLE, model));
        let layer = |index| Layer {
            norms_at: [(); 2].map(|()| builder.vector(2 * width)),
            matrices: std::array::from_fn(|place| {
                let (name, inputs, outputs) = model.linears()[place];
                let run = if place == 0 { model.head_size() } else { outputs };
                builder.matrix(format!("h.{index}.{name}.weight"), inputs, outputs, run)
            }),
        };
        let layers: Vec<Layer> = (0..model.layers).map(layer).collect();
        let (positions_at, last_norm_at) = (builder.vector(model.context * width), builder.vector(2 * width));

        let (vocab, table_bytes) = (head.matrix.stored_outputs(), StepTable::most_bytes(capacity, model.context));
        let widest = layers[0].matrices.iter().map(Matrix::stored_outputs).max().unwrap_or(width);
        let vectors = builder.buffer("vectors", Purpose::Weights, STORAGE, builder.vector_quads * QUAD_BYTES);
        let mut scratch = |label, usage, bytes| builder.buffer(label, Purpose::Scratch, usage, bytes);
        Self {
            ops: scratch("ops", Usage::UNIFORM | Usage::COPY_DST, 0),
            table: scratch("table", STORAGE, table_bytes),
            residual: scratch("residual", STORAGE, 4 * rows * width),
            wide: scratch("wide", STORAGE, 4 * rows * widest),
            attended: scratch("attended", STORAGE, 4 * rows * width),
            last: scratch("last", STORAGE, rows * (4 * width + QUAD_BYTES)),
            logits: scratch("logits", STORAGE, 4 * (LOGIT_ROWS * vocab).max(rows * widest)),
            samples: scratch("samples", STORAGE, rows * size_of::<DeviceSample>()),
            receipt: scratch("receipt", STORAGE, 4),
            upload: scratch("upload", Usage::MAP_WRITE | Usage::COPY_SRC, table_bytes.max(MIN_ALLOCATION_BYTES)),
            download: scratch(
                "download",
                Usage::MAP_READ | Usage::COPY_DST,
                rows * (4 * vocab.max(width) + size_of::<DeviceSample>()) + 4,
            ),
            buffers: builder.buffers,
            model: *model,
            precision,
            step_rows: rows,
            binding_bytes,
            layers,
            head,
            tokens,
            positions_at,
            last_norm_at,
            vectors,
        }
    }

    /// Makes room for the parameters of this many dispatches.
    pub fn reserve_ops(&mut self, count: usize) {
        self.ops.bytes = count * ALIGNMENT;
        self.buffers[self.ops.buffer].bytes = self.ops.bytes;
    }

    pub fn footprint(&self) -> GpuFootprint {
        let sizes =
            |purpose| self.buffers.iter().filter(move |buffer| buffer.purpose == purpose).map(|buffer| buffer.bytes);
        // A small buffer that does not fit in a driver allocation leaves less than its own size of that one unused.
        let small =
            sizes(Purpose::Weights).chain(sizes(Purpose::Scratch)).filter(|&bytes| bytes <= MIN_ALLOCATION_BYTES);
        let page_bytes = layer_block_bytes(&self.model, self.precision);
        let is_oversized =
            |buffer: &&BufferSpec| buffer.usage.contains(Usage::STORAGE) && buffer.bytes > self.binding_bytes;
        let widest = self.wide.bytes / self.step_rows;
        GpuFootprint {
            weight_bytes: sizes(Purpose::Weights).sum(),
            scratch_bytes: sizes(Purpose::Scratch).sum::<usize>()
                + small.sum::<usize>()
                + ALLOCATOR_SLACK_BYTES
                + TRIAL_BLOCKS * page_bytes,
            kv: KvLayout { planes: self.model.layers, page_bytes },
            binding_bytes: self.binding_bytes,
            oversized: self.buffers.iter().find(is_oversized).map(|buffer| buffer.label),
            mapped_bytes: self.upload.bytes + self.download.bytes,
            // The step table as a batch and as words, and during loading one slice of weights as read and as packed.
            host_bytes: 3 * self.table.bytes + 2 * GROUP * widest + 4 * self.head.matrix.stored_outputs(),
        }
    }
}

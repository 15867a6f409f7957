//! Builds the model on the device, and runs its steps.

use std::sync::Arc;

use checkpoint::{Architecture, Checkpoint, POSITION_TABLE, TOKEN_TABLE};
use parking_lot::FairMutex;

use super::Adapter;
use super::device::{Channel, Gpu};
use super::kv_pool::KvPool;
use super::layout::{ALIGNMENT, BufferPlan, QUAD_BYTES, Region, kv_quad_bytes, layer_block_bytes, padded};
use super::loras::ResidentLoras;
use super::pipelines::{Pipelines, Tiling};
use super::program::{self, Kernel, Op, Parameters};
use super::table::{ADAPTED_AT, StepTable};
use super::weights::Loader;
use crate::batch::Stage;
use crate::conditioning::{Moments, TRIAL_BLOCKS, sample_batch};
use crate::{
    AdapterKind, Backend, BackendError, Batch, Capacity, DeviceSample, KvLayout, LoraSlots, Precision, RowOutput, Sink,
    Want,
};

/// The number of rows in the batch that `compare_tilings` runs.
const PROBE_ROWS: usize = 4;

pub struct GpuBackend {
    layout: BufferPlan,
    buffers: Vec<wgpu::Buffer>,
    pipelines: Pipelines,
    ops: Vec<Op>,
    /// One for each op, and the id of the KV pool that they name.
    bindings: (Vec<wgpu::BindGroup>, Option<u32>),
    kv: Arc<FairMutex<KvPool>>,
    loras: ResidentLoras,
    pub(super) channel: Channel,
    table: StepTable,
    /// The byte offset of each wanted row's output in the download buffer.
    places: Vec<usize>,
    /// If set, this tiling is used for every batch size.
    pub(super) only_tiling: Option<Tiling>,
    adapter: AdapterKind,
    /// The expected value of the device's running sum of step numbers (see `stamp.wgsl`).
    pub(super) receipt: u32,
}

impl GpuBackend {
    pub(super) fn load(
        adapter: &Adapter,
        gpu: Gpu,
        kv: Arc<FairMutex<KvPool>>,
        precision: Precision,
        checkpoint: &mut Checkpoint,
        capacity: Capacity,
        sample: &[u32],
    ) -> Result<Self, BackendError> {
        let model = checkpoint.architecture;
        let mut layout = BufferPlan::new(&model, precision, capacity, adapter.binding_bytes);
        let ops = program::ops(&mut layout, &|matrix| matrix.lies_by_output(checkpoint));
        let pipelines = Pipelines::new(&gpu.device, &model, precision, ops.iter().map(|op| op.kernel));
        gpu.check()?;
        let buffers = layout.buffers.iter().map(|buffer| gpu.allocate(buffer.label, buffer.bytes, buffer.usage));
        let buffers = buffers.collect::<Result<Vec<_>, _>>()?;
        let one_layer = KvLayout { planes: 1, page_bytes: layer_block_bytes(&model, precision) };
        let trial_pool = KvPool::new(&gpu, one_layer, TRIAL_BLOCKS, adapter.binding_bytes)?;
        let mut channel =
            Channel::new(gpu, buffers[layout.upload.buffer].clone(), buffers[layout.download.buffer].clone());
        let mut loader = Loader { layout: &layout, buffers: &buffers, channel: &mut channel, checkpoint };
        for (index, op) in ops.iter().enumerate() {
            loader.write(layout.ops, index * ALIGNMENT, bytemuck::bytes_of(&op.parameters))?;
        }
        loader.load_layers()?;

        let mut this = Self {
            layout,
            buffers,
            pipelines,
            ops,
            bindings: Default::default(),
            kv: Arc::new(FairMutex::new(trial_pool)),
            loras: ResidentLoras::default(),
            channel,
            table: StepTable::new(capacity, model.context),
            places: Vec::with_capacity(capacity.step_rows),
            only_tiling: None,
            adapter: adapter.info().kind,
            receipt: 0,
        };
        let hidden = if precision == Precision::F32 { None } else { Some(this.measure_hidden(checkpoint, sample)?) };
        let Self { layout, buffers, channel, .. } = &mut this;
        let mut loader = Loader { layout, buffers, channel, checkpoint };
        layout.tokens.iter().try_for_each(|tokens| loader.load_table(tokens, None))?;
        loader.load_table(&layout.head, hidden.as_ref())?;
        channel.submit()?;
        this.compare_tilings(sample)?;
        this.bind(&kv.lock());
        Ok(Self { kv, ..this })
    }

    fn bind(&mut self, kv: &KvPool) {
        let Self { layout, buffers, pipelines, channel, .. } = &*self;
        let own = |Region { buffer, offset, bytes }| wgpu::BufferBinding {
            buffer: &buffers[buffer],
            offset: offset as u64,
            size: wgpu::BufferSize::new(bytes as u64),
        };
        let bind = |(index, op): (usize, &Op)| {
            // A binding that the kernel does not use gets a placeholder buffer with the same access mode.
            let or_placeholder = |region: Option<Region>| own(region.unwrap_or(layout.vectors));
            let is_lora = matches!(op.kernel, Kernel::Lora { .. });
            let adapters = self.loras.buffer.as_ref().filter(|_| is_lora).map(wgpu::Buffer::as_entire_buffer_binding);
            let ranges = [
                own(Region { offset: index * ALIGNMENT, bytes: size_of::<Parameters>(), ..layout.ops }),
                own(layout.table),
                adapters.unwrap_or(or_placeholder(op.weights)),
                own(layout.vectors),
                or_placeholder(op.input),
                own(op.output),
                op.kv.map_or(own(layout.samples), |layer| kv.plane(layer)),
                or_placeholder((op.parameters.linear != 0 && !is_lora).then_some(layout.logits)),
            ];
            let entry =
                |(binding, range)| wgpu::BindGroupEntry { binding, resource: wgpu::BindingResource::Buffer(range) };
            let entries = &Vec::from_iter((0..).zip(ranges).map(entry));
            let group = wgpu::BindGroupDescriptor { label: None, layout: &pipelines.bindings, entries };
            channel.gpu.device.create_bind_group(&group)
        };
        self.bindings = (self.ops.iter().enumerate().map(bind).collect(), Some(kv.id));
    }

    /// Measures the last hidden state's moments on a sample. The token table is not loaded yet, so the CPU embeds it.
    fn measure_hidden(&mut self, checkpoint: &mut Checkpoint, sample: &[u32]) -> Result<Moments, BackendError> {
        let Architecture { width, context, .. } = self.layout.model;
        let (batch, mut token, mut position) = (sample_batch(sample, context), vec![0.0; width], vec![0.0; width]);
        for row in batch.rows() {
            checkpoint.read(TOKEN_TABLE, row.token as usize * width, &mut token)?;
            checkpoint.read(POSITION_TABLE, row.position * width, &mut position)?;
            token.iter_mut().zip(&position).for_each(|(token, position)| *token += position);
            let residual = &self.buffers[self.layout.residual.buffer];
            self.channel.write(residual, 4 * row.position * padded(width), bytemuck::cast_slice(&token))?;
        }
        let mut moments = Moments::new(width);
        self.run(&batch, false, &mut |_, position, output| moments.add_hidden(position, output))?;
        Ok(moments)
    }

    /// The tilings are written to sum in the same order, but WGSL lets a driver fuse and reorder operations. If their
    /// results differ on this driver, batching would change a row's output, so only one tiling is used.
    fn compare_tilings(&mut self, sample: &[u32]) -> Result<(), BackendError> {
        let context = self.layout.model.context;
        let mut batch = Batch::new(PROBE_ROWS, 1, context);
        batch.push(0, &[0], sample.iter().take(PROBE_ROWS.min(context)).map(|&token| (token, Want::Logits)));
        let mut results = Vec::new();
        for tiling in Tiling::ALL {
            let mut bits: Vec<u32> = Vec::new();
            self.only_tiling = Some(tiling);
            self.step(&batch, &mut |_, _, output| {
                if let RowOutput::Logits(logits) = output {
                    bits.extend_from_slice(bytemuck::cast_slice(logits));
                }
            })?;
            results.push(bits);
        }
        self.only_tiling = results.iter().any(|bits| *bits != results[0]).then(|| {
            tracing::warn!(
                "this driver rounds the kernels differently; to keep answers repeatable, long prompts will be slower"
            );
            Tiling::FewRows
        });
        Ok(())
    }

    /// Each stage is a submission of its own, so the download buffer never holds more than one output of each row.
    fn run(&mut self, batch: &Batch, mut embed: bool, sink: &mut Sink) -> Result<(), BackendError> {
        let kv = Arc::clone(&self.kv);
        let kv = &*kv.lock();
        if self.bindings.1 != Some(kv.id) {
            self.bind(kv);
        }
        let page_quads = kv.layout.page_bytes / kv_quad_bytes(self.layout.precision);
        self.encode_copies(batch, kv);
        for stage in batch.stages(self.layout.model.layers) {
            self.table.fill(batch, &stage, page_quads, |lora| self.loras.place(lora, &mut self.channel))?;
            self.channel.write(&self.buffers[self.layout.table.buffer], 0, bytemuck::cast_slice(&self.table.words))?;
            self.places.clear();
            self.places.resize(self.table.wanted.len(), 0);
            self.encode_passes(batch, &stage, std::mem::take(&mut embed));
            self.fetch_small_outputs(batch, &stage);
            self.deliver(batch, &stage, sink)?;
        }
        Ok(())
    }

    /// Submits the commands, and hands what they fetched to `sink`.
    fn deliver(&mut self, batch: &Batch, stage: &Stage, sink: &mut Sink) -> Result<(), BackendError> {
        let Self { layout, buffers, channel, table, places, receipt, .. } = self;
        let receipt_at = channel.fetch(&buffers[layout.receipt.buffer], 0, 4);
        channel.finish_step(|values| {
            if values[receipt_at / 4].to_bits() != *receipt {
                return Err("it did not finish a step");
            }
            for (row, place) in table.wanted.iter().map(|&row| batch.rows()[row]).zip(&*places) {
                let words = |count: usize| &values[place / 4..][..count];
                let output = match row.want {
                    Want::Hidden => RowOutput::Hidden(stage.layers.end, words(layout.model.width)),
                    Want::Sample(_) => RowOutput::Sample(bytemuck::from_bytes(bytemuck::cast_slice(words(
                        size_of::<DeviceSample>() / 4,
                    )))),
                    Want::Logits | Want::Nothing => stage.logits(batch, &row, words(layout.model.vocab)),
                };
                sink(row.segment, row.position, output);
            }
            Ok(())
        })
    }

    /// WebGPU cannot copy within a buffer, so the blocks go through `wide`, as many at a time as it holds.
    fn encode_copies(&mut self, batch: &Batch, kv: &KvPool) {
        let Self { layout, buffers, channel: Channel { commands, .. }, .. } = self;
        let (wide, bytes) = (&buffers[layout.wide.buffer], layer_block_bytes(&layout.model, layout.precision) as u64);
        for (layer, copies) in (0..layout.layers.len()).flat_map(|layer| {
            batch.copies.chunks(layout.wide.bytes / bytes as usize).map(move |copies| (layer, copies))
        }) {
            let wgpu::BufferBinding { buffer: pool, offset, .. } = kv.plane(layer);
            let place = |block: u32| offset + u64::from(block) * kv.layout.page_bytes as u64;
            for (slot, copy) in (0..).zip(copies) {
                commands.copy_buffer_to_buffer(pool, place(copy.from), wide, slot * bytes, bytes);
            }
            for (slot, copy) in (0..).zip(copies) {
                commands.copy_buffer_to_buffer(wide, slot * bytes, pool, place(copy.to), bytes);
            }
        }
    }

    /// Encodes a pass per slice of logits, copying each out before the next overwrites it. The first runs the layers.
    fn encode_passes(&mut self, batch: &Batch, stage: &Stage, embed: bool) {
        let Self { layout, buffers, pipelines, ops, bindings: (bindings, _), channel, table, places, .. } = self;
        let Architecture { vocab, heads, .. } = layout.model;
        let rows = |op: &Op| {
            let Parameters { count_at, first_row, most_rows, .. } = op.parameters;
            table.words[count_at as usize].saturating_sub(first_row).min(most_rows)
        };
        let is_due = |op: &Op| match op.kernel {
            _ if op.layer.is_some_and(|layer| !stage.layers.contains(&layer)) => false,
            Kernel::Embed => embed,
            Kernel::Lora { .. } => table.words[ADAPTED_AT] & op.parameters.linear != 0,
            _ => true,
        };
        let (stamp, mut bindings) = ((&ops[0], &bindings[0]), bindings[1..].iter());
        for slice in ops[1..].split_inclusive(|op| op.kernel == Kernel::Sample).take_while(|slice| rows(&slice[0]) > 0)
        {
            let mut pass = channel.commands.begin_compute_pass(&Default::default());
            let due = slice.iter().zip(&mut bindings).filter(|(op, _)| rows(op) > 0 && is_due(op));
            for (op, bindings) in due.chain([stamp]) {
                let (rows, outputs) = (rows(op), op.parameters.outputs);
                let tiling = self.only_tiling.unwrap_or(Tiling::choose(rows, outputs, self.adapter));
                pass.set_pipeline(pipelines.get(op.kernel, tiling));
                pass.set_bind_group(0, bindings, &[]);
                let (across, down) = match (op.kernel, tiling.shape()) {
                    (Kernel::Product(_), (own_outputs, own_rows)) => (rows.div_ceil(own_rows), outputs / own_outputs),
                    (Kernel::Attention, _) => (heads as u32, rows),
                    (Kernel::Embed | Kernel::Lora { .. } | Kernel::LastNorm | Kernel::Sample, _) => (1, rows),
                    (Kernel::Stamp, _) => (1, 1),
                };
                pass.dispatch_workgroups(across, down, 1);
            }
            drop(pass);
            self.receipt = self.receipt.wrapping_add(table.step);
            let head = &slice[slice.len() - 1];
            for (row, wanted) in (0..rows(head) as usize).zip(head.parameters.first_row as usize..) {
                if batch.rows()[table.wanted[wanted]].want == Want::Logits {
                    places[wanted] = channel.fetch(&buffers[layout.logits.buffer], 4 * row * padded(vocab), 4 * vocab);
                }
            }
        }
    }

    fn fetch_small_outputs(&mut self, batch: &Batch, stage: &Stage) {
        let Self { layout, buffers, channel, table, places, .. } = self;
        let mut fetch = |region: Region, offset, bytes| channel.fetch(&buffers[region.buffer], offset, bytes);
        let (width, mut samples_at) = (layout.model.width, None);
        for (wanted, (place, &row)) in places.iter_mut().zip(&table.wanted).enumerate() {
            match batch.rows()[row].want {
                Want::Hidden if stage.reaches_top => {
                    *place = fetch(layout.last, wanted * (4 * padded(width) + QUAD_BYTES), 4 * width);
                }
                Want::Hidden => *place = fetch(layout.residual, row * 4 * padded(width), 4 * width),
                Want::Sample(_) => {
                    let all = || fetch(layout.samples, 0, table.wanted.len() * size_of::<DeviceSample>());
                    *place = *samples_at.get_or_insert_with(all) + wanted * size_of::<DeviceSample>();
                }
                Want::Logits | Want::Nothing => {}
            }
        }
    }
}

impl Backend for GpuBackend {
    fn step(&mut self, batch: &Batch, sink: &mut Sink) -> Result<(), BackendError> {
        self.run(batch, true, sink)
    }

    fn samples_on_device(&self) -> bool {
        true
    }

    fn reserve_loras(&mut self, slots: LoraSlots) -> Result<(), BackendError> {
        let before = self.loras.slots;
        if slots == before {
            return Ok(());
        }
        self.bindings = Default::default();
        // The adapters that are already served need their room back.
        self.loras.resize(&self.channel.gpu, slots).inspect_err(|_| _ = self.loras.resize(&self.channel.gpu, before))
    }
}

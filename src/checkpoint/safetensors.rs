//! The safetensors format. It is read, not mapped, because mapped pages count as resident memory.

use std::collections::HashMap;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use candle_core::{DType, Device, Tensor};
use safetensors::tensor::{Metadata, TensorInfo};

use super::{CheckpointError, Result, TensorFile};

const MAX_HEADER_BYTES: u64 = 4 << 20;
/// Small enough to stay in cache while it is converted.
const PIECE_ELEMENTS: usize = 16 * 1024;

pub struct SafetensorsFile {
    path: PathBuf,
    file: File,
    data_start: u64,
    tensors: HashMap<String, TensorInfo>,
}

impl SafetensorsFile {
    pub fn open(path: &Path) -> Result<Self> {
        Self::parse(path).map_err(|problem| CheckpointError::new(path, problem))
    }

    fn parse(path: &Path) -> std::result::Result<Self, Box<dyn std::error::Error>> {
        let mut file = File::open(path)?;
        let file_bytes = file.metadata()?.len();
        let cut_off = |needed: u64| format!("cut off: it has {file_bytes} of {needed} bytes; download it again");
        let mut prefix = [0; 8];
        file.read_exact(&mut prefix).map_err(|_| cut_off(8))?;
        if &prefix == b"version " {
            return Err("this is a Git LFS pointer, not the weights; run `git lfs pull`".into());
        }
        let header_bytes = u64::from_le_bytes(prefix);
        if header_bytes > MAX_HEADER_BYTES {
            return Err(format!("not a safetensors file: its header claims {header_bytes} bytes").into());
        }
        let data_start = 8 + header_bytes;
        let mut header = vec![0; header_bytes as usize];
        file.read_exact(&mut header).map_err(|_| cut_off(data_start))?;
        // Deserialising checks that the tensors are contiguous and as long as their shapes say.
        let metadata: Metadata =
            serde_json::from_slice(&header).map_err(|error| format!("damaged header ({error}); download it again"))?;
        let needed = data_start.saturating_add(metadata.data_len() as u64);
        if file_bytes < needed {
            return Err(cut_off(needed).into());
        }
        let tensors = metadata
            .tensors()
            .into_iter()
            .map(|(name, info)| (name.strip_prefix("transformer.").unwrap_or(&name).to_owned(), info.clone()))
            .collect();
        Ok(Self { path: path.to_owned(), file, data_start, tensors })
    }

    fn read_converted(&mut self, name: &str, start: usize, out: &mut [f32]) -> candle_core::Result<()> {
        let Some(info) = self.tensors.get(name) else { candle_core::bail!("it is missing") };
        let dtype = DType::try_from(info.dtype)?;
        if !matches!(dtype, DType::F32 | DType::F16 | DType::BF16 | DType::F64) {
            candle_core::bail!("its type is {dtype:?}; save the model in f32, f16 or bf16");
        }
        let element_bytes = dtype.size_in_bytes();
        self.file.seek(SeekFrom::Start(self.data_start + (info.data_offsets.0 + start * element_bytes) as u64))?;
        if dtype == DType::F32 && cfg!(target_endian = "little") {
            return Ok(self.file.read_exact(bytemuck::cast_slice_mut(out))?);
        }
        let mut buffer = vec![0; PIECE_ELEMENTS * element_bytes];
        for piece in out.chunks_mut(PIECE_ELEMENTS) {
            let bytes = &mut buffer[..piece.len() * element_bytes];
            self.file.read_exact(bytes)?;
            let tensor = Tensor::from_raw_buffer(bytes, dtype, &[piece.len()], &Device::Cpu)?;
            piece.copy_from_slice(&tensor.to_dtype(DType::F32)?.to_vec1()?);
        }
        Ok(())
    }
}

impl TensorFile for SafetensorsFile {
    fn path(&self) -> &Path {
        &self.path
    }

    fn shape(&self, name: &str) -> Option<&[usize]> {
        self.tensors.get(name).map(|info| info.shape.as_slice())
    }

    fn read(&mut self, name: &str, start: usize, out: &mut [f32]) -> Result<()> {
        self.read_converted(name, start, out)
            .map_err(|error| CheckpointError::new(&self.path, format!("cannot read tensor {name}: {error}")))
    }
}

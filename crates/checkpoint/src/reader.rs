//! Decodes stored tensors to f32. Files are read, not mapped, because mapped pages count as resident memory.

use std::io::{Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::Arc;

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use super::format::{BlobReader, Encoding, Parsed, Result, Stored};

const _: () = assert!(cfg!(target_endian = "little"), "weights are read as they lie");

/// A piece stays in the CPU's cache while it is converted, and holds a whole number of any quantisation group.
const PIECE_ELEMENTS: usize = 16 * 1024;

#[derive(Default)]
pub struct Reader {
    /// The file last read. Only one is kept, however many shards there are.
    open: Option<(Arc<Path>, BlobReader)>,
}

impl Reader {
    /// `start` and the length of `out` must be whole rows.
    pub fn read(&mut self, tensor: &Stored, start: usize, out: &mut [f32]) -> Result<()> {
        if tensor.encoding == Encoding::Zeros {
            out.fill(0.0);
            return Ok(());
        }
        let (_, file) = match &mut self.open {
            Some(open) if open.0 == tensor.blob.path => open,
            open => open.insert((Arc::clone(&tensor.blob.path), tensor.blob.open()?)),
        };
        let outcome = read_from(file, tensor, start, out);
        tensor.blob.checked(file, outcome)
    }

    /// Reads a whole tensor in the order of its shape, or else of that shape reversed.
    pub fn read_all(&mut self, tensor: &Stored, reversed: bool) -> Result<Vec<f32>> {
        read_in_order(tensor, reversed, |start, out| self.read(tensor, start, out))
    }
}

/// As [`Reader::read_all`], from a function that reads rows in storage order.
pub fn read_in_order(
    tensor: &Stored,
    reversed: bool,
    mut read: impl FnMut(usize, &mut [f32]) -> Result<()>,
) -> Result<Vec<f32>> {
    let mut values = vec![0.0; tensor.shape.iter().product()];
    if tensor.shape.len() != 2 || tensor.transposed == reversed {
        return read(0, &mut values).map(|()| values);
    }
    let (rows, columns) = tensor.rows();
    // An adapter's rows have a few numbers each, and a system call for each row would take most of the time.
    let rows_at_once = PIECE_ELEMENTS.div_ceil(columns);
    let mut piece = Vec::new();
    for first in (0..rows).step_by(rows_at_once) {
        piece.resize(rows_at_once.min(rows - first) * columns, 0.0);
        read(first * columns, &mut piece)?;
        for (index, row) in (first..).zip(piece.chunks(columns)) {
            values[index..].iter_mut().step_by(rows).zip(row).for_each(|(value, &weight)| *value = weight);
        }
    }
    Ok(values)
}

fn read_from(file: &mut BlobReader, tensor: &Stored, start: usize, out: &mut [f32]) -> Parsed<()> {
    let (group_elements, group_bytes) = tensor.encoding.group();
    assert!(start.is_multiple_of(group_elements) && out.len().is_multiple_of(group_elements));
    let bytes_of = |elements: usize| elements / group_elements * group_bytes;
    file.seek(SeekFrom::Start(tensor.offset + bytes_of(start) as u64))?;
    if tensor.encoding == Encoding::F32 {
        return Ok(file.read_exact(bytemuck::cast_slice_mut(out))?);
    }
    // The buffer is of `u64`, so that it is aligned for every encoding.
    let mut buffer = vec![0u64; bytes_of(out.len().min(PIECE_ELEMENTS)).div_ceil(8)];
    for piece in out.chunks_mut(PIECE_ELEMENTS) {
        let bytes = &mut bytemuck::cast_slice_mut(&mut buffer)[..bytes_of(piece.len())];
        file.read_exact(bytes)?;
        match &tensor.encoding {
            Encoding::F16 => bytemuck::cast_slice::<u8, f16>(bytes).convert_to_f32_slice(piece),
            Encoding::Bf16 => bytemuck::cast_slice::<u8, bf16>(bytes).convert_to_f32_slice(piece),
            Encoding::F64 => {
                piece
                    .iter_mut()
                    .zip(bytemuck::cast_slice::<u8, f64>(bytes))
                    .for_each(|(out, &wide)| *out = wide as f32);
            }
            Encoding::Quantised(quantisation) => quantisation.decode(bytes, piece)?,
            Encoding::F32 | Encoding::Zeros | Encoding::Unusable(_) => {
                unreachable!("read above, or refused on opening")
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::{Reader, read_in_order};
    use crate::format::{Folder, GgufHeader, Stored};

    #[test]
    fn a_tall_matrix_is_transposed_in_a_few_reads() {
        let file = Folder::on_disk(&testing::fixture("formats")).require("blocks.gguf", "").unwrap();
        let any = GgufHeader::read(&file).unwrap().tensors.into_values().next().unwrap();
        let (tall, mut reads) = (Stored { shape: vec![5000, 7], transposed: false, ..any }, 0);
        let values = read_in_order(&tall, true, |start, out| {
            reads += 1;
            (start..).zip(out).for_each(|(index, value)| *value = index as f32);
            Ok(())
        });
        let columns = (0..7).flat_map(|column| (0..5000).map(move |row| (row * 7 + column) as f32));
        assert_eq!((values.unwrap(), reads), (columns.collect(), 3));
    }

    #[test]
    fn every_quantisation_decodes_as_the_gguf_library_does() {
        let file = Folder::on_disk(&testing::fixture("formats")).require("blocks.gguf", "").unwrap();
        let tensors = GgufHeader::read(&file).unwrap().tensors;
        let second_row = |name: &str| {
            let mut row = vec![0.0; 256];
            Reader::default().read(&tensors[name], 256, &mut row).unwrap();
            row
        };
        let names: Vec<&str> = tensors.keys().filter_map(|name| name.strip_suffix(".decoded")).collect();
        assert_eq!(names.len(), 12);
        for name in names {
            assert_eq!(tensors[name].encoding.name(), Some(name));
            assert_eq!(second_row(name), second_row(&format!("{name}.decoded")), "{name}");
        }
    }
}

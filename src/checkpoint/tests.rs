use std::path::{Path, PathBuf};

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::format::{Folder, GgufHeader};
use super::reader::Reader;
use crate::testing;
use crate::text::Tokenizer;

const MUTATIONS_PER_FILE: usize = 150;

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

fn files_under(path: &Path) -> Vec<PathBuf> {
    let Ok(entries) = path.read_dir() else { return vec![path.to_owned()] };
    let mut files: Vec<_> = entries.flat_map(|entry| files_under(&entry.unwrap().path())).collect();
    files.sort();
    files
}

/// Headers lie at the start of a file, or at its end in a zip and a TensorFlow index.
fn mutated(original: &[u8], random: &mut ChaCha8Rng) -> Vec<u8> {
    let mut bytes = original.to_vec();
    for _ in 0..random.random_range(1..4) {
        let near = [64, 1024, 8192, usize::MAX][random.random_range(0..4)];
        let distance = random.random_range(0..near.min(bytes.len()));
        let at = if random.random_bool(0.7) { distance } else { bytes.len() - 1 - distance };
        let end = bytes.len().min(at + random.random_range(1..9));
        match random.random_range(0..6) {
            0 => bytes.truncate(at + 1),
            1 => bytes[at..end].fill(0xff),
            2 => bytes[at..end].fill(0),
            3 => bytes[at] = random.random_range(b'0'..=b'9'),
            4 => bytes[at] = random.random(),
            _ => bytes[at] ^= 1 << random.random_range(0..8),
        }
    }
    bytes
}

/// Everything that a start does with a model's files.
fn read_whole(path: &Path) -> super::Result<()> {
    let mut checkpoint = testing::open(path)?;
    for (name, _) in checkpoint.architecture.tensors() {
        checkpoint.read_all(&name)?;
    }
    if !matches!(checkpoint.text.tokenizer, Ok(None)) {
        Tokenizer::load(&checkpoint)?;
    }
    Ok(())
}

#[test]
fn a_mutated_file_is_read_or_refused_in_one_line() {
    let models: serde_json::Map<_, _> = testing::json("formats/expected.json");
    let (formats, mut random) = (testing::fixture("formats"), ChaCha8Rng::seed_from_u64(5));
    for model in models.keys() {
        let copy = tempfile::tempdir().unwrap();
        let originals = files_under(&formats.join(model.split('/').next().unwrap()));
        let copy_of = |file: &Path| copy.path().join(file.strip_prefix(&formats).unwrap());
        for file in &originals {
            std::fs::create_dir_all(copy_of(file).parent().unwrap()).unwrap();
            std::fs::copy(file, copy_of(file)).unwrap();
        }
        read_whole(&copy.path().join(model)).unwrap();
        let mut refused = 0;
        for file in &originals {
            let original = std::fs::read(file).unwrap();
            for _ in 0..MUTATIONS_PER_FILE {
                std::fs::write(copy_of(file), mutated(&original, &mut random)).unwrap();
                if let Err(error) = read_whole(&copy.path().join(model)) {
                    let message = error.to_string();
                    assert!(message.starts_with(copy.path().to_str().unwrap()), "{message}");
                    assert!(message.len() < 1000 && !message.contains(char::is_control), "{message}");
                    refused += 1;
                }
            }
            std::fs::write(copy_of(file), original).unwrap();
        }
        assert!(refused > MUTATIONS_PER_FILE / 5, "{model} was refused only {refused} times");
    }
}

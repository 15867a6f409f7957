//! Every format reads whole, and a damaged or changing file gives an error.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use gpt2_server_checkpoint::{Assumption, Checkpoint, Result};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use text::Tokenizer;

const MUTATIONS_PER_FILE: usize = 150;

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

/// Reads all that start-up does after opening a model: the weights, and any tokenizer.
fn read_opened(checkpoint: &mut Checkpoint) -> Result<(Vec<Vec<f32>>, Option<usize>)> {
    let tensors = checkpoint.architecture.tensors();
    let weights = tensors.iter().map(|(name, _)| checkpoint.read_all(name)).collect::<Result<_>>()?;
    // One GGUF file's pre-tokenizer has a name of its own.
    checkpoint.assumed.push(Assumption::PlainTokenizer);
    let has_tokenizer = !matches!(checkpoint.text.tokenizer, Ok(None));
    let tokenizer = has_tokenizer.then(|| Tokenizer::load(checkpoint)).transpose()?;
    Ok((weights, tokenizer.map(|tokenizer| tokenizer.vocabulary.len())))
}

fn read_whole(path: &Path) -> Result<(Vec<Vec<f32>>, Option<usize>)> {
    read_opened(&mut testing::open(path)?)
}

/// Copies one of the models in `formats`, and gives the copies of its files.
fn copy_model(model: &str, to: &Path) -> Vec<PathBuf> {
    let formats = testing::fixture("formats");
    let copy = |file: PathBuf| {
        let copy = to.join(file.strip_prefix(&formats).unwrap());
        std::fs::create_dir_all(copy.parent().unwrap()).unwrap();
        std::fs::copy(file, &copy).unwrap();
        copy
    };
    files_under(&formats.join(model.split('/').next().unwrap())).into_iter().map(copy).collect()
}

fn models() -> Vec<String> {
    testing::json::<serde_json::Map<_, _>>("formats/expected.json").into_iter().map(|(model, _)| model).collect()
}

#[test]
fn a_mutated_file_is_read_or_refused_in_one_line() {
    let mut random = ChaCha8Rng::seed_from_u64(5);
    for model in &models() {
        let copy = tempfile::tempdir().unwrap();
        let files = copy_model(model, copy.path());
        read_whole(&copy.path().join(model)).unwrap();
        let mut refused = 0;
        for file in &files {
            let original = std::fs::read(file).unwrap();
            for _ in 0..MUTATIONS_PER_FILE {
                std::fs::write(file, mutated(&original, &mut random)).unwrap();
                if let Err(error) = read_whole(&copy.path().join(model)) {
                    let message = error.to_string();
                    assert!(message.starts_with(copy.path().to_str().unwrap()), "{message}");
                    assert!(message.len() < 1000 && !message.contains(char::is_control), "{message}");
                    refused += 1;
                }
            }
            std::fs::write(file, original).unwrap();
        }
        assert!(refused > MUTATIONS_PER_FILE / 5, "{model} was refused only {refused} times");
    }
}

/// Renames a file of the same length, with every byte zero, over this one.
fn replace_with_zeros(file: &Path) {
    let draft = file.with_added_extension("new");
    File::create(&draft).unwrap().set_len(file.metadata().unwrap().len()).unwrap();
    std::fs::rename(draft, file).unwrap();
}

fn set_modified(file: &Path, time: SystemTime) {
    File::options().write(true).open(file).unwrap().set_modified(time).unwrap();
}

#[track_caller]
fn assert_changed<T>(outcome: Result<T>, file: &Path) {
    let message = outcome.err().unwrap_or_else(|| panic!("{} was read", file.display())).to_string();
    let (named, _) = message.split_once(": changed while").unwrap_or_else(|| panic!("{message}"));
    // An archive's member is named as if the archive were a folder.
    let on_disk = Path::new(named).ancestors().find_map(|path| path.canonicalize().ok());
    assert_eq!(on_disk, Some(file.canonicalize().unwrap()), "{message}");
}

#[test]
fn files_renamed_over_after_opening_are_read_as_they_were() {
    for model in &models() {
        let copy = tempfile::tempdir().unwrap();
        let (files, path) = (copy_model(model, copy.path()), copy.path().join(model));
        let (expected, mut checkpoint) = (read_whole(&path).unwrap(), testing::open(&path).unwrap());
        files.iter().for_each(|file| replace_with_zeros(file));
        assert!(read_opened(&mut checkpoint).unwrap() == expected, "{model}");
    }
}

#[test]
fn a_file_rewritten_after_opening_is_an_error_unless_it_was_read_already() {
    for model in &models() {
        let copy = tempfile::tempdir().unwrap();
        let (files, path) = (copy_model(model, copy.path()), copy.path().join(model));
        let (expected, mut refused) = (read_whole(&path).unwrap(), 0);
        for file in &files {
            // The clock of a file system may be too coarse to tell two writes in a row apart.
            set_modified(file, SystemTime::UNIX_EPOCH);
            let (original, mut checkpoint) = (std::fs::read(file).unwrap(), testing::open(&path).unwrap());
            std::fs::write(file, vec![0; original.len()]).unwrap();
            match read_opened(&mut checkpoint) {
                Ok(read) => assert!(read == expected, "{}", file.display()),
                error => {
                    assert_changed(error, file);
                    refused += 1;
                }
            }
            std::fs::write(file, original).unwrap();
        }
        assert!(refused > 0, "{model}");
    }
}

#[test]
#[cfg(unix)]
fn a_rewrite_shows_even_if_it_keeps_the_length_and_the_modification_time() {
    let copy = tempfile::tempdir().unwrap();
    let file = &copy_model("floats.gguf", copy.path())[0];
    let (before, mut checkpoint) = (file.metadata().unwrap(), testing::open(file).unwrap());
    // Longer than a tick of the file system's clock.
    std::thread::sleep(std::time::Duration::from_millis(50));
    std::fs::write(file, vec![0; before.len() as usize]).unwrap();
    set_modified(file, before.modified().unwrap());
    assert_changed(read_opened(&mut checkpoint), file);
}

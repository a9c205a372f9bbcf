use std::collections::BTreeMap;
use std::fs;
use std::sync::Arc;

use anyhow::Result;
use penstock_core::cells::Cell;
use penstock_core::function::Holds;
use penstock_core::schema::{Schema, StoredState};
use penstock_fuzz::fuzz;
use penstock_row::Type;
use tempfile::TempDir;
use tokio::runtime::{Builder, Runtime};

use crate::Place;
use crate::manifest::{Kind, Manifest, RunInfo, StoredNode, StoredOperator, StoredRole};
use crate::merge::{merge_runs, sort_journals};
use crate::run::{RUNS, Run, RunWriter};

fn cells() -> [Cell<'static>; 4] {
    let first = Cell::new(1, b"key", 0, Some(b"value"));
    let item = Cell { state: 1, item: b"item", expiry: 7, form: 1, is_new: true, ..first };
    [first, item, Cell { key: b"other", ..first }, Cell::new(u32::MAX, b"gone", 0, None)]
}

/// A folder with a sound run, and a file for a damaged one.
struct Folder {
    place: Place,
    run: Arc<Run>,
    bytes: Vec<u8>,
    folder: TempDir,
    _runtime: Runtime,
}

impl Folder {
    fn new() -> Folder {
        let (folder, _runtime) =
            (TempDir::new().unwrap(), Builder::new_multi_thread().worker_threads(1).build().unwrap());
        let place = Place::new(folder.path().to_str().unwrap(), _runtime.handle()).unwrap();
        let mut writer = RunWriter::new(&place);
        (0..3).for_each(|space| cells().into_iter().for_each(|cell| writer.push(space, cell).unwrap()));
        let run = Arc::new(writer.finish().unwrap());
        let bytes = fs::read(folder.path().join(RUNS).join(&run.info.name)).unwrap();
        Folder { place, run, bytes, folder, _runtime }
    }

    /// Merges `bytes`, as the newer run, with the sound one.
    fn merged(&self, bytes: &[u8], info: RunInfo) -> Result<Vec<u8>> {
        // A file system may flush a file that is overwritten.
        let path = self.folder.path().join(RUNS).join("damaged");
        _ = fs::remove_file(&path);
        fs::write(path, bytes).unwrap();
        let runs = [self.run.clone(), Arc::new(Run::open(&self.place, RunInfo { name: "damaged".into(), ..info })?)];
        let mut merged = Vec::new();
        for (space, hashes) in [(0, 0..=u32::MAX), (1, 0..=1), (2, 2..=u32::MAX)] {
            merge_runs(&runs, space, hashes.clone(), |cell| {
                assert!(hashes.contains(&cell.hash));
                cell.write(&mut merged);
                Ok(())
            })?;
        }
        Ok(merged)
    }

    fn manifest(&self) -> Vec<u8> {
        let state = StoredState::new("s".into(), Holds::Map(Type::String, Type::List(Type::F64.into())), Some(5));
        let operator = StoredOperator {
            component: "c".into(),
            function: "f".into(),
            role: StoredRole::Process,
            key: Some(Type::String),
            key_by: vec![(0, vec!["id".into()])],
            schema: Schema { states: vec![state], versions: Vec::new() },
        };
        let mut manifest = Manifest::empty();
        for (name, kind) in [("in", Kind::Source), ("step", Kind::Operator(operator.into())), ("out", Kind::Sink)] {
            let id = manifest.new_id();
            manifest.nodes.insert(name.into(), StoredNode { id, kind });
        }
        (manifest.time, manifest.runs) = (0, vec![RunInfo { name: "0123456789abcdef".into(), ..self.run.info }]);
        manifest.encode().unwrap()
    }
}

#[test]
fn fuzz_damage_to_a_manifest_is_noticed() {
    let folder = Folder::new();
    let sample = folder.manifest();
    fuzz(5_000, &[&sample], |input| {
        Manifest::decode(input, &folder.place).map(|it| assert_eq!(it.encode().unwrap(), sample)).is_ok()
    });
}

#[test]
fn fuzz_manifests_behind_their_checksum() {
    let folder = Folder::new();
    let sample = String::from_utf8(folder.manifest()).unwrap();
    fuzz(5_000, &[sample.split_once('\n').unwrap().1], |input| {
        let json = String::from_utf8_lossy(input);
        let sealed = format!("penstock-checkpoint 2 {:08x}\n{json}", crc32fast::hash(json.as_bytes()));
        let Ok(manifest) = Manifest::decode(sealed.as_bytes(), &folder.place) else { return false };
        assert_eq!(manifest.spaces().len(), 3 * manifest.nodes.len());
        let bytes = manifest.encode().unwrap();
        assert_eq!(Manifest::decode(&bytes, &folder.place).unwrap().encode().unwrap(), bytes);
        true
    });
}

#[test]
fn fuzz_damage_to_a_run_is_noticed() {
    let folder = Folder::new();
    let merged = |bytes: &[u8]| folder.merged(bytes, folder.run.info.clone());
    let expected = merged(&folder.bytes).unwrap();
    fuzz(500, &[&folder.bytes], |input| merged(input).map(|cells| assert_eq!(cells, expected)).is_ok());
}

#[test]
fn fuzz_runs_behind_their_checksums() {
    /// The space, least and greatest hash, offset, length and checksum of each block.
    type Index = Vec<(u32, u32, u32, usize, usize, u32)>;
    let folder = Folder::new();
    // The index's length comes last, so that it is mutated too.
    let sample = [&folder.bytes[..], &(folder.run.info.index_bytes as u16).to_le_bytes()].concat();
    fuzz(1_000, &[sample], |input| {
        let Some((run, length)) = input.split_last_chunk() else { return false };
        let mut index_bytes = usize::from(u16::from_le_bytes(*length));
        let (blocks, index) = run.split_at(run.len().saturating_sub(index_bytes));
        let mut index = index.to_vec();
        if let Ok(mut entries) = postcard::from_bytes::<Index>(&index) {
            for (.., offset, bytes, crc) in &mut entries {
                *crc = blocks.get(*offset..offset.saturating_add(*bytes)).map_or(*crc, crc32fast::hash);
            }
            index = postcard::to_vec(&entries).unwrap();
            index_bytes = index.len();
        }
        let (run, index_crc) = ([blocks, &index].concat(), crc32fast::hash(&index));
        let info =
            RunInfo { bytes: run.len() as u64, index_bytes: index_bytes as u64, index_crc, ..folder.run.info.clone() };
        folder.merged(&run, info).is_ok()
    });
}

#[test]
fn fuzz_journals_add_up_to_the_last_cell_of_each_name() {
    let mut sample = Vec::new();
    cells().iter().rev().for_each(|cell| cell.write(&mut sample));
    cells().iter().for_each(|cell| Cell { value: None, ..*cell }.write(&mut sample));
    fuzz(10_000, &[&sample], |input| {
        let (journals, mut sorted) = ([&sample[..], input], Vec::new());
        let outcome = sort_journals(&journals, |cell| {
            cell.write(&mut sorted);
            Ok(())
        });
        let cells: Result<Vec<_>, _> = journals.into_iter().flat_map(Cell::all).collect();
        assert_eq!(outcome.is_ok(), cells.is_ok());
        let (Ok(cells), mut model) = (cells, BTreeMap::new()) else { return false };
        cells.into_iter().for_each(|cell| model.entry(cell.name()).or_insert((cell.is_new, cell)).1 = cell);
        let kept = model.into_values().filter(|(was_new, last)| last.value.is_some() || !was_new);
        assert!(Cell::all(&sorted).eq(kept.map(|(_, last)| Ok(last))));
        true
    });
}

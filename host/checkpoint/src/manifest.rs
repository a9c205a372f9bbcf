//! The object that says what a checkpoint is made of. Replacing it is the commit.

use std::collections::BTreeMap;

use anyhow::{Error, Result, anyhow, ensure};
use penstock_core::keys::{KEY_GROUPS, KEY_HASH};
use penstock_core::plan::WindowShape;
use penstock_core::recovery::Shelf;
use penstock_core::schema::Schema;
use penstock_core::time::now;
use penstock_row::Type;
use penstock_state::shown::Meaning;
use serde::{Deserialize, Serialize};

use crate::Place;

pub const MANIFEST: &str = "checkpoint";
const MAGIC: &str = "penstock-checkpoint";
const VERSION: &str = "2";
/// What format 2 added has defaults, which say what format 1 meant.
const READABLE: [&str; 2] = ["1", VERSION];

#[derive(Clone, Serialize, Deserialize)]
pub struct Manifest {
    pub job: String,
    /// That of the plan.
    #[serde(default)]
    pub revision: u64,
    /// 0 until the first checkpoint.
    pub number: u64,
    pub time: i64,
    pub is_finished: bool,
    /// Of the attempt that wrote it, or of the savepoint that it is.
    pub writer: String,
    /// That of the writer's tenure, in a cluster.
    #[serde(default)]
    pub epoch: u64,
    /// The `writer` of the savepoint that the job started from.
    pub origin: Option<String>,
    /// Whether it is still that savepoint, with no checkpoint of its own.
    pub is_origin: bool,
    key_groups: usize,
    key_hash: String,
    pub next_id: u32,
    pub nodes: BTreeMap<String, StoredNode>,
    /// Oldest first.
    pub runs: Vec<RunInfo>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct StoredNode {
    /// Its cells are under this. A node gets a new one when they are converted or dropped.
    pub id: u32,
    pub kind: Kind,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Kind {
    Source,
    Sink,
    Operator(Box<StoredOperator>),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct StoredOperator {
    pub component: String,
    pub function: String,
    pub role: StoredRole,
    pub key: Option<Type>,
    /// For each input: the fields of the key, or none if a function sets it.
    pub key_by: Vec<(u8, Vec<String>)>,
    #[serde(flatten)]
    pub schema: Schema,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum StoredRole {
    Process,
    Lookup,
    Window { shape: WindowShape, processing_time: bool },
}

#[derive(Clone, Serialize, Deserialize)]
pub struct RunInfo {
    pub name: String,
    pub bytes: u64,
    pub index_bytes: u64,
    pub index_crc: u32,
    /// Deletes count.
    pub cells: u64,
    pub deletes: u64,
}

/// One shelf of one node.
pub type Space = u32;

pub fn space(id: u32, shelf: Shelf) -> Space {
    id * 4 + shelf as u32
}

pub fn unique_name() -> String {
    format!("{:016x}", fastrand::u64(..))
}

/// Whether it is what `unique_name` gives, or what a write to such a name leaves when it is interrupted.
pub fn is_unique_name(name: &str) -> bool {
    let name = name.split('#').next().unwrap_or(name);
    name.len() == 16 && name.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Whether it is a manifest, however damaged, and not some other file.
pub fn is_manifest(bytes: &[u8]) -> bool {
    bytes.starts_with(MAGIC.as_bytes()) || MAGIC.as_bytes().starts_with(bytes) || bytes.iter().all(|byte| *byte == 0)
}

pub fn damaged(place: &Place, name: &str, how: &str) -> Error {
    anyhow!(
        "the checkpoint is damaged: {place}/{name} {how}; restore its folder from a copy, or start from a savepoint"
    )
}

impl StoredOperator {
    pub fn meaning(&self) -> Meaning<'_> {
        let has_windows = matches!(self.role, StoredRole::Window { .. });
        Meaning { schema: &self.schema, key: self.key.as_ref(), has_windows }
    }
}

impl StoredNode {
    pub fn operator(&self) -> Option<&StoredOperator> {
        if let Kind::Operator(operator) = &self.kind { Some(operator) } else { None }
    }
}

impl Manifest {
    pub fn empty() -> Manifest {
        Manifest {
            job: String::new(),
            revision: 0,
            number: 0,
            time: now(),
            is_finished: false,
            writer: String::new(),
            epoch: 0,
            origin: None,
            is_origin: false,
            key_groups: KEY_GROUPS,
            key_hash: KEY_HASH.to_owned(),
            next_id: 0,
            nodes: BTreeMap::new(),
            runs: Vec::new(),
        }
    }

    pub fn new_id(&mut self) -> u32 {
        self.next_id += 1;
        self.next_id - 1
    }

    /// Those that belong to a node, in order.
    pub fn spaces(&self) -> Vec<Space> {
        let shelves = |node: &StoredNode| [Shelf::Keyed, Shelf::Broadcast, Shelf::Notes].map(|it| space(node.id, it));
        let mut spaces: Vec<_> = self.nodes.values().flat_map(shelves).collect();
        spaces.sort_unstable();
        spaces
    }

    pub fn encode(&self) -> Result<Vec<u8>> {
        let json = serde_json::to_string(self)? + "\n";
        Ok(format!("{MAGIC} {VERSION} {:08x}\n{json}", crc32fast::hash(json.as_bytes())).into_bytes())
    }

    pub fn read(place: &Place) -> Result<Option<Manifest>> {
        place.read(MANIFEST)?.map(|bytes| Manifest::decode(&bytes, place)).transpose()
    }

    pub fn decode(bytes: &[u8], place: &Place) -> Result<Manifest> {
        let text = String::from_utf8_lossy(bytes);
        let (head, json) = text.split_once('\n').unwrap_or_default();
        let [MAGIC, version, rest @ ..] = &head.split(' ').collect::<Vec<_>>()[..] else {
            return Err(damaged(place, MANIFEST, "does not begin as a checkpoint does"));
        };
        ensure!(
            READABLE.contains(version),
            "{place}/{MANIFEST} is damaged, or was written by a newer Penstock: its format is not {VERSION}"
        );
        ensure!(
            rest == [format!("{:08x}", crc32fast::hash(json.as_bytes()))],
            damaged(place, MANIFEST, "fails its checksum")
        );
        let manifest: Manifest = serde_json::from_str(json)?;
        let has_same_groups = manifest.key_groups == KEY_GROUPS && manifest.key_hash == KEY_HASH;
        ensure!(has_same_groups, "{place} groups its keys in a way that this Penstock does not");
        let are_ids_sound = manifest.next_id < 1 << 29 && manifest.nodes.values().all(|node| node.id < 1 << 29);
        ensure!(are_ids_sound, damaged(place, MANIFEST, "numbers its nodes wrongly"));
        Ok(manifest)
    }
}

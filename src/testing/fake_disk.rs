//! A disk in memory that loses, tears and reorders what was not synced, and fails on request.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::journal::{Directory, Disk, DiskFile};

/// Far smaller than a real sector, so that small records tear too.
const SECTOR: usize = 32;

/// One machine's disk and page cache. Clones share them.
#[derive(Clone)]
pub(crate) struct FakeDisk(Arc<Mutex<Machine>>);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Fault {
    /// The process dies in that call. It and all later ones fail, until [`FakeDisk::kill`].
    Death,
    /// That call fails. A write is left half done, and a sync drops what it should have stored.
    Error,
    /// As `Error`, and every later change fails too, until [`FakeDisk::kill`].
    Full,
}

/// What a power cut does to unsynced changes.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Loss {
    All,
    /// Each sector of each write, and each change of a name or size, is lost with this chance.
    Share(f64),
}

struct Machine {
    random: SmallRng,
    boot: Option<u64>,
    /// Handles of earlier processes no longer work.
    process: u64,
    files: Vec<Inode>,
    names: BTreeMap<String, usize>,
    stored_names: BTreeMap<String, usize>,
    /// Each is atomic: a name that goes, and a name that comes.
    name_changes: Vec<NameChange>,
    planned: Option<(u64, Fault)>,
    struck: Option<Fault>,
    writes: u64,
    syncs: u64,
}

type NameChange = (Option<String>, Option<(String, usize)>);

#[derive(Default)]
struct Inode {
    cached: Vec<u8>,
    stored: Vec<u8>,
    unsynced: Vec<Edit>,
}

enum Edit {
    Write(usize, Vec<u8>),
    Truncate(usize),
}

impl Edit {
    fn apply(&self, file: &mut Vec<u8>) {
        match self {
            Self::Write(offset, bytes) => overwrite(file, *offset, bytes),
            Self::Truncate(size) => file.resize(*size, 0),
        }
    }
}

fn overwrite(file: &mut Vec<u8>, offset: usize, bytes: &[u8]) {
    file.resize(file.len().max(offset + bytes.len()), 0);
    file[offset..offset + bytes.len()].copy_from_slice(bytes);
}

fn change_name(names: &mut BTreeMap<String, usize>, (gone, new): NameChange) {
    if let Some(name) = gone {
        names.remove(&name);
    }
    names.extend(new);
}

impl FakeDisk {
    pub(crate) fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(Machine {
            random: SmallRng::seed_from_u64(seed),
            boot: Some(1),
            process: 0,
            files: Vec::new(),
            names: BTreeMap::new(),
            stored_names: BTreeMap::new(),
            name_changes: Vec::new(),
            planned: None,
            struck: None,
            writes: 0,
            syncs: 0,
        })))
    }

    /// The directory as the current process sees it.
    pub(crate) fn directory(&self) -> Directory {
        let (disk, process) = (self.clone(), self.0.lock().unwrap().process);
        Directory::on(Arc::new(Process { disk, process }))
    }

    /// Lets this many changes and syncs succeed, and strikes the next.
    pub(crate) fn plan(&self, calls: u64, fault: Fault) {
        self.0.lock().unwrap().planned = Some((calls, fault));
    }

    /// The fault that has struck the current process, if any.
    pub(crate) fn struck(&self) -> Option<Fault> {
        self.0.lock().unwrap().struck
    }

    /// Ends the process and any planned fault. The page cache stays.
    pub(crate) fn kill(&self) {
        let mut machine = self.0.lock().unwrap();
        machine.process += 1;
        (machine.planned, machine.struck) = (None, None);
    }

    /// Ends the process and boots again.
    pub(crate) fn cut_power(&self, loss: Loss) {
        self.kill();
        let machine = &mut *self.0.lock().unwrap();
        let random = &mut machine.random;
        let mut survives = || matches!(loss, Loss::Share(share) if !random.random_bool(share));
        for file in &mut machine.files {
            for edit in file.unsynced.drain(..) {
                let Edit::Write(mut offset, bytes) = edit else {
                    survives().then(|| edit.apply(&mut file.stored));
                    continue;
                };
                let (head, rest) = bytes.split_at(bytes.len().min(SECTOR - offset % SECTOR));
                for sector in [head].into_iter().chain(rest.chunks(SECTOR)) {
                    survives().then(|| overwrite(&mut file.stored, offset, sector));
                    offset += sector.len();
                }
            }
            file.cached.clone_from(&file.stored);
        }
        for change in machine.name_changes.drain(..) {
            survives().then(|| change_name(&mut machine.stored_names, change));
        }
        machine.names.clone_from(&machine.stored_names);
        machine.boot = machine.boot.map(|boot| boot + 1);
    }

    /// Drops from the page cache what failed syncs did not store.
    pub(crate) fn evict(&self) {
        for file in &mut self.0.lock().unwrap().files {
            file.cached.clone_from(&file.stored);
            let edits = file.unsynced.iter();
            edits.for_each(|edit| edit.apply(&mut file.cached));
        }
    }

    /// Makes this a system that cannot tell one boot from another.
    pub(crate) fn hide_boot_id(&self) {
        self.0.lock().unwrap().boot = None;
    }

    /// Changes a file behind the server's back, for good.
    pub(crate) fn tamper(&self, name: &str, change: impl FnOnce(&mut Vec<u8>)) {
        let machine = &mut *self.0.lock().unwrap();
        let file = &mut machine.files[machine.names[name]];
        change(&mut file.cached);
        file.stored.clone_from(&file.cached);
        file.unsynced.clear();
    }

    /// Every file, by name.
    pub(crate) fn contents(&self) -> BTreeMap<String, Vec<u8>> {
        let machine = self.0.lock().unwrap();
        let file =
            |(name, id): (&String, &usize)| (name.clone(), machine.files[*id].cached.clone());
        machine.names.iter().map(file).collect()
    }

    /// How many write calls there have been.
    pub(crate) fn writes(&self) -> u64 {
        self.0.lock().unwrap().writes
    }

    /// How many syncs there have been, of files and of the directory.
    pub(crate) fn syncs(&self) -> u64 {
        self.0.lock().unwrap().syncs
    }

    /// Removes a file behind the server's back, for good.
    pub(crate) fn lose(&self, name: &str) {
        let machine = &mut *self.0.lock().unwrap();
        machine.names.remove(name).unwrap();
        machine.stored_names.clone_from(&machine.names);
        machine.name_changes.clear();
    }
}

impl Machine {
    /// Counts one change or sync, and says whether it fails.
    fn attempt(&mut self) -> io::Result<()> {
        match &mut self.planned {
            Some((0, fault)) => (self.struck, self.planned) = (Some(*fault), None),
            _ if self.struck == Some(Fault::Full) => {}
            planned => {
                planned.iter_mut().for_each(|(calls, _)| *calls -= 1);
                return Ok(());
            }
        }
        Err(match self.struck {
            Some(Fault::Full) => ErrorKind::StorageFull.into(),
            _ => io::Error::other("input/output error"),
        })
    }

    fn change_name(&mut self, change: NameChange) -> io::Result<()> {
        self.attempt()?;
        change_name(&mut self.names, change.clone());
        self.name_changes.push(change);
        Ok(())
    }

    fn edit(&mut self, id: usize, edit: Edit) {
        edit.apply(&mut self.files[id].cached);
        self.files[id].unsynced.push(edit);
    }

    fn find(&self, name: &str) -> io::Result<usize> {
        Ok(*self.names.get(name).ok_or(ErrorKind::NotFound)?)
    }
}

#[derive(Clone)]
struct Process {
    disk: FakeDisk,
    process: u64,
}

impl Process {
    fn machine(&self) -> io::Result<MutexGuard<'_, Machine>> {
        let machine = self.disk.0.lock().unwrap();
        let alive = machine.process == self.process && machine.struck != Some(Fault::Death);
        let dead = || io::Error::other("the process is dead");
        alive.then_some(machine).ok_or_else(dead)
    }
}

impl Disk for Process {
    fn path(&self) -> &Path {
        Path::new("/fake")
    }

    fn boot_id(&self) -> Option<String> {
        self.disk
            .0
            .lock()
            .unwrap()
            .boot
            .map(|boot| boot.to_string())
    }

    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.machine()?.names.keys().cloned().collect())
    }

    fn create(&self, name: &str) -> io::Result<Arc<dyn DiskFile>> {
        let mut machine = self.machine()?;
        let id = machine.files.len();
        machine.change_name((None, Some((name.into(), id))))?;
        machine.files.push(Inode::default());
        Ok(Arc::new(Handle(self.clone(), id)))
    }

    fn open(&self, name: &str) -> io::Result<Arc<dyn DiskFile>> {
        Ok(Arc::new(Handle(self.clone(), self.machine()?.find(name)?)))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut machine = self.machine()?;
        let id = machine.find(from)?;
        machine.change_name((Some(from.into()), Some((to.into(), id))))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        let mut machine = self.machine()?;
        machine.find(name)?;
        machine.change_name((Some(name.into()), None))
    }

    fn sync(&self) -> io::Result<()> {
        let machine = &mut *self.machine()?;
        machine.syncs += 1;
        machine.attempt()?;
        machine.stored_names.clone_from(&machine.names);
        machine.name_changes.clear();
        Ok(())
    }
}

struct Handle(Process, usize);

impl DiskFile for Handle {
    fn size(&self) -> io::Result<u64> {
        Ok(self.0.machine()?.files[self.1].cached.len() as u64)
    }

    fn read(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let machine = self.0.machine()?;
        let range = offset as usize..offset as usize + buffer.len();
        let bytes = machine.files[self.1].cached.get(range);
        buffer.copy_from_slice(bytes.ok_or(ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let mut machine = self.0.machine()?;
        let outcome = machine.attempt();
        let done = match outcome {
            Ok(()) => bytes.len(),
            Err(_) => machine.random.random_range(0..=bytes.len()),
        };
        machine.writes += 1;
        machine.edit(self.1, Edit::Write(offset as usize, bytes[..done].to_vec()));
        outcome
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        let mut machine = self.0.machine()?;
        machine.attempt()?;
        machine.edit(self.1, Edit::Truncate(size as usize));
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let machine = &mut *self.0.machine()?;
        machine.syncs += 1;
        let outcome = machine.attempt();
        let file = &mut machine.files[self.1];
        if outcome.is_ok() {
            let edits = file.unsynced.drain(..);
            edits.for_each(|edit| edit.apply(&mut file.stored));
        } else if machine.struck != Some(Fault::Death) {
            // As Linux does: the pages count as clean, and no later sync stores them.
            let is_lost = |edit: &Edit| matches!(edit, Edit::Write(..));
            let random = &mut machine.random;
            file.unsynced
                .retain(|edit| !is_lost(edit) || random.random_bool(0.3));
        }
        outcome
    }
}

//! Values that come from files, and follow those files while the process runs.

use std::fmt::Display;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError, SyncSender};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;
use std::{fs, io, thread};

use anyhow::{Context, Result, anyhow, ensure};
use tokio::sync::watch;

/// A change is read once two looks in a row agree, so that its writer has time to finish.
const LOOK_INTERVAL: Duration = Duration::from_secs(1);
/// A value's files are taken to hang once this many looks are waiting for them.
const WAITING_LOOKS: usize = 5;
const HANGS: &str = "its file system does not answer";

/// The latest good value. Any thread may read it, and never waits for a file.
pub(crate) struct Live<T>(watch::Receiver<Arc<T>>);

impl<T> Live<T> {
    pub(crate) fn fixed(value: T) -> Self {
        Self(watch::channel(Arc::new(value)).1)
    }

    pub(crate) fn get(&self) -> Arc<T> {
        self.0.borrow().clone()
    }
}

impl<T> Clone for Live<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

/// All the files that are watched.
#[derive(Clone, Default)]
pub(crate) struct Reloader(Arc<Mutex<Vec<Arc<Watched>>>>);

/// The threads that look at the files. They end when this is dropped.
pub(crate) struct Watcher(mpsc::Sender<()>);

#[derive(Clone)]
pub(crate) struct ReloadStatus {
    pub name: &'static str,
    pub reloads: u64,
    /// Why what is on disk is not in force.
    pub failure: Option<String>,
}

/// The files of one value.
struct Watched {
    paths: Vec<PathBuf>,
    load: Load,
    /// Held while the files are read, so the status has a lock of its own.
    stamps: Mutex<Stamps>,
    status: Mutex<ReloadStatus>,
}

type Load = Box<dyn Fn() -> Result<Candidate> + Send + Sync>;
type Job = fn(&Watched);
/// Puts a value that was read in force, and describes it.
type Candidate = Box<dyn FnOnce() -> String>;

struct Stamps {
    in_force: Stamp,
    last_seen: Stamp,
}

/// Changes when a file is written or replaced, or a link on the way to it is.
type Stamp = Vec<Option<(u64, u64, u64, i64, i64)>>;

impl Reloader {
    /// Calls `load` now, and again with the value in force when any of `paths` has changed. A later
    /// error leaves that value in force. Errors and values are logged, so neither may show a secret.
    pub(crate) fn watch<T: Display + Send + Sync + 'static>(
        &self,
        name: &'static str,
        paths: &[&Path],
        load: impl Fn(Option<&T>) -> Result<T> + Send + Sync + 'static,
    ) -> Result<Live<T>> {
        let paths = Vec::from_iter(paths.iter().map(PathBuf::from));
        let before = stamp(&paths);
        let first = load(None)?;
        if paths.iter().any(|path| is_special(path)) {
            // A pipe can be read only once.
            return Ok(Live::fixed(first));
        }
        let (sender, receiver) = watch::channel(Arc::new(first));
        let load = move || -> Result<Candidate> {
            let (in_force, sender) = (sender.borrow().clone(), sender.clone());
            let value = Arc::new(load(Some(&in_force))?);
            Ok(Box::new(move || {
                sender.send_replace(value.clone());
                value.to_string()
            }))
        };
        self.add(name, paths, before, Box::new(load));
        Ok(Live(receiver))
    }

    /// As [`Self::watch`], for a value that is kept elsewhere. `put` puts each in force.
    pub(crate) fn feed<T: Display + 'static>(
        &self,
        name: &'static str,
        path: &Path,
        load: impl Fn(&Path) -> Result<T> + Send + Sync + 'static,
        put: impl Fn(T) + Clone + Send + Sync + 'static,
    ) -> Result<()> {
        let (paths, path) = (vec![path.to_owned()], path.to_owned());
        let before = stamp(&paths);
        put(load(&path)?);
        if !is_special(&path) {
            let load = move || -> Result<Candidate> {
                let (value, put) = (load(&path)?, put.clone());
                Ok(Box::new(move || {
                    let description = value.to_string();
                    put(value);
                    description
                }))
            };
            self.add(name, paths, before, Box::new(load));
        }
        Ok(())
    }

    fn add(&self, name: &'static str, paths: Vec<PathBuf>, before: Stamp, load: Load) {
        lock(&self.0).push(Arc::new(Watched {
            paths,
            load,
            stamps: Mutex::new(Stamps {
                in_force: before.clone(),
                last_seen: before,
            }),
            status: Mutex::new(ReloadStatus {
                name,
                reloads: 0,
                failure: None,
            }),
        }));
    }

    /// Reads one value's files on this thread, and leaves the logging to the caller.
    pub(crate) fn read_now(&self, name: &str) -> Result<()> {
        let is_named = |watched: &Arc<Watched>| lock(&watched.status).name == name;
        let watched = self.all().into_iter().find(is_named);
        let watched = watched.with_context(|| format!("there is no --{name} to read again"))?;
        ensure!(
            lock(&watched.status).failure.as_deref() != Some(HANGS),
            HANGS
        );
        let outcome = watched.read(&mut lock(&watched.stamps), stamp(&watched.paths));
        watched.count(&outcome);
        outcome.map(drop)
    }

    pub(crate) fn start(&self) -> io::Result<Watcher> {
        let (reloader, (sender, requests)) = (self.clone(), mpsc::channel());
        let work = move || {
            let mut readers = Readers::default();
            loop {
                match requests.recv_timeout(LOOK_INTERVAL) {
                    Ok(()) => readers.reload(&reloader),
                    Err(RecvTimeoutError::Timeout) => readers.look(&reloader),
                    Err(RecvTimeoutError::Disconnected) => return,
                }
            }
        };
        thread::Builder::new().name("reload".into()).spawn(work)?;
        Ok(Watcher(sender))
    }

    pub(crate) fn statuses(&self) -> Vec<ReloadStatus> {
        Vec::from_iter(self.all().iter().map(|it| lock(&it.status).clone()))
    }

    fn all(&self) -> Vec<Arc<Watched>> {
        lock(&self.0).clone()
    }
}

/// A thread for each value, because a mount can hang.
#[derive(Default)]
struct Readers(Vec<(Arc<Watched>, SyncSender<Job>)>);

impl Readers {
    fn look(&mut self, reloader: &Reloader) {
        self.start_missing(reloader);
        for (watched, jobs) in &self.0 {
            if jobs.try_send(Watched::look).is_err() {
                watched.fail(anyhow!(HANGS));
            }
        }
    }

    fn reload(&mut self, reloader: &Reloader) {
        self.start_missing(reloader);
        for (_, jobs) in &self.0 {
            // With no room it has a reload to come already, or has failed and so will read again.
            let _ = jobs.try_send(Watched::reload);
        }
    }

    fn start_missing(&mut self, reloader: &Reloader) {
        for watched in reloader.all().split_off(self.0.len()) {
            let ((sender, jobs), own) = (mpsc::sync_channel::<Job>(WAITING_LOOKS), watched.clone());
            let work = move || jobs.into_iter().for_each(|job| job(&own));
            match thread::Builder::new().name("reload".into()).spawn(work) {
                Ok(_) => self.0.push((watched, sender)),
                Err(error) => return watched.fail(error.into()),
            }
        }
    }
}

impl Watcher {
    /// Has every file read at once, changed or not.
    pub(crate) fn reload(&self) {
        let _ = self.0.send(());
    }
}

impl Watched {
    fn look(&self) {
        let (mut stamps, now) = (lock(&self.stamps), stamp(&self.paths));
        let has_settled = std::mem::replace(&mut stamps.last_seen, now.clone()) == now;
        // A failure can pass with no change to the files, as a lack of descriptors does.
        let earlier_failure = lock(&self.status).failure.clone();
        if has_settled && (now != stamps.in_force || earlier_failure.is_some()) {
            let outcome = self.read(&mut stamps, now);
            self.report(outcome, earlier_failure);
        }
    }

    fn reload(&self) {
        let mut stamps = lock(&self.stamps);
        let outcome = self.read(&mut stamps, stamp(&self.paths));
        self.report(outcome, None);
    }

    fn read(&self, stamps: &mut Stamps, before: Stamp) -> Result<String> {
        for path in &self.paths {
            ensure!(!is_special(path), "{} is not a file", path.display());
        }
        let put_in_force = (self.load)()?;
        let is_unchanged = stamp(&self.paths) == before;
        ensure!(is_unchanged, "a file changed while it was read");
        stamps.in_force = before;
        Ok(put_in_force())
    }

    fn fail(&self, error: anyhow::Error) {
        let earlier_failure = lock(&self.status).failure.clone();
        self.report(Err(error), earlier_failure);
    }

    /// Returns the value's name.
    fn count(&self, outcome: &Result<String>) -> &'static str {
        let mut status = lock(&self.status);
        status.reloads += u64::from(outcome.is_ok());
        status.failure = outcome.as_ref().err().map(|error| format!("{error:#}"));
        status.name
    }

    fn report(&self, outcome: Result<String>, already_logged: Option<String>) {
        let name = self.count(&outcome);
        match outcome.map_err(|error| format!("{error:#}")) {
            Ok(value) => tracing::info!("reloaded {name}: {value}"),
            Err(why) if Some(&why) == already_logged.as_ref() => {}
            Err(why) => tracing::error!("cannot reload {name}, so the old stays in force: {why}"),
        }
    }
}

fn stamp(paths: &[PathBuf]) -> Stamp {
    let of = |it: fs::Metadata| (it.dev(), it.ino(), it.len(), it.ctime(), it.ctime_nsec());
    Vec::from_iter(paths.iter().map(|path| fs::metadata(path).ok().map(of)))
}

fn is_special(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|file| !file.is_file())
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("a panic stops the process")
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use nix::sys::stat::Mode;
    use nix::unistd::mkfifo;
    use tempfile::TempDir;

    use super::*;

    /// The readers' jobs, on this thread.
    impl Reloader {
        fn look(&self) {
            self.all().iter().for_each(|watched| watched.look());
        }

        fn reload(&self) {
            self.all().iter().for_each(|watched| watched.reload());
        }
    }

    fn number(path: &Path) -> Result<u32> {
        Ok(fs::read_to_string(path)?.parse()?)
    }

    fn watch_number(path: &Path) -> (Reloader, Live<u32>) {
        let (reloader, owned) = (Reloader::default(), path.to_owned());
        let live = reloader.watch("number", &[path], move |_| number(&owned));
        (reloader, live.unwrap())
    }

    fn file_of(text: &str) -> (TempDir, PathBuf) {
        let folder = TempDir::new().unwrap();
        let path = folder.path().join("number");
        fs::write(&path, text).unwrap();
        (folder, path)
    }

    /// The value, the count of reloads and whether it is failing, after two more looks.
    fn settle(reloader: &Reloader, live: &Live<u32>) -> (u32, u64, bool) {
        reloader.look();
        reloader.look();
        let status = reloader.statuses().remove(0);
        (*live.get(), status.reloads, status.failure.is_some())
    }

    #[test]
    fn a_file_is_not_read_while_it_keeps_changing() {
        let (_folder, path) = file_of("7");
        let (reloader, live) = watch_number(&path);
        assert_eq!(settle(&reloader, &live), (7, 0, false));
        for part in ["", "1", "12", "123"] {
            fs::write(&path, part).unwrap();
            reloader.look();
            assert_eq!(*live.get(), 7);
        }
        assert_eq!(settle(&reloader, &live), (123, 1, false));
        assert_eq!(settle(&reloader, &live), (123, 1, false));
    }

    #[test]
    fn a_bad_file_a_missing_one_or_a_pipe_leaves_the_old_value_until_it_is_mended() {
        let (_folder, path) = file_of("7");
        let (reloader, live) = watch_number(&path);
        fs::write(&path, "seven").unwrap();
        assert_eq!(settle(&reloader, &live), (7, 0, true));
        fs::remove_file(&path).unwrap();
        assert_eq!(settle(&reloader, &live), (7, 0, true));
        mkfifo(&path, Mode::S_IRWXU).unwrap();
        assert_eq!(settle(&reloader, &live), (7, 0, true));
        fs::remove_file(&path).unwrap();
        fs::write(&path, "80").unwrap();
        assert_eq!(settle(&reloader, &live), (80, 1, false));
    }

    #[test]
    fn a_swapped_link_is_followed_and_swapping_it_back_ends_a_failure() {
        let folder = TempDir::new().unwrap();
        let at = |name: &str| folder.path().join(name);
        for name in ["1", "2", "x"] {
            fs::create_dir(at(name)).unwrap();
            fs::write(at(name).join("number"), name).unwrap();
        }
        let swap = |name| {
            symlink(name, at("..data_tmp")).unwrap();
            fs::rename(at("..data_tmp"), at("..data")).unwrap();
        };
        swap("1");
        symlink("..data/number", at("number")).unwrap();
        let (reloader, live) = watch_number(&at("number"));
        for (name, expected) in [
            ("2", (2, 1, false)),
            ("x", (2, 1, true)),
            ("2", (2, 2, false)),
        ] {
            swap(name);
            assert_eq!(settle(&reloader, &live), expected);
        }
    }

    #[test]
    fn what_was_read_during_a_write_is_dropped() {
        let (_folder, path) = file_of("7");
        let (reloader, owned) = (Reloader::default(), path.clone());
        let load = move |_: Option<&u32>| {
            let found = number(&owned)?;
            if found == 12 {
                fs::write(&owned, "1234")?;
            }
            Ok(found)
        };
        let live = reloader.watch("number", &[&path], load).unwrap();
        fs::write(&path, "12").unwrap();
        reloader.reload();
        assert_eq!(*live.get(), 7);
        assert_eq!(settle(&reloader, &live), (1234, 1, false));
    }

    #[test]
    fn a_file_that_hangs_shows_as_failing_and_holds_up_no_other() {
        let ((_folder, path), reloader) = (file_of("7"), Reloader::default());
        let (mount, (loaded, loads)) = (Arc::new(Mutex::new(())), mpsc::channel());
        for (name, mount) in [("hung", mount.clone()), ("sound", Arc::default())] {
            let load = move |path: &Path| {
                let _answering = lock(&mount);
                number(path)
            };
            let loaded = loaded.clone();
            let put = move |value| _ = loaded.send((name, value));
            reloader.feed(name, &path, load, put).unwrap();
        }
        let next_load = || loads.recv_timeout(Duration::from_secs(60)).unwrap();
        assert_eq!([next_load(), next_load()], [("hung", 7), ("sound", 7)]);

        let (hanging, mut readers) = (lock(&mount), Readers::default());
        fs::write(&path, "80").unwrap();
        readers.reload(&reloader);
        assert_eq!(next_load(), ("sound", 80));
        (0..=WAITING_LOOKS).for_each(|_| readers.look(&reloader));
        assert_eq!(reloader.statuses()[0].failure.as_deref(), Some(HANGS));
        assert_eq!(reloader.read_now("hung").unwrap_err().to_string(), HANGS);

        drop(hanging);
        assert!(std::iter::repeat_with(next_load).any(|load| load == ("hung", 80)));
        // That waits for the thread that has just read it.
        reloader.look();
        assert_eq!(reloader.statuses()[0].failure, None);
    }

    #[test]
    fn a_pipe_that_was_given_at_the_start_is_read_once() {
        let folder = TempDir::new().unwrap();
        let path = folder.path().join("pipe");
        mkfifo(&path, Mode::S_IRWXU).unwrap();
        let (reloader, live) = thread::scope(|scope| {
            scope.spawn(|| fs::write(&path, "7").unwrap());
            watch_number(&path)
        });
        reloader.reload();
        assert_eq!((*live.get(), reloader.statuses().len()), (7, 0));
    }
}

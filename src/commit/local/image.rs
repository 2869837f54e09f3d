//! Images in a lone server's format. A backup is a snapshot whose header also says when it was taken.

use std::io::{self, Write};
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};

use super::record::{RecordHeader, RecoveryInfo, ServerPhase, WaitCause};
use super::recovery::Stored;
use crate::clock::Time;
use crate::commit::image::{Image, Kind, LogEnd, Source};
use crate::commit::startup::{Loader, millis};
use crate::journal::{
    Directory, Index, SnapshotReader, SnapshotWriter, StorageError, write_snapshot,
};
use crate::table::Table;

/// The record that an image stands for.
const INDEX: Index = 1;

/// `None` if no lone server has stored anything here.
pub(in crate::commit) fn read_directory(dir: &Directory) -> Result<Option<Source>> {
    let mut table = Table::default();
    let stored = Stored::load(dir, &mut table)?;
    let Some(recovery) = &stored.recovery else {
        return Ok(None);
    };

    Ok(Some(Source {
        image: image(table, stored.stamp, recovery, dir.last_written()?),
        kind: Kind::LoneServer,
        format: dir.highest_format()?,
        log_end: LogEnd::of(&stored.scan),
    }))
}

/// A backup or a snapshot, under any name.
pub(in crate::commit) fn read_file(path: &Path, modified: SystemTime) -> Result<Source> {
    let mut file = SnapshotReader::at(path)?;
    let header = decode_header(&file.metadata);
    let (stamp, recovery, taken) =
        header.map_err(|_| file.damaged("it is not a backup or a lone server's snapshot"))?;
    let (mut table, mut loader) = (Table::default(), Loader::new());
    while loader.chunk(&mut table, &mut file)? {}
    file.require_end()?;
    Ok(Source {
        image: image(table, stamp, &recovery, taken.unwrap_or(modified)),
        kind: taken.map_or(Kind::Snapshot, |_| Kind::Backup),
        format: file.format()?,
        log_end: LogEnd::Sound,
    })
}

fn decode_header(metadata: &[u8]) -> Result<(Time, RecoveryInfo, Option<SystemTime>)> {
    let (RecordHeader { stamp, recovery }, rest) = postcard::take_from_bytes(metadata)?;
    let recovery = recovery.context("it has no recovery info")?;
    if rest.is_empty() {
        return Ok((stamp, recovery, None));
    }
    let (unix_micros, rest) = postcard::take_from_bytes(rest)?;
    ensure!(rest.is_empty(), "it is too long");
    let taken = SystemTime::UNIX_EPOCH + Duration::from_micros(unix_micros);
    Ok((stamp, recovery, Some(taken)))
}

/// The files may be a copy, so the horizon and the reserved tokens count whatever the boot id is.
fn image(mut table: Table, stamp: Time, recovery: &RecoveryInfo, written: SystemTime) -> Image {
    table.skip_tokens_to(recovery.reserved_token);
    Image {
        table,
        stamp,
        wait: Duration::from_millis(recovery.horizon),
        written,
    }
}

/// Every start on this header waits, until one has waited to the end.
fn header(image: &Image) -> Vec<u8> {
    let recovery = Some(RecoveryInfo {
        horizon: millis(image.wait),
        reserved_token: image.table.last_token(),
        phase: ServerPhase::Waiting(WaitCause::Restored),
    });
    let (stamp, mut bytes) = (image.stamp, Vec::new());
    RecordHeader { stamp, recovery }.encode(&mut bytes);
    bytes
}

pub(in crate::commit) fn write_directory(
    image: &mut Image,
    dir: &Directory,
) -> Result<(), StorageError> {
    let mut writer = SnapshotWriter::create(dir, INDEX, &header(image))?;
    image.chunks().try_for_each(|chunk| writer.append(&chunk))?;
    writer.finish().map(drop)
}

pub(crate) fn write_backup(image: &mut Image, out: impl Write) -> io::Result<()> {
    let taken = image.written.duration_since(SystemTime::UNIX_EPOCH);
    let unix_micros = taken.unwrap_or_default().as_micros() as u64;
    let metadata = postcard::to_extend(&unix_micros, header(image)).map_err(io::Error::other)?;
    write_snapshot(out, INDEX, &metadata, image.chunks())
}

//! Walks a tree that its tenant may be changing, and sends what the receiver lacks. It keeps no list of the tree.

use std::fs::File;
use std::io;

use rustix::fs::AtFlags;

use super::blocks::{self, BLOCK, Digest};
use super::entry::{self, Attributes, Entry, Found, SMALL_FILE};
use super::send::{Sender, unreadable};
use super::wire::{BATCH, LinkAnswer, Name, Step, breach, check_name};
use crate::model::error::{IoResult, Result};
use crate::system::tree;

/// A directory on the way down.
#[derive(Clone, Copy)]
struct Place<'a> {
    directory: &'a File,
    depth: usize,
}

impl Sender<'_> {
    pub fn send_tree(&mut self, top: File) -> Result<()> {
        self.directory(&Entry::of(top).map_err(unreadable)?, false, 0)
    }

    fn attributes(&mut self, entry: &Entry) -> Result<Attributes> {
        entry.attributes(&mut self.buffer).map_err(unreadable)
    }

    fn directory(&mut self, entry: &Entry, is_new: bool, depth: usize) -> Result<()> {
        tree::check_depth(depth).map_err(unreadable)?;
        let place = Place { directory: &entry.file, depth };
        // First, since what has gone may have made the room for what has come.
        let is_empty = is_new || self.remove_strays(place)?;
        let mut names = entry::names_in(place.directory).map_err(unreadable)?;
        loop {
            let batch: Vec<Name> = names.by_ref().take(BATCH).collect::<io::Result<_>>().map_err(unreadable)?;
            if batch.is_empty() {
                break;
            }
            let due = match is_empty {
                true => batch.into_iter().map(|name| (name, Found::Nothing)).collect(),
                false => self.differing(place, batch)?,
            };
            for (name, theirs) in due {
                self.named_entry(place, name, theirs)?;
            }
        }
        let attributes = self.attributes(entry)?;
        self.wire.send(&Step::Leave(attributes))
    }

    /// Returns whether the receiver's directory was empty.
    fn remove_strays(&mut self, place: Place) -> Result<bool> {
        self.wire.tell(&Step::AskSum)?;
        let own = entry::sum_of_names(place.directory, self.hasher).map_err(unreadable)?;
        let theirs: Option<Digest> = self.wire.receive()?;
        if theirs.is_none() || theirs == own {
            return Ok(theirs.is_none());
        }
        loop {
            let names: Vec<Name> = self.wire.ask(&Step::AskNames)?;
            if names.is_empty() {
                return Ok(false);
            }
            for name in names {
                // Else the receiver could learn which paths this node has.
                check_name(&name)?;
                let found = rustix::fs::statat(place.directory, &*name, AtFlags::SYMLINK_NOFOLLOW);
                if found.if_found().map_err(unreadable)?.is_none() {
                    self.wire.send(&Step::Remove(name))?;
                }
            }
        }
    }

    /// Those of the names that are not known to be the same, each with what the receiver has.
    fn differing(&mut self, place: Place, names: Vec<Name>) -> Result<Vec<(Name, Found)>> {
        self.wire.tell(&Step::AskEntries(names.clone()))?;
        let mut summaries = Vec::new();
        for name in &names {
            let entry = Entry::open(place.directory, name).map_err(unreadable)?;
            let entry = entry.filter(|entry| !entry.has_other_names());
            summaries.push(entry.map_or(Ok(None), |entry| self.whole_summary(&entry))?);
        }
        let theirs: Vec<Found> = self.wire.receive()?;
        if theirs.len() != names.len() {
            return Err(breach("the wrong number of entries"));
        }
        let all = names.into_iter().zip(theirs).zip(summaries);
        Ok(all.filter(|((_, theirs), own)| *own != Some(*theirs)).map(|(due, _)| due).collect())
    }

    /// `None` for an entry of which no summary tells all.
    fn whole_summary(&mut self, entry: &Entry) -> Result<Option<Found>> {
        if entry.kind().is_dir() || entry.found.stx_size > SMALL_FILE {
            return Ok(None);
        }
        entry.summary(self.hasher, &mut self.buffer).map(Some).map_err(unreadable)
    }

    fn named_entry(&mut self, place: Place, name: Name, theirs: Found) -> Result<()> {
        let Some(entry) = Entry::open(place.directory, &name).map_err(unreadable)? else { return Ok(()) };
        if !entry.has_other_names() {
            return self.entry(place, name, &entry, theirs);
        }
        let (key, names) = (entry.key(), entry.found.stx_nlink.into());
        let answer: LinkAnswer = self.wire.ask(&Step::Link { name: name.clone(), key, names })?;
        let Some(theirs) = answer else { return Ok(()) };
        if theirs == Found::Nothing || self.whole_summary(&entry)? != Some(theirs) {
            self.entry(place, name.clone(), &entry, theirs)?;
        }
        self.wire.send(&Step::Remember { name, key })
    }

    fn entry(&mut self, place: Place, name: Name, entry: &Entry, theirs: Found) -> Result<()> {
        if entry.kind().is_dir() {
            let is_new = theirs != Found::Directory;
            self.wire.send(&Step::Enter { name, is_new })?;
            return self.directory(entry, is_new, place.depth + 1);
        }
        let attributes = self.attributes(entry)?;
        if let Some(special) = entry.special().map_err(unreadable)? {
            return self.wire.send(&Step::Make { name, special, attributes });
        }
        let length = entry.found.stx_size;
        let is_new = !matches!(theirs, Found::File(_)) || length <= BLOCK as u64;
        self.wire.send(&Step::Open { name, is_new, length })?;
        self.bytes(entry, is_new)?;
        self.wire.send(&Step::Close(attributes))
    }

    fn bytes(&mut self, Entry { file, found }: &Entry, is_new: bool) -> Result<()> {
        let (length, mut at) = (found.stx_size, 0);
        let is_one_block = length <= BLOCK as u64 && found.stx_blocks > 0;
        while at < length {
            let data = if is_one_block { at..length } else { blocks::next_data(file, at..length) };
            if data.start > at && !is_new {
                self.wire.send(&Step::Zero { offset: at, length: data.start - at })?;
            }
            at = data.end;
            if is_new { self.send_range(file, data)? } else { self.compare_range(file, data)? }
        }
        Ok(())
    }
}

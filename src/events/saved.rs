//! The events in memory that the supervisor keeps, so that the next worker has them.
//!
//! Each has a slot, and the slots are used from the first on. One lies within a page and is written by one system
//! call, so a worker that is killed leaves it whole.

use std::fs::File;
use std::os::unix::fs::FileExt;

use super::Event;

const SLOT: usize = 2048;
/// Of a longer text and topic, a later worker has only this much.
const TEXT: usize = 1300;
const TOPIC: usize = 600;

pub(super) struct Saved {
    file: File,
    offset: u64,
}

impl Saved {
    pub fn new(file: File, offset: u64) -> Saved {
        Saved { file, offset: offset.next_multiple_of(SLOT as u64) }
    }

    fn offset_of(&self, slot: usize) -> u64 {
        self.offset + (slot * SLOT) as u64
    }

    /// The events of the slots that are in use, of `slots` at most.
    pub fn load(&self, slots: usize) -> Vec<Event> {
        let load = |slot| {
            let mut bytes = [0; SLOT];
            let len = self.file.read_at(&mut bytes, self.offset_of(slot)).ok()?;
            postcard::from_bytes(&bytes[..len])
                .ok()
                .filter(|event: &Event| event.order > 0 && event.slot == slot)
        };
        (0..slots).map_while(load).collect()
    }

    pub fn store(&self, event: &Event) {
        let cut = |text: &String, most| text[..text.floor_char_boundary(most)].to_owned();
        let topic = event.topic.as_ref().map(|topic| cut(topic, TOPIC));
        let bytes = postcard::to_stdvec(&Event { text: cut(&event.text, TEXT), topic, ..*event });
        let bytes = bytes.expect("plain data always encodes");
        // With no memory for it, the event lasts only as long as this worker.
        let _ = self.file.write_at(&bytes, self.offset_of(event.slot));
    }
}

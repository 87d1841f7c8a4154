//! Following a command's physical region page entries to its data.

use crate::entry::{Outcome, blame, require, status};
use crate::registers::PAGE;
use crate::{Drive, Submission};

fn unmapped<T>(address: u64) -> Outcome<T> {
    blame(
        status::TRANSFER_ERROR,
        format!("{address:#x} is not mapped for it"),
    )
}

impl Drive {
    /// The address and the length of each piece of a transfer.
    fn pieces(&mut self, command: &Submission, bytes: u64) -> Outcome<Vec<(u64, usize)>> {
        let aligned = |address: u64, to: u64| {
            let is_aligned = address.is_multiple_of(to);
            require(
                is_aligned,
                status::INVALID_PRP_OFFSET,
                "a misaligned PRP entry",
            )
        };
        let limit = self.spec.largest_transfer;
        let fits = limit == 0 || bytes <= PAGE << limit.min(32);
        require(fits, status::INVALID_FIELD, "a transfer larger than MDTS")?;
        let [first, mut next] = command.pointers();
        aligned(first, 4)?;
        let head = bytes.min(PAGE - first % PAGE);
        let (mut pieces, mut left) = (vec![(first, head as usize)], bytes - head);
        match left {
            0 => require(
                next == 0,
                status::INVALID_FIELD,
                "a second PRP entry for one page",
            )?,
            1..=PAGE => {
                aligned(next, PAGE)?;
                pieces.push((next, left as usize));
            }
            _ => {
                aligned(next, 8)?;
                while left != 0 {
                    let mut entry = [0; 8];
                    if !self.memory.read(next, &mut entry) {
                        return unmapped(next);
                    }
                    let entry = u64::from_le_bytes(entry);
                    aligned(entry, PAGE)?;
                    next += 8;
                    // The last entry of a page leads to the rest of the list, if there is more.
                    if next.is_multiple_of(PAGE) && left > PAGE {
                        next = entry;
                    } else {
                        pieces.push((entry, left.min(PAGE) as usize));
                        left -= left.min(PAGE);
                    }
                }
            }
        }
        Ok(pieces)
    }

    pub(crate) fn take_from_host(&mut self, command: &Submission, bytes: u64) -> Outcome<Vec<u8>> {
        let pieces = self.pieces(command, bytes)?;
        let (mut data, mut done) = (vec![0; bytes as usize], 0);
        for (address, len) in pieces {
            if !self.memory.read(address, &mut data[done..done + len]) {
                return unmapped(address);
            }
            done += len;
        }
        Ok(data)
    }

    pub(crate) fn give_to_host(&mut self, command: &Submission, data: &[u8]) -> Outcome<()> {
        let mut done = 0;
        for (address, len) in self.pieces(command, data.len() as u64)? {
            if !self.memory.write(address, &data[done..done + len]) {
                return unmapped(address);
            }
            done += len;
        }
        Ok(())
    }
}

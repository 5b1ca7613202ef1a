//! The positions of a line's greatest elements, in one pass.
//!
//! Only an element that beats a bar becomes a candidate. When the candidates are twice as many as are wanted, the lesser half
//! goes and the bar rises. So most elements cost one comparison, and no input takes more than linear time before the last sort.

use super::Ordered;

/// The elements that are compared with the bar at once.
const BLOCK: usize = 16;

/// A candidate as a number that is less for a better one: its key reversed, and then its position.
fn candidate(x: impl Ordered, position: usize) -> u128 {
    u128::from(!x.key()) << 64 | position as u128
}

fn position_of(candidate: u128) -> usize {
    candidate as u64 as usize
}

/// Fills `found`, which is no longer than `line`, with the positions of its greatest elements, from the greatest down.
///
/// NaN is greatest, and of equal elements the earlier comes first. `candidates` is a workspace. `None` if memory is short.
pub fn greatest<T: Ordered>(line: &[T], found: &mut [i64], candidates: &mut Vec<u128>) -> Option<()> {
    let Some(last) = found.len().checked_sub(1) else { return Some(()) };
    let room = 2 * found.len();
    let (head, tail) = line.split_at(found.len() + (line.len() - found.len()) % BLOCK);
    candidates.clear();
    candidates.try_reserve(line.len().min(room + 2 * BLOCK)).ok()?;
    candidates.extend(head.iter().enumerate().map(|(position, &x)| candidate(x, position)));
    let raise_bar = |candidates: &mut Vec<u128>| {
        let least = *candidates.select_nth_unstable(last).1;
        candidates.truncate(last + 1);
        line[position_of(least)]
    };
    let mut bar = raise_bar(candidates);
    for (number, block) in tail.as_chunks::<BLOCK>().0.iter().enumerate() {
        // A NaN on either side passes, and is judged by its key.
        if block.iter().fold(true, |all, x| all & (*x <= bar)) {
            continue;
        }
        let mut passed =
            block.iter().enumerate().fold(0_u32, |bits, (k, x)| bits | (1 - u32::from(*x <= bar)) << k);
        while passed != 0 {
            let k = passed.trailing_zeros() as usize;
            candidates.push(candidate(block[k], head.len() + number * BLOCK + k));
            passed &= passed - 1;
        }
        if candidates.len() >= room {
            bar = raise_bar(candidates);
        }
    }
    raise_bar(candidates);
    candidates.sort_unstable();
    found.iter_mut().zip(&*candidates).for_each(|(found, &candidate)| *found = position_of(candidate) as i64);
    Some(())
}

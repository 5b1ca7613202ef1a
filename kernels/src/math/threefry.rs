//! Threefry-2x32 with 20 rounds, the counter-based generator of Salmon, Moraes, Dror and Shaw (2011).

/// Round `r` rotates the second word left by entry `r % 8`.
pub const THREEFRY_ROTATIONS: [u32; 8] = [13, 15, 26, 6, 17, 29, 16, 24];
/// The third word of the key is this, xored with the other two.
pub const THREEFRY_PARITY: u32 = 0x1BD1_1BDA;

/// The block for a key and a counter. Word 0 of each is its low half.
#[inline]
pub fn threefry(key: u64, counter: u64) -> u64 {
    let (low, high) = (key as u32, (key >> 32) as u32);
    let keys = [low, high, low ^ high ^ THREEFRY_PARITY];
    let (mut x, mut y) = ((counter as u32).wrapping_add(low), ((counter >> 32) as u32).wrapping_add(high));
    for injection in 1..=5 {
        for round in 0..4 {
            x = x.wrapping_add(y);
            y = y.rotate_left(THREEFRY_ROTATIONS[(injection - 1) % 2 * 4 + round]) ^ x;
        }
        x = x.wrapping_add(keys[injection % 3]);
        y = y.wrapping_add(keys[(injection + 1) % 3]).wrapping_add(injection as u32);
    }
    u64::from(x) | u64::from(y) << 32
}

#[cfg(test)]
mod tests {
    use super::threefry;

    #[test]
    fn matches_the_known_answers_of_random123() {
        assert_eq!(threefry(0, 0), 0x99ba_4efe_6b20_0159);
        assert_eq!(threefry(u64::MAX, u64::MAX), 0xbb00_2be7_1cb9_96fc);
        assert_eq!(threefry(0x0370_7344_1319_8a2e, 0x85a3_08d3_243f_6a88), 0x483d_f7a0_c492_3a9c);
    }
}

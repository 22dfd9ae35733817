//! 32-bit MurmurHash3. Spark, Hive and Iceberg each treat the last one to three bytes in their own way,
//! so no library has all three.

#[derive(Clone, Copy)]
pub enum Tail {
    /// As published.
    Standard,
    /// Hive: one block, of sign-extended bytes.
    SignExtended,
    /// Spark: a whole block for each sign-extended byte.
    BlockPerByte,
}

#[inline(always)]
pub fn murmur3(seed: u32, bytes: &[u8], tail: Tail) -> u32 {
    let (blocks, rest) = bytes.as_chunks::<4>();
    let hash = blocks
        .iter()
        .fold(seed, |hash, &block| mix(hash, u32::from_le_bytes(block)));
    let signed = |byte: u8| byte as i8 as u32;
    let last_block = |widen: fn(u8) -> u32| {
        let bytes = rest.iter().rev();
        scramble(bytes.fold(0, |block, &byte| block << 8 ^ widen(byte)))
    };
    let hash = match tail {
        Tail::Standard => hash ^ last_block(u32::from),
        Tail::SignExtended => hash ^ last_block(signed),
        Tail::BlockPerByte => rest
            .iter()
            .fold(hash, |hash, &byte| mix(hash, signed(byte))),
    };
    avalanche(hash ^ bytes.len() as u32)
}

#[inline(always)]
fn scramble(block: u32) -> u32 {
    block
        .wrapping_mul(0xcc9e_2d51)
        .rotate_left(15)
        .wrapping_mul(0x1b87_3593)
}

#[inline(always)]
fn mix(hash: u32, block: u32) -> u32 {
    (hash ^ scramble(block))
        .rotate_left(13)
        .wrapping_mul(5)
        .wrapping_add(0xe654_6b64)
}

#[inline(always)]
fn avalanche(hash: u32) -> u32 {
    let hash = (hash ^ hash >> 16).wrapping_mul(0x85eb_ca6b);
    let hash = (hash ^ hash >> 13).wrapping_mul(0xc2b2_ae35);
    hash ^ hash >> 16
}

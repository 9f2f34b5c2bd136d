//! What the fuzzers share.

/// The file with its length and checksum made right, so that the decoder behind the header is reached.
pub fn resealed(file: &[u8]) -> Vec<u8> {
    let mut file = file.to_vec();
    let length = file.len() as u64;
    if let Some((header, body)) = file.split_at_mut_checked(64) {
        header[16..24].copy_from_slice(&length.to_le_bytes());
        let checksum = blake3::Hasher::new().update(&header[..32]).update(blake3::hash(body).as_bytes()).finalize();
        header[32..].copy_from_slice(checksum.as_bytes());
    }
    file
}

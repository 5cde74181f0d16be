//! Telling malloc's functions from the rest of the C library's.

/// Parts of the names of malloc's functions, and whole names without their prefixes.
const PARTS: [&str; 5] = ["malloc", "memalign", "tcache", "int_free", "int_realloc"];
const NAMES: [&str; 5] = ["free", "cfree", "calloc", "realloc", "unlink_chunk"];

pub fn is_part_of_malloc(name: &str) -> bool {
    let name = name.split('.').next().unwrap_or_default();
    let name = name.trim_start_matches('_').trim_start_matches("libc_");
    PARTS.iter().any(|part| name.contains(part)) || NAMES.contains(&name)
}

#[cfg(test)]
mod tests {
    #[test]
    fn mallocs_functions_are_told_by_name() {
        let is_part = super::is_part_of_malloc;
        assert_eq!(["__libc_free", "_int_malloc", "unlink_chunk.isra.0"].map(is_part), [true; 3]);
        assert_eq!(["memset", "freeaddrinfo"].map(is_part), [false; 2]);
    }
}

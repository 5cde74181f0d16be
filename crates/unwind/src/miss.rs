//! Why the kernel has left a walk to user space.

use std::fmt;

use crate::types;

/// The cause of a miss.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Miss(pub(crate) u8);

impl fmt::Display for Miss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.0 {
            types::MISS_NO_MAPPINGS => "the process was new",
            types::MISS_CHANGED_MAPPINGS => "the process had just mapped code",
            types::MISS_NO_REGION => "the address was in no known mapping",
            types::MISS_NO_RULE => "the rule was not loaded",
            types::MISS_TABLES_EMPTIED => "the tables had been emptied",
            types::MISS_NOT_RESIDENT => "a page was not resident",
            types::MISS_NO_RUNTIME => "a runtime was not loaded",
            _ => "the cause is unknown",
        })
    }
}

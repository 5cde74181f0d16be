//! C++ classes, by their vtables as the Itanium ABI lays them out.

use rustc_hash::FxHashMap;
use unspool_symbols::demangle;
use unspool_target::{Target, TargetFile};

use crate::reader::Reader;

/// For each file that was asked about, the mangled type of each vtable symbol, by its address.
#[derive(Default)]
pub struct Vtables(FxHashMap<usize, FxHashMap<u64, String>>);

impl Vtables {
    /// The class whose objects start with `pointer`.
    pub fn class(&mut self, reader: &Reader, pointer: u64) -> Option<String> {
        let file = reader.file(pointer)?;
        // Two words precede the functions: the offset of this part in the object, and its type.
        reader.word(pointer - 16).filter(|&offset| offset == 0)?;
        let mangled = match reader.pointer(pointer - 8) {
            Some(type_info) => name_in_type_info(reader, type_info)?,
            None => {
                let symbols =
                    self.0.entry(file.index).or_insert_with(|| symbols(reader.target, file));
                symbols.get(&(pointer - 16))?.clone()
            }
        };
        // A leading star marks a type that is private to its file.
        let symbol = format!("_ZTS{}", mangled.trim_start_matches('*'));
        let name = demangle(&symbol);
        let name = name.strip_prefix("typeinfo name for ").unwrap_or(&mangled);
        Some(made_shared(name).unwrap_or(name).to_owned())
    }
}

/// `std::make_shared` puts an object behind its counts, in one block whose class is the library's.
/// Given the name of that class, this returns the object's, which is its first argument.
fn made_shared(name: &str) -> Option<&str> {
    let wrappers = ["std::_Sp_counted_ptr_inplace<", "std::__1::__shared_ptr_emplace<"];
    let arguments = wrappers.iter().find_map(|wrapper| name.strip_prefix(wrapper))?;
    let mut depth = 0;
    let end = arguments.find(|character| {
        depth += i32::from("<(".contains(character)) - i32::from(">)".contains(character));
        character == ',' && depth == 0
    })?;
    Some(&arguments[..end])
}

/// A `type_info` is itself an object, of one of the ABI's own classes.
fn name_in_type_info(reader: &Reader, type_info: u64) -> Option<String> {
    let name = |type_info: u64| reader.text(reader.pointer(type_info + 8)?);
    let own_class = name(reader.pointer(reader.pointer(type_info)? - 8)?)?;
    let is_class =
        own_class.starts_with("N10__cxxabiv1") && own_class.ends_with("class_type_infoE");
    name(type_info).filter(|name| is_class && !name.is_empty())
}

/// With `-fno-rtti`, only a symbol names a vtable.
fn symbols(target: &Target, file: &TargetFile) -> FxHashMap<u64, String> {
    let (Ok(binary), Some(bias)) = (target.binary(file), target.load_bias(file)) else {
        return FxHashMap::default();
    };
    let all = binary.elf.symbols().defined().chain(binary.elf.dynamic_symbols().defined());
    all.filter_map(|symbol| {
        let name = str::from_utf8(symbol.name().strip_prefix(b"_ZTV")?).ok()?;
        Some((bias.wrapping_add(symbol.address().0), name.to_owned()))
    })
    .collect()
}

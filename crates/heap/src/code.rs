//! Addresses of code, which get their names once the process runs again.

use rustc_hash::FxHashMap;
use serde::Serialize;
use unspool_binary::{Arch, ElfAddress, ProcessAddress};
use unspool_symbols::FileSymbols;
use unspool_target::Target;

use crate::reader::file_name;
use crate::usage::Hex;

#[derive(Clone, Debug, Serialize)]
pub struct Code {
    pub address: Hex,
    pub function: Option<String>,
    pub module: Option<String>,
    #[serde(skip)]
    is_return: bool,
}

impl Code {
    /// An instruction, such as the first of a function.
    pub fn at(address: u64) -> Self {
        Self { address: Hex(address), function: None, module: None, is_return: false }
    }

    pub fn return_address(address: u64) -> Self {
        Self { is_return: true, ..Self::at(address) }
    }
}

pub fn name_all<'a>(target: &Target, all: impl Iterator<Item = &'a mut Code>) {
    let mut symbols = FxHashMap::default();
    for code in all {
        let signature = if target.arch == Arch::Arm64 { 0xffff << 48 } else { 0 };
        let address = (code.address.0 & !signature).wrapping_sub(code.is_return.into());
        let Some(file) = target.file_at(ProcessAddress(address)) else { continue };
        code.module = Some(file_name(file).to_owned());
        let (Ok(binary), Some(bias)) = (target.binary(file), target.load_bias(file)) else {
            continue;
        };
        let load = || FileSymbols::new(binary.clone(), target.debug_search().clone());
        let symbols = symbols.entry(file.index).or_insert_with(load);
        let outermost = symbols.lookup(ElfAddress(address.wrapping_sub(bias))).pop();
        code.function = outermost.and_then(|frame| frame.function).map(|name| name.to_string());
    }
}

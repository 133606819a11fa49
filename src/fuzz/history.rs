//! The targets for what `history` and `verify` read. An export's history is whatever a forger has made it.

use crate::history::{Chain, NumberedRecord, Receipt, Record, Register, pack, unpack};

/// Any lines can be checked and replayed, a record reads back as it was written, and packing changes no line.
pub fn history(bytes: &[u8]) {
    let mut chain = Chain::default();
    let mut register = Register::default();
    for line in bytes.split_inclusive(|byte| *byte == b'\n').filter(|line| line.len() < 60_000) {
        let _ = unpack(line);
        assert_eq!(unpack(&pack(line)).as_deref(), Some(line));
        let Some(record) = chain.add(line) else { continue };
        let written = record.to_line();
        assert_eq!(Record::parse(&written).unwrap().to_line(), written);
        if chain.lines() == 3 {
            register.pass_receipt();
        }
        register.apply(NumberedRecord { line: chain.lines(), record });
    }
    let _ = chain.first_break();
    let checkable = register.ledgers.values().filter(|tracked| tracked.is_checkable());
    assert_eq!(checkable.count() as u64, register.checkable());
    for tracked in register.ledgers.values() {
        tracked.compare(bytes, bytes.len() as u64, |_| {});
    }
}

/// A receipt that is found in any text is found again in its own line, and vouches for no empty history.
pub fn receipt(bytes: &[u8]) {
    for receipt in Receipt::find_all(&String::from_utf8_lossy(bytes)) {
        let line = receipt.to_string();
        assert_eq!(Receipt::find_all(&format!("{{ receipt {line}\r\n"))[0].to_string(), line);
        assert_eq!(Chain::new(vec![receipt]).vouched_lines(), 0);
    }
}

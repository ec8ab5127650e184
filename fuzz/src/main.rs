//! libFuzzer on the target that `TARGET` names. `scripts/fuzz` builds and runs it.

#![no_main]

use std::sync::LazyLock;

use palisade_fuzz::{TARGETS, Target};

static CHOSEN: LazyLock<&Target> = LazyLock::new(|| {
    let name = std::env::var("TARGET").unwrap_or_default();
    let Some(target) = TARGETS.iter().find(|it| it.name == name) else {
        eprintln!("the targets: {}", TARGETS.map(|it| it.name).join(" "));
        std::process::exit(6);
    };
    if let Ok(corpus) = std::env::var("CORPUS") {
        for (number, seed) in target.seeds().enumerate() {
            let _ = std::fs::write(format!("{corpus}/{number}"), seed);
        }
    }
    target
});

libfuzzer_sys::fuzz_target!(init: LazyLock::force(&CHOSEN), |input: &[u8]| {
    (CHOSEN.run)(input);
});

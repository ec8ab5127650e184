//! An agent's tools, behind Palisade. Start the daemon, then run this in a git project.

use std::error::Error;

use palisade::{Call, Client, Policy, Task};
use serde_json::json;

fn show<T>(what: &str, result: Result<T, palisade::Error>) -> Option<T> {
    match &result {
        Ok(_) => println!("{what}: ran"),
        Err(palisade::Error::Refused(it)) => {
            println!("{what}: {:?} by {}", it.effect, it.rules.join(", "))
        }
        Err(other) => println!("{what}: {other}"),
    }
    result.ok()
}

fn main() -> Result<(), Box<dyn Error>> {
    let planner = Client::new()?.task(Task::new().agent("planner").human("ada"));
    let worker = planner.task(Task::new().agent("worker"));

    // The task travels with the client, to a thread or into a future.
    std::thread::scope(|scope| {
        for path in ["notes.txt", ".env"] {
            let worker = &worker;
            let read = move || {
                worker.guard(&Call::tool("open", &json!({ "path": path })), || std::fs::read(path))
            };
            show(path, scope.spawn(read).join().ok()?);
        }
        Some(())
    });
    let runtime = tokio::runtime::Builder::new_current_thread().build()?;
    let push = Call::shell("git push --force");
    show("push", runtime.block_on(worker.guard_async(&push, async { println!("pushing") })));

    // The kernel confines a command, whatever it goes on to do.
    if let Some(mut command) = show("script", worker.command(["sh", "-c", "f=.en; cat ${f}v"])) {
        println!("script: {}", command.status()?);
    }

    // With no daemon and no record.
    let cedar = r#"@id("no-drop") forbid (principal, action, resource == Tool::"sdk/drop");"#;
    for policy in [Policy::in_force(".")?, Policy::from_cedar(cedar, ".")?] {
        let calls = [Call::tool("drop", &json!({})), push.clone(), Call::read(".env")];
        let effects = calls.iter().map(|it| policy.check(it, &Task::new()).map(|it| it.effect));
        println!("in process: {:?}", effects.collect::<Result<Vec<_>, _>>()?);
    }
    Ok(())
}

//! A fleet of devices for the benchmark: `simulate URL[,URL] INVITATION DEVICES RECORDS[,RECORDS]`.
//!
//! Every device enrolls, holds a wait open, and ships one batch of each size. Each stage prints a
//! line of JSON. The waits then go on until standard input ends.

mod ledgers;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use palisade_model::{Check, CheckStatus, Examination, Hooks, Protection, Server};
use palisade_pack::Link;
use palisade_pack::protocol::{Enroll, Heartbeat, Message, Sync, Wait};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::ledgers::Device;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + std::marker::Sync>>;

const SENDERS: usize = 16;
const PATIENCE: Duration = Duration::from_secs(120);

/// Does `work` for each number below `count`, on `threads` threads. Also gives the seconds taken.
fn each<T: Send>(
    count: usize,
    threads: usize,
    work: impl Fn(usize) -> Result<T> + std::marker::Sync,
) -> Result<(Vec<T>, f64)> {
    let (start, work, share) = (Instant::now(), &work, count.div_ceil(threads));
    std::thread::scope(|scope| {
        let part = |at: usize| {
            scope.spawn(move || (at..count.min(at + share)).map(work).collect::<Result<Vec<T>>>())
        };
        let mut all = Vec::new();
        for thread in Vec::from_iter((0..count).step_by(share).map(part)) {
            all.extend(thread.join().map_err(|_| "a thread panicked")??);
        }
        Ok((all, start.elapsed().as_secs_f64()))
    })
}

fn heartbeat(number: usize) -> Heartbeat {
    let check = |name: &str| Check {
        name: name.into(),
        status: CheckStatus::Ok,
        detail: "as long as a line of doctor's usually is, or so".into(),
    };
    let doctor = Examination {
        landlock_abi: 6,
        protections: Protection::ALL.into(),
        hooks: [("claude".into(), Hooks::On)].into(),
        checks: ["kernel", "shim", "daemon", "policy", "fleet", "claude", "ledger"]
            .map(check)
            .into(),
        ..Examination::default()
    };
    let (user, hostname) = (format!("user{number}"), format!("laptop-{number}"));
    Heartbeat {
        user,
        hostname,
        home: "/home/dev".into(),
        pack_version: Some(1),
        doctor,
        ..Heartbeat::default()
    }
}

/// Counts in `told` each time that the news changes.
async fn listen(
    address: String,
    link: Link,
    device: Arc<Device>,
    told: Arc<AtomicUsize>,
) -> Result<()> {
    let (mut stream, mut news) = (tokio::net::TcpStream::connect(&address).await?, None);
    loop {
        let body = link.body(&device.tip, &Wait { news: news.clone() }, &[])?;
        let head = format!(
            "POST {} HTTP/1.1\r\nhost: {address}\r\ncontent-length: {}\r\n\r\n",
            Wait::PATH,
            body.len()
        );
        stream.write_all(&[head.as_bytes(), &body].concat()).await?;
        let mut answer = Vec::with_capacity(1024);
        while !answer.ends_with(b"}") {
            if stream.read_buf(&mut answer).await? == 0 {
                return Err("the server closed a wait".into());
            }
        }
        let text = String::from_utf8(answer)?;
        let (_, body) = text
            .split_once("\r\n\r\n")
            .filter(|_| text.starts_with("HTTP/1.1 200"))
            .ok_or(text.as_str())?;
        let heard = serde_json::from_str::<Wait>(body)?.news;
        told.fetch_add(usize::from(heard != news), Ordering::Relaxed);
        news = heard;
    }
}

fn wait_for(told: &AtomicUsize, count: usize) {
    while told.load(Ordering::Relaxed) < count {
        std::thread::sleep(Duration::from_millis(5));
    }
}

fn main() -> Result<()> {
    let [_, urls, invitation, count, sizes] = &Vec::from_iter(std::env::args())[..] else {
        return Err("usage: simulate URL[,URL] INVITATION DEVICES RECORDS[,RECORDS]".into());
    };
    let (urls, count) = (Vec::from_iter(urls.split(',')), count.parse::<usize>()?.max(1));
    let sizes: Vec<u64> =
        sizes.split(',').map(str::parse).collect::<std::result::Result<_, _>>()?;
    let make = |number| ledgers::make(number, &sizes, &std::env::temp_dir()).map(Arc::new);
    let (devices, _) = each(count, std::thread::available_parallelism()?.get(), make)?;

    let link = |url: &&str| Link::new(&Server { url: (*url).into(), ..Server::default() }, "");
    let mut links: Vec<Link> = urls.iter().map(link).collect::<std::result::Result<_, _>>()?;
    let (fleets, seconds) = each(count, SENDERS, |at| {
        let message = Enroll { invitation: invitation.clone(), heartbeat: heartbeat(at) };
        Ok(links[at % links.len()].clone().ask(&devices[at].tip, &message, &[], PATIENCE)?.witness)
    })?;
    links.iter_mut().for_each(|it| it.fleet = fleets[0].clone());
    println!("{}", json!({ "stage": "enroll", "seconds": seconds }));

    let (runtime, told) = (tokio::runtime::Runtime::new()?, Arc::new(AtomicUsize::new(0)));
    for (at, device) in devices.iter().enumerate() {
        let address = urls[at % urls.len()].trim_start_matches("http://").into();
        let listening =
            listen(address, links[at % links.len()].clone(), device.clone(), told.clone());
        runtime.spawn(async {
            eprintln!("{:?}", listening.await);
            std::process::exit(1);
        });
        wait_for(&told, at.saturating_sub(SENDERS));
    }
    wait_for(&told, count);

    for (round, size) in sizes.iter().enumerate() {
        // Each device goes to another server each time.
        let (_, seconds) = each(count, SENDERS, |at| {
            let (Device { tip, batches }, mut link) =
                (&*devices[at], links[(at + round) % links.len()].clone());
            let (message, packed) = &batches[round];
            let reply = link.ask(
                tip,
                &Sync { heartbeat: (round == 0).then(|| heartbeat(at)), ..message.clone() },
                packed,
                PATIENCE,
            )?;
            if reply.accepted && reply.stored == message.from + size {
                Ok(())
            } else {
                Err(format!("a batch was not stored: {:?}", reply.broken).into())
            }
        })?;
        let bytes: usize = devices.iter().map(|it| it.batches[round].1.len()).sum();
        println!(
            "{}",
            json!({ "stage": "ship", "batch": size, "records": size * count as u64, "bytes": bytes, "seconds": seconds })
        );
    }
    println!("{}", json!({ "stage": "shipped" }));
    wait_for(&told, 2 * count);
    println!("{}", json!({ "stage": "told" }));
    std::io::copy(&mut std::io::stdin(), &mut std::io::sink())?;
    std::process::exit(0);
}

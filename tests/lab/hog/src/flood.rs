//! Bad clients for the guard's port on loopback: a thousand that dawdle or send too much, and scrapes without a pause.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::thread;
use std::time::Duration;

const DAWDLERS: usize = 1_000;
const SCRAPE: &str = "GET /metrics HTTP/1.1\r\n\r\n";

/// Never returns. It logs every hundredth scrape that was answered.
pub fn run(port: u16) {
    let send = move |request: &str| {
        let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
        stream.write_all(request.as_bytes()).map(|()| stream)
    };
    thread::spawn(move || {
        let unfinished = |bytes| format!("GET /metrics HTTP/1.1\r\nCookie: {}", "x".repeat(bytes));
        let mut open = VecDeque::new();
        for request in ["", &unfinished(10), &unfinished(8_000), &unfinished(16_000), SCRAPE].into_iter().cycle() {
            open.extend(send(request));
            // The guard drops them, so new ones keep coming.
            if open.len() > DAWDLERS {
                open.pop_front();
                thread::sleep(Duration::from_millis(5));
            }
        }
    });
    let page_bytes = std::iter::repeat_with(|| io::copy(&mut send(SCRAPE)?, &mut io::sink()));
    for (count, _) in (1..).zip(page_bytes.flatten().filter(|&bytes| bytes > 0)) {
        if count % 100 == 0 {
            super::log(&format!("scrapes {count}"));
        }
    }
}

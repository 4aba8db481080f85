//! Asks for a name 50 times a second, each time from a new port, so that every query goes through the Service's rules.
//! Once a second it logs how many were answered and lost, and how many microseconds the slowest answer took.

use std::io;
use std::net::UdpSocket;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::mm::{MlockAllFlags, mlockall};

const PER_S: u32 = 50;
/// What glibc's resolver waits.
const TIMEOUT: Duration = Duration::from_secs(5);
const QUERY: &[u8] =
    b"\0\x01\x01\0\0\x01\0\0\0\0\0\0\x0akubernetes\x07default\x03svc\x07cluster\x05local\0\0\x01\0\x01";

/// Never returns. It is locked in memory and real-time, so that what it times is the service and not itself.
pub fn run(server: &str) -> io::Result<()> {
    mlockall(MlockAllFlags::CURRENT | MlockAllFlags::FUTURE)?;
    super::stopwatch::go_first()?;
    let (began, mut waiting) = (Instant::now(), Vec::new());
    let (mut answered, mut lost, mut slowest) = (0, 0, Duration::ZERO);
    for sent in 1_u32.. {
        match ask(server) {
            Ok(socket) => waiting.push((socket, Instant::now())),
            Err(_) => lost += 1,
        }
        while let Some(left) = (Duration::from_secs(sent.into()) / PER_S).checked_sub(began.elapsed()) {
            let mut sockets: Vec<_> = waiting.iter().map(|(socket, _)| PollFd::new(socket, PollFlags::IN)).collect();
            poll(&mut sockets, Timespec::try_from(left).ok().as_ref())?;
            waiting.retain(|(socket, asked)| {
                match has_address(socket) {
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock && asked.elapsed() < TIMEOUT => {
                        return true;
                    }
                    // A resolver would have given up on an answer that is read any later.
                    Ok(true) if asked.elapsed() < TIMEOUT => {
                        (answered, slowest) = (answered + 1, slowest.max(asked.elapsed()))
                    }
                    _ => lost += 1,
                }
                false
            });
        }
        if sent % PER_S == 0 {
            super::log(&format!("dns {answered} {lost} {}", slowest.as_micros()));
            (answered, lost, slowest) = (0, 0, Duration::ZERO);
        }
    }
    Ok(())
}

fn ask(server: &str) -> io::Result<UdpSocket> {
    let socket = UdpSocket::bind("0.0.0.0:0")?;
    socket.set_nonblocking(true)?;
    socket.connect((server, 53))?;
    socket.send(QUERY).map(|_| socket)
}

/// The header's eighth byte counts the answers.
fn has_address(socket: &UdpSocket) -> io::Result<bool> {
    let mut reply = [0; 512];
    socket.recv(&mut reply).map(|_| reply[7] > 0)
}

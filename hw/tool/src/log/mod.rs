//! `log`: decodes what a machine writes to its serial port, or sends by UDP.

pub mod serial;

use std::fs::{self, File};
use std::io::{self, IsTerminal, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use bluebell_plan::Verdict;
use clap::Args;
use defmt_decoder::Table;
use rustix::fs::{Mode, OFlags};
use rustix::termios::{self, ControlModes, OptionalActions};

use self::serial::{Decoder, Line};

/// The flags of `log`.
#[derive(Args)]
#[command(about = None)]
pub struct Flags {
    /// The firmware that the machine runs, as `image` wrote it
    #[arg(long, value_name = "FILE")]
    elf: PathBuf,
    /// The serial port's speed
    #[arg(long, default_value_t = 115_200, conflicts_with = "udp")]
    baud: u32,
    /// Listen for the log on this UDP port: at every IPv4 address of this host, or at the one given
    #[arg(long, value_name = "[ADDRESS:]PORT", value_parser = listening_address)]
    udp: Option<SocketAddr>,
    /// A serial port, or a file that holds its bytes unchanged; `-` is stdin
    #[arg(
        value_name = "PORT|FILE",
        required_unless_present = "udp",
        conflicts_with = "udp"
    )]
    source: Option<PathBuf>,
}

fn listening_address(text: &str) -> Result<SocketAddr, &'static str> {
    (text
        .parse()
        .map(|port| (Ipv4Addr::UNSPECIFIED, port).into()))
    .or_else(|_| text.parse())
    .map_err(|_| "expected a port, or an address and a port: 5140, 192.0.2.2:5140 or [::]:5140")
}

/// Prints the log until its source ends, which a UDP port never does.
pub fn run(flags: &Flags) -> Result<Verdict> {
    let elf = fs::read(&flags.elf).with_context(|| cannot_read(&flags.elf))?;
    let table = serial::table(&elf)
        .with_context(|| format!("{} is not a firmware's ELF file", flags.elf.display()))?;
    match (flags.udp, &flags.source) {
        (Some(address), _) => listen(&table, address)?,
        (None, Some(path)) => read(&table, path, flags.baud)?,
        (None, None) => unreachable!("clap requires one of them"),
    }
    Ok(Verdict::Passed)
}

fn cannot_read(path: &Path) -> String {
    format!("cannot read {}", path.display())
}

fn read(table: &Table, path: &Path, baud: u32) -> Result<()> {
    let mut source: Box<dyn Read> = match path == Path::new("-") {
        true => Box::new(io::stdin()),
        false => Box::new(open(path, baud).with_context(|| cannot_read(path))?),
    };
    let (mut decoder, mut buffer) = (Decoder::new(table), [0; 4096]);
    while let len @ 1.. = source
        .read(&mut buffer)
        .with_context(|| cannot_read(path))?
    {
        show("", decoder.feed(&buffer[..len]))?;
    }
    Ok(())
}

fn listen(table: &Table, address: SocketAddr) -> Result<()> {
    let socket = UdpSocket::bind(address).with_context(|| format!("cannot listen on {address}"))?;
    eprintln!("Listening on {}", socket.local_addr()?);
    let mut buffer = vec![0; 1 << 16];
    loop {
        let (len, sender) = socket.recv_from(&mut buffer)?;
        let label = format!("{} ", sender.ip().to_canonical());
        show(&label, serial::datagram(table, &buffer[..len]))?;
    }
}

fn show(label: &str, lines: Vec<Line>) -> io::Result<()> {
    for line in lines {
        let text = match line {
            Line::Console(shown) | Line::Log { shown, .. } => shown,
            Line::Garbled => "(noise, or a frame from another firmware)".into(),
        };
        // Anyone can send a datagram, and must not get to drive the terminal or to forge a label.
        for line in text.lines() {
            let line = line.replace(|c: char| c.is_control() && c != '\t', "\u{fffd}");
            writeln!(io::stdout(), "{label}{line}")?;
        }
    }
    Ok(())
}

/// A terminal is made to pass every byte as it is.
fn open(path: &Path, baud: u32) -> io::Result<File> {
    // Otherwise it would wait for a modem's carrier, which a cable of three wires never shows.
    let flags = OFlags::RDONLY | OFlags::NOCTTY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
    if file.is_terminal() {
        let mut settings = termios::tcgetattr(&file)?;
        settings.make_raw();
        settings.set_speed(baud)?;
        settings.control_modes |= ControlModes::CLOCAL | ControlModes::CREAD;
        termios::tcsetattr(&file, OptionalActions::Now, &settings)?;
    }
    rustix::fs::fcntl_setfl(&file, OFlags::empty())?;
    Ok(file)
}
